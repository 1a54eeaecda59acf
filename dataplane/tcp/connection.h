// One TCP connection: the state machine of RFC 9293 around a sender and a receiver. The stack's thread.
#pragma once

#include <cstdint>
#include <string_view>

#include "dataplane/tcp/host.h"
#include "dataplane/tcp/receiver.h"
#include "dataplane/tcp/sender.h"

namespace mx::tcp {

enum class State : std::uint8_t {
  kSynSent,
  kSynReceived,
  kEstablished,
  kFinWait1,
  kFinWait2,
  kCloseWait,
  kClosing,
  kLastAck,
  kTimeWait,
  kClosed,
};

// The application's calls never call back, and what they send leaves at the stack's next flush.
class Connection {
 public:
  Connection(Host& host, const Flow& flow);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() = default;

  // Returns how many bytes the send buffer took. After fewer than all, `on_writable` follows. If they lie in a
  // `loan`, the buffer may hold that instead of copying them.
  std::size_t send(std::string_view bytes, Loan* loan = nullptr);
  // Ends our stream behind what was sent. Receiving goes on.
  void shutdown();
  // Stops `on_data`. What arrives is kept until the window closes.
  void pause() { paused_ = true; }
  void resume();
  // Gives the connection up. The stack still delivers what was sent, and then the end of the stream.
  void close();
  // Gives the connection up and resets it.
  void abort();

  const Flow& flow() const { return flow_; }
  State state() const { return state_; }
  Failure failure() const { return failure_; }
  bool can_send() const { return state_ != State::kClosed && !sender_.finished(); }
  // The other side closed or reset it, or is gone, whether or not the application has been told.
  bool remote_is_done() const { return receiver_.ended() || state_ == State::kClosed; }
  // Of the bytes that `send` took.
  std::size_t unacknowledged_bytes() const { return static_cast<std::size_t>(sender_.buffered_bytes()); }

  // Its state and its buffers.
  std::size_t memory_bytes() const { return state_bytes() + sender_.page_bytes() + receiver_.page_bytes(); }
  std::size_t receive_buffer_bytes() const { return receiver_.page_bytes(); }
  // Beside those, in the application's memory.
  std::size_t borrowed_bytes() const { return sender_.borrowed_bytes(); }
  // Bytes wait for `on_data`.
  bool has_unread() const { return receiver_.has_unread(); }

  // For the application's own use.
  std::uint64_t tag() const { return tag_; }
  void set_tag(std::uint64_t tag) { tag_ = tag; }

 private:
  friend class Stack;

  // connection.cc: states, and what the application is told.
  void touch();
  void set_state(State state);
  void fail(Failure failure);
  void reset();
  void deliver();
  std::size_t state_bytes() const { return sizeof(Connection) + sender_.heap_bytes() + receiver_.heap_bytes(); }
  bool synchronized() const { return state_ != State::kSynSent && state_ != State::kSynReceived; }

  // connection_handshake.cc
  void open_actively();
  void open_passively(const Segment& syn, std::optional<std::uint32_t> earlier_end);
  void open_from_cookie(const Segment& ack, const SynOptions& offer);
  void take_offer(const Segment& segment, std::uint32_t initial_sequence, const SynOptions& offer);
  void on_segment_in_syn_sent(const Segment& segment);
  void establish(const Segment& segment);
  bool send_syn();
  void on_handshake_timeout();
  bool may_be_replaced_by(const Segment& segment) const;
  std::int64_t mss_for(int mtu) const;

  // connection_input.cc
  void on_segment(const Segment& segment);
  bool check_sequence(const Segment& segment, Position start);
  bool check_acknowledgment(const Segment& segment, Position start);
  void take_acknowledgment(const Segment& segment, Position start, Position position);
  void take_data(const Segment& segment, Position start);
  void note_disorder();
  bool seems_lossy() const;
  void schedule_ack(Receiver::Arrival arrival, int packets);
  std::size_t room_in_train() const;
  void challenge();
  void on_unreachable(const Unreachable& report);

  // connection_output.cc
  bool output();
  bool send_data();
  bool send_ack();
  bool send_bare(Position position, std::uint8_t flags);
  bool transmit(Segment& segment, const Payload& payload = {}, int segments = 1);
  Position acceptable_position() const;

  // connection_timers.cc
  Time deadline() const;
  Time keepalive_at() const;
  void on_timer();
  void on_sender_timer();

  Host& host_;
  Flow flow_;
  Neighbors::Route route_;
  std::uint64_t tag_ = 0;
  State state_ = State::kClosed;
  Failure failure_ = Failure::kNone;

  // Kept by the stack.
  bool touched_ = false;
  std::size_t slot_ = 0;
  std::size_t counted_state_bytes_ = 0;
  Time scheduled_at_ = kNever;

  // The application's side.
  bool held_ = false;
  bool paused_ = false;
  bool blocked_ = false;
  bool end_reported_ = false;
  bool failure_reported_ = false;

  // Settled by the handshake.
  SynOptions offer_;
  bool timestamps_ = false;
  std::uint8_t send_shift_ = 0;
  std::uint8_t receive_shift_ = 0;
  std::uint32_t send_initial_ = 0;
  std::uint32_t receive_initial_ = 0;
  std::uint32_t timestamp_offset_ = 0;
  bool syn_due_ = false;
  // In TIME-WAIT: we answered a SYN that looked old, and its sender then reset the connection.
  bool doubted_syn_ = false;
  bool peer_forgot_ = false;
  int syns_sent_ = 0;
  int handshake_timeouts_ = 0;
  Time syn_sent_at_{};

  // Acknowledging.
  bool ack_due_ = false;
  bool reset_due_ = false;
  int unacknowledged_segments_ = 0;
  // Last.ACK.sent and TS.Recent of RFC 7323 4.3.
  Position last_ack_sent_ = 1;
  std::uint32_t recent_timestamp_ = 0;
  Time recent_timestamp_at_{};
  Time disorder_at_ = kLongAgo;
  Time challenges_since_ = kLongAgo;
  int challenges_ = 0;
  int wary_segments_ = 0;

  int keepalives_ = 0;
  Time heard_at_{};
  Time ack_at_ = kNever;
  Time deliver_at_ = kNever;
  // Ends the wait of a handshake, of TIME-WAIT or of a connection that the application closed.
  Time expires_at_ = kNever;
  Time restore_mtu_at_ = kNever;

  Receiver receiver_;
  Sender sender_;
};

}  // namespace mx::tcp
