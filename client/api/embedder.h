// What a language with a global lock and signal handlers of its own needs of a driver. Any thread.
#pragma once

#include "client/core/time.h"

namespace multiplexer::detail {

class Embedder {
 public:
  // Around the callbacks and messages that an io thread has in hand, outside the driver's lock.
  class Span {
   public:
    explicit Span(Embedder* embedder) : embedder_(embedder) {
      if (embedder_ != nullptr) embedder_->begin_span();
    }
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() {
      if (embedder_ != nullptr) embedder_->end_span();
    }

   private:
    Embedder* embedder_;
  };

  virtual ~Embedder() = default;

  // The caller is about to wait, and may hold the driver's lock. Returns when check() is next due.
  virtual core::Time pause(core::Time now) = 0;
  // These two come outside that lock. A ThreadedDriver leaves the last resume() of a call to the call's maker.
  virtual void resume() = 0;
  // Resumes, may call the client, and throws to end the wait.
  virtual void check() = 0;

 protected:
  virtual void begin_span() = 0;
  virtual void end_span() = 0;
};

}  // namespace multiplexer::detail
