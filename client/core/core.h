// A whole client, with no thread, lock, wait, callback or log of its own. Whoever drives it makes one call at a time,
// gives it turns, and takes from it the program's messages and its notices. Time and the network are given to it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "client/core/batcher.h"
#include "client/core/followed_names.h"
#include "client/core/inbox.h"

namespace multiplexer::core {

class Core {
 public:
  // Throws std::invalid_argument for a bad option.
  Core(const Clock& clock, Network& network, std::uint32_t peer_type, const ClientOptions& options, std::uint64_t seed)
      : context_(clock, peer_type, options, seed),
        brokers_(context_, network, blocks_, gaps_),
        names_(context_, network, brokers_, gaps_),
        subscription_(context_, brokers_, network.process()) {}

  // Driving it. A call queues what it sends, and writes only once much has gathered.

  // Reads and writes what it can, and does what is due.
  void turn(std::span<const Readiness> ready);
  // Writes all that links take.
  void write();
  // Does what had to wait until no queue was being walked. Ends a call that is not followed by write() or turn().
  void settle() {
    if (context_.has_failures || any_leaving_) settle_connections();
  }
  bool has_output() const { return context_.has_output; }
  bool needs_write() const { return context_.has_output || context_.has_failures; }
  // Whether a link that becomes ready would move something on that was sent.
  bool awaits_links() const {
    return ledger_.entries() != 0 || batcher_.has_eager() || queries_.any_open() || stopping();
  }
  // When the next turn is needed, if no link is ready sooner.
  Time due() const { return context_.due; }
  Time now() const { return context_.now; }
  Time read_clock() { return context_.read_clock(); }
  Time wrote_at() const { return context_.wrote_at; }
  // Whether anything has happened that a caller may be waiting for, since this was last taken.
  bool changed() const { return context_.changed; }
  bool take_changed() { return std::exchange(context_.changed, false); }
  bool has_notices() const { return !context_.notices.empty() || !context_.drops.empty(); }
  Fifo<Notice>& notices() { return context_.notices; }
  Fifo<Drop>& drops() { return context_.drops; }

  // Connections.

  ConnectionWrapper connect(const HostAndPort& target);
  // Whether a connect() that waits is over.
  bool is_decided(const ConnectionWrapper& attempt) const {
    const Connection* const live = Access::live(attempt);
    return live != nullptr ? !brokers_.awaits_spares(*live) : attempt.connected() || !attempt;
  }
  bool disconnect(const HostAndPort& target);
  std::string connection_error(const HostAndPort& target) const { return names_.error(target); }
  // Whether no connection can ever come up without another connect().
  bool has_no_broker() const { return brokers_.none_given() && names_.empty(); }
  // Throws for a lane or a connection that is another client's, or from before a fork.
  void check_own(const LanePtr* lane, const ConnectionWrapper* connection) const {
    if (lane != nullptr || connection != nullptr) check_handles(lane, connection);
  }

  // Sending.

  void complete(Draft& draft) { draft.complete(context_.next_id(), context_.instance_id); }
  // Whether that much more stays within max_held_bytes. A message beyond the bound goes when nothing else is held.
  bool has_room_for(std::size_t bytes) const {
    const std::size_t held = ledger_.bytes() + batcher_.open_bytes();
    return held == 0 || (held + bytes <= bound_ && output_memory() <= bound_) || has_room_after_all(held, bytes);
  }
  // Until when a send that began to wait for that room at `start` goes on waiting.
  Time room_deadline(Time start, const Sending& sending) const {
    if (sending.patient || sending.timeout == kDefaultTimeout) {
      return std::max(start, context_.progress_at) + kDefaultTimeout;
    }
    return std::min(after(start, sending.timeout), sending.report_by);
  }
  // Lets the open batches and the owed confirmations go.
  void release();
  // Returns where to write a complete draft: in a batch if a setting says so, and otherwise behind the open batches.
  // commit() sends it, if that is the next call. `sending` may be changed for it.
  char* claim(const Draft& draft, Sending& sending) {
    const Delivery* delivery = setting_for(draft, sending);
    claimed_in_batch_ = delivery != nullptr && (delivery->batch || delivery->confirm);
    if (claimed_in_batch_) return batcher_.claim(draft, *delivery, sending.lane);
    if (delivery != nullptr) sending.timeout = duration_of(delivery->timeout);
    batcher_.seal_all();
    return claimed_body_ = outbox_.claim(draft.size(), sending, draft.fields());
  }
  void commit(const Draft& draft, const Sending& sending) {
    if (claimed_in_batch_) return batcher_.commit(sending.token);
    const bool is_reply = draft.fields().references != 0;
    if (is_reply) replies_.keep(draft.fields(), {claimed_body_, draft.size()});
    outbox_.commit(draft.size(), sending, draft.is_irregular() ? &draft.fields() : nullptr);
    if (!is_reply) return;
    has_replied_ = true;
    replies_.answer_waiting();
  }
  void send(const Draft& draft, Sending& sending) {
    draft.write(claim(draft, sending));
    commit(draft, sending);
  }
  bool has_replied() const { return has_replied_; }
  // The short way, for an event that can follow the last one. Returns its id; or 0, and then it must go the usual way.
  [[gnu::always_inline]] std::uint64_t send_bare(const BareEvent& event) {
    const std::size_t bytes = bare_writer_.measure(event);
    if (bytes == 0 || stopping() || !has_room_for(bytes)) return 0;
    const std::uint64_t id = event.id != 0 ? event.id : context_.next_id();
    const auto write_body = [&](char* at) { bare_writer_.write(at, event, id); };
    const bool sent = batcher_.any_open() ? batcher_.append(event, bytes, BareWriter::kSlackBytes, write_body)
                                          : !batcher_.has_setting(event.type) &&
                                                outbox_.append(event, bytes, BareWriter::kSlackBytes, write_body);
    return sent ? id : 0;
  }
  // Before any is sent: events keep one order, whatever their keys. See Mover::doubt().
  void keep_one_order() { slots_.join_all(); }
  void drop_for_want_of_room(const Draft& draft, Token token);
  // A message of the library's own, such as the answer to a PING.
  void send_own(const MessageView& message) { outbox_.send_own(message); }
  const Delivery* setting_for(const Draft& draft, const Sending& sending) {
    return sending.may_batch && draft.is_plain_event() ? batcher_.setting_for(draft.fields()) : nullptr;
  }
  void set_delivery(std::uint32_t type, const std::optional<std::string>& key, const std::optional<Delivery>& delivery);
  // Its token comes back as WRITTEN once all that was sent before is, else as GIVEN_UP or TIMED_OUT.
  void flush(Token token, Duration timeout, bool failed = false);
  void query(const Draft& request, const Asking& asking);

  // Receiving.

  const Backlog& backlog() const { return backlog_; }
  void consume(std::size_t count) {
    backlog_.consume(count);
    if (count != 0) flow_.note_consuming();
    subscription_.tell_acknowledged(backlog_.consumed());
    snapshots_.tell_complete(backlog_.consumed());
  }
  // Consumes the requests at the front that no handler is to start on.
  void skip_spent_requests() {
    while (!backlog_.empty() && !admits(backlog_.front().front())) consume(1);
  }
  bool admits(const MessageView& message) {
    return message.query_id == 0 || !replies_.may_refuse(message, context_.read_clock()) || replies_.admit(message);
  }
  void confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome);
  template <typename Setting>
  void subscribe(const Setting& setting, Token token) {
    subscription_.set(setting, token);
    subscription_.tell_acknowledged(backlog_.consumed());
  }
  void refuse_backlog();

  // Ending.

  // Fails the queries, and lets everything go that waited to.
  void begin_shutdown(Duration timeout);
  // In a shutdown that has time left, and of a client that has had a message: has the brokers route nothing more to it.
  // True for the one call that does.
  bool withdraw();
  // Whether more of what they routed before is to come. The close waits for that.
  bool withdrawing() const { return withdrawn_ && context_.now < consuming_until_ && subscription_.awaits_status(); }
  // After withdraw(): refuses what still comes, and leaves at least `grace` for it. True for the one call that does.
  bool stop_taking(Duration grace);
  // Both at once, in a shutdown whose program is to get nothing more.
  void take_no_more();
  // As the next, for the unread messages from that position on. They stay in the backlog.
  void give_up_from(std::uint64_t position);
  // Gives up on what is unread. Its senders hear, unless the connections are closed.
  void drop_backlog();
  // Once all is written or the time is up: drops what is left, and closes the connections.
  void continue_shutdown();
  bool stopping() const { return shutdown_deadline_.has_value(); }
  bool shutdown_overdue() const { return stopping() && context_.now >= *shutdown_deadline_; }
  bool closed() const { return context_.closed; }
  bool ended() const { return context_.closed && brokers_.all_closed(); }
  // Whether a shutdown has written all that was sent.
  bool shutdown_flushed() const { return ledger_.entries() == 0 && ledger_.dropped() == dropped_before_shutdown_; }

  // The parts, for what touches only one.

  const Context& context() const { return context_; }
  const Brokers& brokers() const { return brokers_; }
  const Ledger& ledger() const { return ledger_; }
  const Unconfirmed& unconfirmed() const { return unconfirmed_; }
  const Mover& mover() const { return mover_; }
  const Confirmer& confirmer() const { return confirmer_; }
  const Subscription& subscription() const { return subscription_; }
  const Snapshots& snapshots() const { return snapshots_; }
  const Conflater& conflater() const { return conflater_; }
  Queries& queries() { return queries_; }
  Replies& replies() { return replies_; }
  Flow& flow() { return flow_; }
  Inbox& inbox() { return inbox_; }
  bool holds_for_a_move() const { return outbox_.holds_for_a_move(); }
  std::size_t held_for_a_connection() const {
    return brokers_.chosen().empty() ? outbox_.held_frames() + batcher_.open_records() : 0;
  }

 private:
  void check_handles(const LanePtr* lane, const ConnectionWrapper* connection) const;
  // A message with a token has a run and a ticket of its own, and its driver follows it: far more than a small frame.
  static constexpr std::size_t kEntryBytes = 384;
  std::size_t output_memory() const { return blocks_.allocated_bytes() + ledger_.entries() * kEntryBytes; }
  bool has_room_after_all(std::size_t held, std::size_t bytes) const;
  void update_flow() { flow_.update(queries_.any_open() || unconfirmed_.records() != 0); }
  void note_backlog();
  void read(Connection& connection);
  void take_welcome(Connection& connection, std::string_view body);
  void check_time();
  void prolong_shutdown();
  void follow_names();
  void follow_choice();
  void settle_connections();
  void take_failure(Connection& connection);
  void finish_leaving();
  bool forget_broker(const HostAndPort& target);
  void close(Connection& connection);
  void end(Connection& connection, Connection::Phase phase, const std::string& why);

  Context context_;
  OutputBlocks blocks_;
  SpareBatches spare_batches_;
  Backlog backlog_;
  Gaps gaps_{context_};
  Brokers brokers_;
  FollowedNames names_;
  Ledger ledger_{context_};
  KeySlots slots_{context_.instance_id};
  Outbox outbox_{context_, brokers_, slots_, ledger_, blocks_};
  Mover mover_{context_, brokers_, slots_, outbox_, backlog_};
  Replies replies_{context_, outbox_};
  Unconfirmed unconfirmed_{context_, brokers_, ledger_, outbox_, spare_batches_};
  Batcher batcher_{context_, ledger_, outbox_, unconfirmed_, spare_batches_};
  Confirmer confirmer_{context_, outbox_};
  Queries queries_{context_, brokers_, ledger_, outbox_};
  Subscription subscription_;
  Flow flow_{context_, brokers_, backlog_};
  Conflater conflater_{context_, backlog_, flow_};
  Snapshots snapshots_{context_, brokers_, subscription_, conflater_};
  Inbox inbox_{
      context_,
      flow_,
      outbox_,
      {backlog_, brokers_, subscription_, queries_, unconfirmed_, confirmer_, mover_, replies_, gaps_, snapshots_}};

  const std::size_t bound_ = context_.options.max_held_bytes != 0 ? context_.options.max_held_bytes : SIZE_MAX / 2;
  BareWriter bare_writer_{context_.instance_id};
  char* claimed_body_ = nullptr;
  bool claimed_in_batch_ = false;
  bool has_replied_ = false;
  bool any_leaving_ = false;
  std::optional<Time> shutdown_deadline_;
  bool closes_patiently_ = true;
  Time consuming_until_;  // a little after it last had a backlog
  bool withdrawn_ = false;
  bool stopped_taking_ = false;
  std::uint64_t dropped_before_shutdown_ = 0;
};

}  // namespace multiplexer::core
