// Does for a slow program what `latest` does in the broker, since the sockets between the two hold seconds of data.
//
// While the backlog would take the program long, a message is struck out when a newer one of its type and key has come.
// So the client reads on, and the sockets stay empty. What is left then is a *round*, of which nothing more is struck
// out: a busy key would otherwise always be last.
#pragma once

#include <array>
#include <unordered_map>
#include <vector>

#include "client/core/backlog.h"
#include "client/core/context.h"
#include "client/core/flow.h"

namespace multiplexer::core {

class Conflater {
 public:
  Conflater(Context& context, Backlog& backlog, Flow& flow) : context_(context), backlog_(backlog), flow_(flow) {}

  // On while some broker gives this client a type under `latest`.
  void set_on(bool is_on);
  // Nothing that has arrived so far is replaced by what arrives later.
  void keep_what_has_arrived() { kept_until_ = context_.arrived; }

  bool is_on() const { return is_on_; }
  // After a turn's reads.
  void update(bool has_read_all);

  std::uint64_t superseded() const { return superseded_; }

 private:
  struct Unread {
    MessageView* view;
    std::uint64_t position;
  };

  void measure_pace();
  bool may_be_replaced(const MessageView& view);
  void strike_out_superseded();

  Context& context_;
  Backlog& backlog_;
  Flow& flow_;
  bool is_on_ = false;

  // The program's time for a message, over its last two spells of work. One alone may have been the scheduler's doing.
  std::array<Duration, 2> paces_{};
  Time busy_since_ = kNever;
  Duration busy_for_{};
  std::uint64_t handed_over_ = 0;  // when this spell began

  std::pmr::unordered_map<std::uint64_t, Unread> newest_{&context_.memory};  // by the hash of type and key
  std::uint64_t seen_until_ = 0;
  std::uint64_t round_until_ = 0;
  std::uint64_t kept_until_ = 0;
  std::uint64_t superseded_ = 0;
};

}  // namespace multiplexer::core
