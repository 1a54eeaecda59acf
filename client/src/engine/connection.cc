// The life of one connection. Under the engine's lock.
#include "client/src/engine/connection.h"

#include <array>

#include "client/src/engine/engine.h"
#include "lib/fork.h"
#include "multiplexer/endpoint.h"
#include "proto/frame.h"
#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

constexpr std::size_t kMostWritePieces = 1024;  // IOV_MAX
constexpr int kMostWritesInARow = 8;            // then a backlog lets the reading have its turn

}  // namespace

Connection::Connection(Engine& engine, HostAndPort target)
    : engine_(engine), state_(std::make_shared<ConnectionState>()), timer_(engine.timers, [this] { on_timer(); }) {
  state_->client_id = engine.instance_id;
  state_->fork_generation = mx::fork_generation();
  state_->target = std::move(target);
  if (const auto address = SocketAddress::parse(state_->target)) addresses_.push_back(state_->address = *address);
  wrapper_ = Access::wrap(state_, !addresses_.empty());
}

std::string Connection::name() const { return format_endpoint(state_->target.first, state_->target.second); }

void Connection::start() {
  if (!addresses_.empty()) return try_next_address({});
  try {
    lookup_ = engine_.brokers.look_up(state_->target);
  } catch (const std::system_error& error) {
    enter(Phase::kEnded, std::string("cannot look the name up: ") + error.what());
  }
}

void Connection::check_lookup() {
  if (lookup_ == nullptr || !lookup_->done()) return;
  addresses_ = lookup_->addresses();
  try_next_address("the name does not resolve: " + std::exchange(lookup_, nullptr)->error());
}

void Connection::try_next_address(std::string failure) {
  stream_.reset();
  while (next_address_ < addresses_.size()) {
    const SocketAddress& address = addresses_[next_address_++];
    try {
      stream_ = engine_.tls ? engine_.tls->connect(engine_.poller, address, state_->target.first, this)
                            : std::make_unique<Stream>(engine_.poller, address, this);
      phase_ = Phase::kConnecting;
      return timer_.set(after(engine_.now(), duration_of(engine_.options.connect_attempt)));
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
  }
  enter(Phase::kEnded, failure);
}

void Connection::on_ready(std::uint32_t events) {
  if (phase_ == Phase::kConnecting) return establish();
  // On to the end of the stream, if it is there: a heartbeat ahead of it must not let a write go to a dead broker.
  for (bool more = (events & ~std::uint32_t{EPOLLOUT}) != 0; more && stream_ != nullptr;) {
    more = read() && (events & EPOLLRDHUP) != 0;
  }
  if (stream_ != nullptr && (events & EPOLLOUT) != 0 && blocked_ && !write_failed_) {
    blocked_ = false;
    write();
  }
}

void Connection::establish() {
  const Transfer::Status status = stream_->establish();
  if (status == Transfer::kEnded) return try_next_address(stream_->error());
  if (status != Transfer::kDone) {
    stream_->watch(status == Transfer::kWantsRead ? EPOLLIN : EPOLLOUT);
    return;
  }
  phase_ = Phase::kGreeting;
  if (!SocketAddress::parse(state_->target)) state_->address = addresses_[next_address_ - 1];
  resolved_wrapper_ = Access::wrap(state_, true);
  heard_at_ = checked_at_ = wrote_at_ = engine_.now();
  engine_.subscription.send_welcome(*this);
  write();
  check_liveness();
}

void Connection::update_interest() {
  if (stream_ == nullptr || phase_ == Phase::kConnecting) return;
  const bool reads = phase_ == Phase::kGreeting || phase_ == Phase::kClosing || !engine_.brokers.paused();
  const bool writes = blocked_ && !write_failed_ && phase_ <= Phase::kLive;
  // If the kernel refuses, the silence timeout ends the connection.
  stream_->watch((reads ? std::uint32_t{EPOLLIN | EPOLLRDHUP} : 0) | (writes ? std::uint32_t{EPOLLOUT} : 0));
}

void Connection::push(Outgoing&& outgoing) {
  if (outgoing.ticket != nullptr && outgoing.ticket->state == Ticket::kPending) outgoing.ticket->connection = wrapper_;
  queued_bytes_ += outgoing.frame.bytes.size();
  queue_.push(std::move(outgoing));
  if (!blocked_) engine_.note_output();
}

void Connection::write() {
  if (stream_ == nullptr || blocked_) return;
  for (int round = 0; !queue_.empty() && !blocked_; ++round) {
    if (round == kMostWritesInARow) {
      blocked_ = true;
      break;
    }
    std::array<iovec, kMostWritePieces> pieces;
    std::size_t count = 0;
    const char* end = nullptr;
    for (std::size_t index = 0; index < queue_.size(); ++index) {
      const std::string_view bytes = queue_[index].frame.bytes.substr(index == 0 ? front_bytes_written_ : 0);
      if (bytes.data() != end) {
        if (count == pieces.size()) break;
        pieces[count++] = {const_cast<char*>(bytes.data()), 0};
      }
      pieces[count - 1].iov_len += bytes.size();
      end = bytes.data() + bytes.size();
    }
    const Transfer transfer = stream_->write({pieces.data(), count});
    wrote_at_ = engine_.note_write();
    blocked_ = transfer.status != Transfer::kDone;
    // The caller may be in the middle of the outbox, so the hand-over waits for check_broken().
    write_failed_ = transfer.status == Transfer::kEnded;
    if (write_failed_) engine_.brokers.note_broken();
    finish_written(transfer.bytes);
    if (phase_ == Phase::kLive && !write_failed_) engine_.outbox.refill(*this);
  }
  update_interest();
}

void Connection::finish_written(std::size_t bytes) {
  queued_bytes_ -= bytes;
  front_bytes_written_ += bytes;
  for (; !queue_.empty() && queue_.front().frame.bytes.size() <= front_bytes_written_; queue_.pop()) {
    front_bytes_written_ -= queue_.front().frame.bytes.size();
    engine_.outbox.written(queue_.front(), *this);
  }
}

Fifo<Outgoing> Connection::take_queue() {
  queued_bytes_ = front_bytes_written_ = 0;
  return std::move(queue_);
}

// False when nothing came.
bool Connection::read() {
  const Transfer transfer = stream_->read(input_.room(awaited_frame_bytes_, resolved_wrapper_));
  if (transfer.bytes != 0) {
    heard_at_ = engine_.now();
    if (std::exchange(standing.suspect, false)) engine_.brokers.rank();
    input_.commit(transfer.bytes);
    take_frames();
  }
  if (transfer.status != Transfer::kEnded || phase_ == Phase::kEnded) return transfer.bytes != 0;
  enter(Phase::kEnded,
        phase_ != Phase::kGreeting
            ? stream_->error()
            : stream_->error() + " before its welcome (check the peer type, token, key filters and TLS)");
  return false;
}

void Connection::take_frames() {
  using mx::proto::kHeaderBytes;
  while (phase_ != Phase::kEnded) {
    const std::string_view unread = input_.unread();
    awaited_frame_bytes_ = kHeaderBytes;
    if (unread.size() < kHeaderBytes) return;
    const mx::proto::FrameHeader header = mx::proto::read_header(unread.data());
    if (header.body_bytes == 0 || header.body_bytes > MAX_MESSAGE_SIZE) {
      return enter(Phase::kEnded,
                   "it sent a frame of " + std::to_string(header.body_bytes) + " bytes: is it a broker?");
    }
    awaited_frame_bytes_ += header.body_bytes;
    if (unread.size() < awaited_frame_bytes_) return;
    const std::string_view body(unread.data() + kHeaderBytes, header.body_bytes);
    if (mx::proto::checksum(engine_.dialect, body) != header.checksum) {
      return enter(Phase::kEnded, "it sent a frame with a wrong checksum");
    }
    mx::proto::Envelope envelope;
    if (!engine_.parser.read(body, envelope)) return enter(Phase::kEnded, "it sent a frame that is no valid message");
    input_.consume(awaited_frame_bytes_);

    if (phase_ == Phase::kGreeting) {
      take_welcome(envelope);
    } else if (phase_ == Phase::kClosing) {
      dropped_while_closing_ += engine_.inbox.drop_while_closing(envelope);
    } else {
      engine_.inbox.take(*this, input_.block(), body, envelope);
    }
  }
}

void Connection::take_welcome(const mx::proto::Envelope& envelope) {
  WelcomeMessage welcome;
  if (envelope.type != mx::proto::message_type::kWelcome || !parse_payload(envelope.message, welcome) ||
      welcome.type() != mx::proto::peer_type::kMultiplexer) {
    return enter(Phase::kEnded, "its first frame is not a broker's welcome");
  }
  phase_ = Phase::kLive;
  wrapper_ = resolved_wrapper_;
  state_->multiplexer_id = welcome.id();
  state_->connection = this;
  state_->status = ConnectionState::kLive;
  update_interest();
  engine_.connection_up(*this);
}

void Connection::on_timer() {
  if (phase_ == Phase::kConnecting) return try_next_address("it did not answer in time");
  if (phase_ == Phase::kClosing) return enter(Phase::kEnded, {});
  check_liveness();
}

void Connection::check_liveness() {
  const Time now = engine_.now();
  const Duration interval = duration_of(engine_.options.heartbeat_interval);
  // Only time in which the client listened counts: a SyncClient may go an hour between two calls.
  const bool listened = phase_ == Phase::kGreeting || !engine_.brokers.paused();
  const bool silent = listened && heard_at_ <= checked_at_;
  silent_for_ = silent ? silent_for_ + std::min(now - checked_at_, interval) : Duration::zero();
  checked_at_ = now;
  if (silent_for_ >= duration_of(engine_.options.silence_timeout)) {
    return enter(Phase::kEnded, "the broker was silent for too long");
  }
  if (now >= after(wrote_at_, interval)) {
    if (phase_ == Phase::kLive && idle()) engine_.outbox.send_control(*this, mx::proto::message_type::kHeartbeat, {});
    wrote_at_ = now;
  }
  timer_.set(after(wrote_at_, interval));
}

void Connection::check_broken() {
  if (write_failed_ && phase_ == Phase::kLive) enter(Phase::kBroken, stream_->error());
}

void Connection::close() {
  if (phase_ >= Phase::kClosing) return;
  if (phase_ != Phase::kLive) return enter(Phase::kEnded, {});
  write();
  stream_->end_output();
  timer_.set(engine_.now() + duration_of(CLOSE_READ_SECONDS));
  enter(Phase::kClosing, {});
}

// `why` is empty when the program asked for the end.
void Connection::enter(Phase phase, const std::string& why) {
  const Phase before = std::exchange(phase_, phase);
  state_->status = ConnectionState::kOver;
  state_->connection = nullptr;
  if (before <= Phase::kLive) engine_.connection_stopped_writing(*this, why);
  if (before >= Phase::kLive && before < Phase::kClosing && phase >= Phase::kClosing) {
    engine_.connection_stopped_reading(*this);
  }
  if (phase != Phase::kEnded) return update_interest();

  if (dropped_while_closing_ != 0) {
    log_line(LogLevel::kWarning, "dropped " + std::to_string(dropped_while_closing_) + " messages that came from " +
                                     name() + " while the connection closed");
  }
  timer_.cancel();
  stream_.reset();
  lookup_.reset();
}

}  // namespace multiplexer::detail
