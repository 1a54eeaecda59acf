// Leaves the backlog of a program that is behind with the brokers.
//
// Not reading does that, and is enough for a moment. For longer, or while an answer is awaited, it would keep replies
// and heartbeats behind the backlog. So mxd is asked to pause what the rules route here, and is read on. Another broker
// is read only while an answer is awaited.
#pragma once

#include "client/core/backlog.h"
#include "client/core/brokers.h"

namespace multiplexer::core {

class Flow {
 public:
  Flow(Context& context, Brokers& brokers, const Backlog& backlog)
      : context_(context), brokers_(brokers), backlog_(backlog) {}

  // The program takes no messages for now, so it is behind whatever the backlog.
  void set_paused(bool paused);
  // Nobody may ever take the messages, so a backlog is no reason to stop reading.
  void set_unattended(bool unattended) { unattended_ = unattended; }
  bool unattended() const { return unattended_; }
  // It is not behind before so many messages are unread, unless they are large.
  void read_ahead(std::size_t messages) { most_unread_ = std::max<std::size_t>(messages, MAX_UNREAD_MESSAGES); }
  // The program has finished with some of what it received.
  void note_consuming();

  bool behind() const { return behind_since_ != kNever; }
  void update(bool awaits_answers);
  bool may_read(const Connection& connection) const;
  // Whether what it brings is turned away when it must be read. mxd is allowed more, since what it sends to a peer that
  // has paused is mostly bounded: a frame of any size that it had begun, or its queue when it stops.
  bool overflows(const Connection& connection) const {
    if (unattended_) return backlog_.pinned_bytes() >= MAX_UNREAD_BYTES;
    return connection.offers_flow_control() ? pins_most() : full();
  }

 private:
  static constexpr std::size_t kMostPinnedBytes = 3 * MAX_UNREAD_BYTES;

  bool pins_most() const { return backlog_.pinned_bytes() >= kMostPinnedBytes; }
  bool full() const { return backlog_.message_bytes() >= MAX_UNREAD_BYTES || pins_most(); }
  bool is_behind() const;
  // Producers hold their keys until what a leaving broker has for this client is read, so more of that is taken in.
  bool drains(const Connection& connection) const {
    return connection.health.leaving && backlog_.message_bytes() < MAX_UNREAD_BYTES / 2 &&
           backlog_.pinned_bytes() < kMostPinnedBytes / 2;
  }
  void tell(Connection& connection, bool paused);

  Context& context_;
  Brokers& brokers_;
  const Backlog& backlog_;
  std::size_t most_unread_ = MAX_UNREAD_MESSAGES;
  bool paused_ = false;
  bool unattended_ = false;
  bool awaits_answers_ = false;
  Time behind_since_ = kNever;
  Time tell_at_ = kNever;  // that the program consumes; set while a broker may have a backlog for it
  bool consumed_ = false;  // since the brokers were last told
};

}  // namespace multiplexer::core
