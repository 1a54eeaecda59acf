// One connection to a broker, from the look-up of its name to its close: its link, its bytes in and out, and whether
// it is alive. It calls no other part. When it cannot go on it keeps a failure, and the core acts on that.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/core/broker_clock.h"
#include "client/core/output.h"
#include "proto/frame.h"

namespace multiplexer::core {

class Connection {
 public:
  enum class Phase : std::uint8_t {
    kResolving,
    kConnecting,
    kGreeting,  // our welcome is out, and the broker's has not come
    kLive,
    kBroken,   // a write failed; what the broker sent before is still read
    kClosing,  // our side is closed, and what is read is dropped
    kEnded,
  };

  struct Failure {
    std::string why;  // empty when the program asked for the end
    bool of_write = false;
  };

  // A broker drops a peer's connection when that peer makes another. So an address that may lead to a broker which the
  // client has is first greeted under a spare id, which gets no messages, to learn which broker it is.
  enum class Probe : std::uint8_t { kNotNeeded, kDue, kAnswered, kPassed };

  // `host` is what its certificate must name. That is looked up if `target` is no address, or with `checks_host`.
  Connection(Context& context, Network& network, OutputBlocks& blocks, HostAndPort target, std::string host, LinkId id,
             bool checks_host);

  LinkId id() const { return id_; }
  Phase phase() const { return phase_; }
  bool live() const { return phase_ == Phase::kLive; }
  const ConnectionWrapper& wrapper() const { return wrapper_; }
  ConnectionState& state() const { return *state_; }
  std::string name() const;
  // The one that it uses or tries, once its name has resolved.
  const SocketAddress& address() const { return addresses_[next_address_ - 1]; }
  std::uint64_t name_hash() const { return name_hash_; }
  Time heard_at() const { return heard_at_; }
  // When it last moved bytes, or its broker last showed that it holds them back for a consumer that is consuming.
  Time progress_at() const { return progress_at_; }
  bool offers_flow_control() const { return offers_flow_control_; }
  bool takes_markers() const { return takes_markers_; }
  bool names_recipients() const { return names_recipients_; }
  const BrokerClock& clock() const { return clock_; }
  // Its broker promised signs of life, and has given none for most of a second.
  bool silent() const { return quiet_ == Quiet::kSilent; }

  // Getting there.
  void note_ready(const Readiness& told);
  // Null unless its look-up has ended. try_addresses() must follow.
  const Lookup::Result* found() { return lookup_ != nullptr ? lookup_->result() : nullptr; }
  void try_addresses(std::vector<SocketAddress> addresses, const std::string& why_none);
  // True when the link has just come up, and wants our welcome.
  bool establish();
  // False when there is none left.
  bool try_next_address();
  void try_same_address();
  void take_welcome(const WelcomeMessage& welcome);
  // The wrappers of one that has ended, since it led to this broker too, are connected while this one is live.
  void stand_in_for(const Connection& twin);
  void check_time();

  // Reading.
  bool readable() const { return readable_ && link_ != nullptr && phase_ >= Phase::kGreeting; }
  bool hung_up() const { return hung_up_; }
  // False when nothing came. The end of the stream is a failure, which follows the frames that came with it.
  bool read();
  // Calls `take` with the body of each whole frame that has been read, until it returns false.
  template <typename Take>
  void take_frames(Take take);
  void take_heartbeat(std::string_view payload);
  const InputBlockPtr& input_block() const { return input_.block(); }

  // Writing.
  bool has_room() const { return queued_frames_ < CONNECTION_QUEUE_SIZE; }
  bool idle() const { return queue_.empty(); }
  bool blocked() const { return blocked_; }
  // Whether to write now, so that only a link that takes no more makes the queue full.
  bool has_gathered() const { return !blocked_ && (queued_bytes_ >= kGatheredBytes || !has_room()); }
  // Queues the run, full or not.
  void push(Run&& run);
  Run& back() const { return *back_; }
  void note_joined_frame(std::size_t bytes) {
    ++queued_frames_;
    queued_bytes_ += bytes;
  }
  // Leaves a queued frame's checksum until it is written or handed on. Summing bytes that were just stored stalls.
  void seal_later(char* frame, std::size_t body_bytes) {
    if (frame != unsealed_end_) {
      seal_frames();
      unsealed_begin_ = frame;
    }
    const mx::proto::FrameHeader header{static_cast<std::uint32_t>(body_bytes), 0};
    std::memcpy(frame, &header, sizeof header);
    unsealed_end_ = frame + sizeof header + body_bytes;
  }
  // Queues a message for the broker itself, and returns its id.
  std::uint64_t push_control(std::uint32_t type, std::string_view payload) {
    return push_control({.message = payload, .type = type});
  }
  // The same for any message that is to pass what waits, and to end with this connection.
  std::uint64_t push_control(const mx::proto::Envelope& message);
  // One write. take_written() then gives the runs that it finished, or the whole frames at the start of one.
  void write();
  enum class Written { kNothing, kPart, kRun };
  Written take_written(Run& run);
  // Keeps a written run until the broker's host has it, in case it must be reported after all.
  void keep_until_acknowledged(Run&& run);
  // Empties the queue. A frame written in part is among them: the broker never saw it whole.
  Fifo<Run> take_queue();
  // The same for a connection that goes on: the frames that its link may have begun on stay, each run of them after a
  // call of `strand`. That is told whether it has a whole run, or the start of one that is returned.
  Fifo<Run> take_queue(const std::function<void(Run& run, bool whole)>& strand);

  // Ending.
  void fail(std::string why, bool of_write = false);
  const std::optional<Failure>& failure() const { return failure_; }
  // Half-closes. It waits for the broker's end until `deadline`, and if `patient` for longer while it makes progress.
  void end_output(Time deadline, bool patient);
  // Aborts the link if the broker's host lacks some of what was written, and returns that.
  Fifo<Run> give_up_unacknowledged();
  void enter(Phase phase);

  Probe probe = Probe::kNotNeeded;
  std::uint64_t probed_id = 0;  // the broker's, once it is answered
  bool awaits_other = false;    // at its address, which is being greeted

  // The outbox's.
  FrameArena arena;
  WaitingQueue waiting;  // what must go here, and found no room
  // The subscription's.
  std::uint64_t subscription_confirmed = 0;  // the last change in effect here
  bool greets_cautiously = false;
  // The flow's.
  bool asked_to_pause = false;
  // The unconfirmed batches': types of which its broker has said that one consumer gets each.
  std::vector<std::uint32_t> go_to_one;
  // The snapshots'.
  std::optional<Freshness> freshness;  // the last that its broker has said, with `latest_type` sorted
  bool in_snapshot = false;

  // The inbox's.
  std::uint64_t dropped_while_closing = 0;

  // The broker list's: what decides whether new traffic comes here.
  struct Health {
    bool first = false;     // of its broker: no attempt came before
    bool is_alone = false;  // it returns to its broker with no other, and that keeps what it sends for the consumers
    bool suspect = false;   // silent through a whole stage of a query
    bool silent = false;    // as the program was told
    bool avoided = false;   // it seems frozen while another is better, so that even what is tied to it moves
    bool unlisted = false;  // its name no longer has it, so new consumers do not find it
    bool spare = false;     // a further address of a plain name, which peers on other libraries do not reach
    bool leaving = false;
    bool finished = false;  // it said that it has sent all
    Time welcomed_at = kNever;
    Time started_at;  // its broker, if that was in the last minute
    Time unused_until;
    Time awaits_spares_until;
    Time settled_at;   // used before this only when there is no other
    Time young_until;  // its broker has just started, and its consumers may be away until this
    Time grace_until;  // leaving, and still used until this when no other has settled
  } health;

 private:
  static constexpr std::size_t kGatheredBytes = 124 * 1024;  // two of the largest TCP segments, nearly full

  enum class Quiet : std::uint8_t { kHeard, kAsked, kDoubted, kSilent };

  struct Unacknowledged {
    Run run;
    std::uint64_t end;  // in the stream
  };

  void set_timer(Time time);
  void seal_frames();
  void check_liveness();
  void check_signs_of_life();
  void ask_for_clock();
  void check_closing();
  void check_acknowledged();
  void note_progress();
  // The next whole frame's body; empty when there is none.
  std::string_view next_frame(std::string_view unread);

  Context& context_;
  Network& network_;
  const LinkId id_;
  const std::string host_;
  std::shared_ptr<ConnectionState> state_;
  std::vector<std::shared_ptr<ConnectionState>> twins_;
  ConnectionWrapper wrapper_;
  ConnectionWrapper resolved_wrapper_;  // for received messages; the same as wrapper_ from the welcome on
  Phase phase_ = Phase::kResolving;
  std::optional<Failure> failure_;
  Time timer_ = kNever;
  Time attempt_deadline_ = kNever;
  std::uint64_t name_hash_ = 0;
  bool offers_flow_control_ = false;
  bool takes_markers_ = false;
  bool names_recipients_ = false;

  BrokerClock clock_;
  Time asked_at_;  // for the clock; at first, by the welcome
  Quiet quiet_ = Quiet::kHeard;
  Time quiet_check_at_ = kNever;

  std::unique_ptr<Lookup> lookup_;
  std::vector<SocketAddress> addresses_;
  std::size_t next_address_ = 0;
  std::unique_ptr<Link> link_;
  bool may_establish_ = false;

  Fifo<Run> queue_;
  Run* back_ = nullptr;  // unless it is empty
  std::size_t queued_frames_ = 0;
  std::size_t queued_bytes_ = 0;
  std::size_t front_bytes_written_ = 0;
  char* unsealed_begin_ = nullptr;
  char* unsealed_end_ = nullptr;
  bool blocked_ = false;
  bool write_failed_ = false;
  Time wrote_at_;
  Time progress_at_;

  Fifo<Unacknowledged> unacknowledged_;
  std::uint64_t written_bytes_ = 0;
  std::uint64_t acknowledged_bytes_ = 0;
  std::uint64_t written_when_checked_ = 0;
  std::size_t kept_since_check_ = 0;
  Time acknowledged_at_;
  Time close_deadline_;
  bool closes_patiently_ = false;

  InputBuffer input_;
  std::size_t awaited_frame_bytes_ = 0;
  bool readable_ = false;
  bool hung_up_ = false;
  Time heard_at_;
  Time checked_at_;
  Duration silent_for_{};
};

[[gnu::always_inline]] inline std::string_view Connection::next_frame(std::string_view unread) {
  using mx::proto::kHeaderBytes;
  awaited_frame_bytes_ = kHeaderBytes;
  if (unread.size() < kHeaderBytes) return {};
  const mx::proto::FrameHeader header = mx::proto::read_header(unread.data());
  if (header.body_bytes == 0 || header.body_bytes > MAX_MESSAGE_SIZE) [[unlikely]] {
    fail("it sent a frame of " + std::to_string(header.body_bytes) + " bytes: is it a broker?");
    return {};
  }
  awaited_frame_bytes_ += header.body_bytes;
  if (unread.size() < awaited_frame_bytes_) return {};
  const std::string_view body(unread.data() + kHeaderBytes, header.body_bytes);
  if (mx::proto::checksum(context_.dialect, body) == header.checksum) [[likely]]
    return body;
  fail("it sent a frame with a wrong checksum");
  return {};
}

template <typename Take>
void Connection::take_frames(Take take) {
  const std::string_view all = input_.unread();
  std::string_view unread = all;
  for (std::string_view body; !(body = next_frame(unread)).empty();) {
    unread.remove_prefix(mx::proto::kHeaderBytes + body.size());
    if (!take(body)) break;
  }
  input_.consume(all.size() - unread.size());
}

}  // namespace multiplexer::core
