// Bounds one queue of a stream or a device by messages and by bytes. Guarded by its owner's lock.
#pragma once

#include <cstddef>

namespace multiplexer::flow {

// Full from either limit until both are half free, so that whoever waits for room is woken once for many messages.
// The message that reaches a limit is still counted in: one of any size passes an empty queue.
class Budget {
 public:
  Budget(std::size_t max_messages, std::size_t max_bytes) : max_messages_(max_messages), max_bytes_(max_bytes) {}

  void add(std::size_t bytes) {
    ++messages_;
    bytes_ += bytes;
    full_ = full_ || messages_ >= max_messages_ || bytes_ >= max_bytes_;
  }

  // True if this made room.
  bool remove(std::size_t bytes) {
    --messages_;
    bytes_ -= bytes;
    const bool relieved = full_ && messages_ <= max_messages_ / 2 && bytes_ <= max_bytes_ / 2;
    full_ = full_ && !relieved;
    return relieved;
  }

  [[nodiscard]] bool full() const { return full_; }
  [[nodiscard]] std::size_t messages() const { return messages_; }

 private:
  std::size_t max_messages_;
  std::size_t max_bytes_;
  std::size_t messages_ = 0;
  std::size_t bytes_ = 0;
  bool full_ = false;
};

}  // namespace multiplexer::flow
