// The life of one connection.
#include "client/core/connection.h"

#include <array>

#include "client/core/draft.h"
#include "client/core/trailer.h"
#include "lib/fork.h"
#include "multiplexer/endpoint.h"
#include "proto/reserved.h"

namespace multiplexer::core {
namespace {

constexpr std::size_t kMostWritePieces = 256;
// Asking the link what is acknowledged is a system call. One for this much is not felt, and keeps few blocks in use.
constexpr std::size_t kBytesBetweenChecks = 128 * 1024;
constexpr std::size_t kRunsBetweenChecks = 128;
// A close waits this long for a sign of life: more than the time between a broker's heartbeats.
constexpr Duration kClosingSilence = std::chrono::seconds(4);
constexpr Duration kClosingCheck = std::chrono::milliseconds(250);
// A quiet broker is asked, then doubted, then taken for silent. Each wait begins when the last was seen to end, so a
// client that did not run itself blames nobody. The first is longer than the time between two signs of life.
constexpr std::array<Duration, 3> kQuietWaits = {std::chrono::milliseconds(350), std::chrono::milliseconds(400),
                                                 std::chrono::milliseconds(100)};
constexpr Duration kClockPeriod = std::chrono::seconds(3);
// A link that has answered kWait may have kept this much of what it did not take, as TLS does with a record.
constexpr std::size_t kMostBegunBytes = 16 * 1024;

}  // namespace

Connection::Connection(Context& context, Network& network, OutputBlocks& blocks, HostAndPort target, std::string host,
                       LinkId id, bool checks_host)
    : arena(blocks),
      context_(context),
      network_(network),
      id_(id),
      host_(std::move(host)),
      state_(std::make_shared<ConnectionState>()) {
  state_->client_id = context.instance_id;
  state_->fork_generation = mx::fork_generation();
  state_->target = std::move(target);
  name_hash_ = mx::proto::xxh3(name());
  if (const auto address = SocketAddress::parse(state_->target)) addresses_.push_back(state_->address = *address);
  wrapper_ = Access::wrap(state_, !addresses_.empty());
  resolved_wrapper_ = Access::wrap(state_, true);
  if (!checks_host && try_next_address()) return;
  try {
    lookup_ = network_.look_up({host_, state_->target.second});
  } catch (const std::runtime_error& error) {
    fail(std::string("cannot look the name up: ") + error.what());
  }
}

std::string Connection::name() const { return format_endpoint(state_->target.first, state_->target.second); }

void Connection::set_timer(Time time) { context_.due_by(timer_ = time); }

void Connection::fail(std::string why, bool of_write) {
  if (!failure_ || (failure_->of_write && !of_write)) failure_ = {std::move(why), of_write};
  context_.has_failures = true;
}

bool Connection::try_next_address() {
  if (next_address_ == addresses_.size()) return false;
  if (probe != Probe::kNotNeeded) probe = Probe::kDue;
  link_.reset();
  failure_.reset();
  take_queue();
  input_ = {};
  awaited_frame_bytes_ = written_bytes_ = 0;
  may_establish_ = readable_ = hung_up_ = blocked_ = write_failed_ = false;
  phase_ = Phase::kConnecting;
  set_timer(attempt_deadline_ = after(context_.now, duration_of(context_.options.connect_attempt)));
  try {
    link_ = network_.connect(addresses_[next_address_++], host_, id_);
  } catch (const std::runtime_error& error) {
    fail(error.what());
  }
  return true;
}

void Connection::try_same_address() {
  const Probe before = probe;
  --next_address_;
  try_next_address();
  probe = before;
}

void Connection::try_addresses(std::vector<SocketAddress> addresses, const std::string& why_none) {
  addresses_ = std::move(addresses);
  if (!try_next_address()) fail(why_none);
  lookup_.reset();
}

void Connection::note_ready(const Readiness& told) {
  const Readiness readiness = link_ != nullptr ? link_->take_readiness(told) : told;
  may_establish_ = true;
  readable_ = readable_ || readiness.readable || readiness.hung_up;
  hung_up_ = hung_up_ || readiness.hung_up;
  if (readiness.writable && !write_failed_) blocked_ = false;
}

bool Connection::establish() {
  if (phase_ != Phase::kConnecting || failure_ || !std::exchange(may_establish_, false)) return false;
  const Transfer::Status status = link_->establish();
  if (status == Transfer::kEnded) fail(link_->error());
  if (status != Transfer::kDone) return false;
  phase_ = Phase::kGreeting;
  readable_ = true;  // a handshake may have read ahead
  heard_at_ = checked_at_ = wrote_at_ = asked_at_ = context_.now;
  silent_for_ = {};
  if (next_address_ == addresses_.size()) attempt_deadline_ = kNever;  // with no other to try, a slow welcome will do
  check_liveness();
  return true;
}

void Connection::take_welcome(const WelcomeMessage& welcome) {
  phase_ = Phase::kLive;
  attempt_deadline_ = kNever;
  offers_flow_control_ = welcome.offers_flow_control();
  takes_markers_ = welcome.takes_markers();
  names_recipients_ = welcome.names_recipients();
  health.is_alone = health.is_alone && welcome.returns();
  if (welcome.has_ring_socket()) link_->take_offer(welcome.ring_socket(), welcome.ring_secret(), welcome.ring_proof());
  if (welcome.has_age_ms()) {
    health.started_at = context_.now - std::chrono::milliseconds(welcome.age_ms());
    health.young_until = after(health.started_at, duration_of(context_.options.rejoin_delay));
  }
  if (welcome.has_clock_us()) {
    clock_.add_reading(asked_at_, context_.read_clock(), welcome.clock_us());
    state_->speaking = true;
    context_.due_by(quiet_check_at_ = context_.now + kQuietWaits.front());
  }
  if (!SocketAddress::parse(state_->target)) state_->address = address();
  wrapper_ = resolved_wrapper_;
  state_->multiplexer_id = welcome.id();
  state_->connection = this;
  state_->status = ConnectionState::kLive;
}

void Connection::stand_in_for(const Connection& twin) {
  twin.state_->multiplexer_id = state_->multiplexer_id.load();
  twins_.emplace_back(twin.state_)->status = ConnectionState::kLive;
}

void Connection::note_progress() {
  if (phase_ < Phase::kLive) return;
  context_.progress_at = progress_at_ = context_.now;
  if (blocked_) context_.held_back_at = context_.now;
}

bool Connection::read() {
  const Transfer transfer = link_->read(input_.room(awaited_frame_bytes_, resolved_wrapper_));
  // A link that has hung up is not ready again, so it is read until it says that it has ended.
  readable_ =
      transfer.status == Transfer::kDone || (transfer.status == Transfer::kWait && hung_up_ && transfer.bytes != 0);
  if (transfer.status == Transfer::kEnded) {
    if (transfer.bytes != 0) {
      readable_ = hung_up_ = true;
    } else if (phase_ == Phase::kGreeting) {
      fail(link_->error() + " before its welcome (check the peer type, token and TLS)");
    } else {
      fail(link_->error());
    }
  }
  if (transfer.bytes == 0) return false;
  heard_at_ = context_.now;
  if (std::exchange(quiet_, Quiet::kHeard) != Quiet::kHeard) {
    state_->speaking = true;
    context_.due_by(quiet_check_at_ = context_.now + kQuietWaits.front());
  }
  // mxd holds a sender back only for a consumer that is consuming, which may take its messages in rare, large gulps.
  if (blocked_ && offers_flow_control_) note_progress();
  input_.commit(transfer.bytes);
  return true;
}

void Connection::take_heartbeat(std::string_view payload) {
  std::uint64_t asked_at = 0;
  std::uint64_t clock_us = 0;
  if (!clock_.known() || !mx::proto::read_number_field(payload, ClockProbe::kAskedAtFieldNumber, asked_at) ||
      !mx::proto::read_number_field(payload, ClockProbe::kClockUsFieldNumber, clock_us)) {
    return;
  }
  if (asked_at <= static_cast<std::uint64_t>(asked_at_.time_since_epoch().count()))
    clock_.add_reading(Time(Duration(asked_at)), context_.read_clock(), clock_us);
}

void Connection::ask_for_clock() {
  asked_at_ = context_.now;
  std::array<char, 1 + mx::proto::kMaxVarintBytes> probe;
  const char* const end = mx::proto::write_number_field(probe.data(), ClockProbe::kAskedAtFieldNumber,
                                                        asked_at_.time_since_epoch().count());
  push_control(mx::proto::message_type::kHeartbeat, {probe.data(), end});
}

void Connection::push(Run&& run) {
  if (run.is_attempt) {
    StampFields::address(const_cast<char*>(run.end), run.ticket->check, state_->multiplexer_id,
                         clock_.to_broker(run.ticket->stage_deadline, context_.now));
    mx::proto::seal_frame(const_cast<char*>(run.begin), run.size() - mx::proto::kHeaderBytes, context_.dialect);
  }
  if (run.ticket != nullptr && run.ticket->state == Ticket::kPending) run.ticket->connection = wrapper_;
  queued_frames_ += run.frames;
  queued_bytes_ += run.size();
  back_ = &queue_.push(std::move(run));
  if (!blocked_) context_.has_output = true;
}

std::uint64_t Connection::push_control(const mx::proto::Envelope& message) {
  Draft draft(message);
  draft.complete(context_.next_id(), context_.instance_id);
  char* const frame = arena.reserve(mx::proto::kHeaderBytes + draft.size());
  draft.write(frame + mx::proto::kHeaderBytes);
  mx::proto::seal_frame(frame, draft.size(), context_.dialect);
  push(arena.take(mx::proto::kHeaderBytes + draft.size()));
  return draft.fields().id;
}

void Connection::seal_frames() {
  const char* const end = std::exchange(unsealed_end_, nullptr);
  for (char* frame = std::exchange(unsealed_begin_, nullptr); frame != end;) {
    const std::size_t body_bytes = mx::proto::read_header(frame).body_bytes;
    mx::proto::seal_frame(frame, body_bytes, context_.dialect);
    frame += mx::proto::kHeaderBytes + body_bytes;
  }
}

void Connection::write() {
  seal_frames();
  std::array<iovec, kMostWritePieces> pieces;
  std::size_t count = 0;
  const char* end = nullptr;
  for (std::size_t index = 0; index < queue_.size(); ++index) {
    const std::string_view bytes = queue_[index].bytes().substr(index == 0 ? front_bytes_written_ : 0);
    if (bytes.data() != end) {
      if (count == pieces.size()) break;
      pieces[count++] = {const_cast<char*>(bytes.data()), 0};
    }
    pieces[count - 1].iov_len += bytes.size();
    end = bytes.data() + bytes.size();
  }
  const Transfer transfer = link_->write({pieces.data(), count});
  context_.wrote_at = wrote_at_ = context_.read_clock();
  context_.changed = true;
  blocked_ = transfer.status != Transfer::kDone;
  write_failed_ = transfer.status == Transfer::kEnded;
  if (write_failed_) fail(link_->error(), true);
  if (transfer.bytes != 0) note_progress();
  queued_bytes_ -= transfer.bytes;
  front_bytes_written_ += transfer.bytes;
  written_bytes_ += transfer.bytes;
}

Connection::Written Connection::take_written(Run& run) {
  if (front_bytes_written_ == 0) return Written::kNothing;
  const bool whole = queue_.front().size() <= front_bytes_written_;
  run = whole ? queue_.take() : queue_.front().take_whole_frames(front_bytes_written_);
  front_bytes_written_ -= run.size();
  queued_frames_ -= run.frames;
  if (whole) return Written::kRun;
  return run.frames != 0 ? Written::kPart : Written::kNothing;
}

void Connection::keep_until_acknowledged(Run&& run) {
  run.ticket.reset();
  run.lane.reset();
  unacknowledged_.push(Unacknowledged{std::move(run), written_bytes_ - front_bytes_written_});
  if (++kept_since_check_ >= kRunsBetweenChecks || written_bytes_ - written_when_checked_ >= kBytesBetweenChecks) {
    check_acknowledged();
  }
}

void Connection::check_acknowledged() {
  if (acknowledged_bytes_ != written_bytes_) {
    const std::uint64_t acknowledged =
        written_bytes_ - std::min<std::uint64_t>(link_->unacknowledged_bytes(), written_bytes_);
    if (acknowledged > acknowledged_bytes_) {
      acknowledged_bytes_ = acknowledged;
      acknowledged_at_ = context_.now;
      if (blocked_) note_progress();
    }
  }
  written_when_checked_ = written_bytes_;
  kept_since_check_ = 0;
  while (!unacknowledged_.empty() && unacknowledged_.front().end <= acknowledged_bytes_) unacknowledged_.pop();
}

Fifo<Run> Connection::take_queue() {
  seal_frames();
  queued_frames_ = queued_bytes_ = front_bytes_written_ = 0;
  return std::move(queue_);
}

Fifo<Run> Connection::take_queue(const std::function<void(Run& run, bool whole)>& strand) {
  const std::size_t written = front_bytes_written_;
  std::size_t begun = written + (blocked_ ? kMostBegunBytes : 0);
  Fifo<Run> rest = take_queue();
  while (begun != 0 && !rest.empty()) {
    // A frame more than lie whole in those bytes.
    Run& front = rest.front();
    std::size_t bytes = 0;
    while (bytes < std::min(begun, front.size()))
      bytes += mx::proto::kHeaderBytes + mx::proto::read_header(front.begin + bytes).body_bytes;
    const bool whole = bytes == front.size();
    Run run = whole ? rest.take() : front.take_whole_frames(bytes);
    strand(run, whole);
    run.is_attempt = run.open = false;
    begun -= std::min(begun, bytes);
    push(std::move(run));
  }
  queued_bytes_ -= front_bytes_written_ = written;
  return rest;
}

void Connection::check_signs_of_life() {
  const Time now = context_.now;
  if (readable_) quiet_ = Quiet::kHeard;  // it has spoken, and this client is behind
  const Time heard_until = (readable_ ? now : heard_at_) + kQuietWaits.front();
  if (quiet_ == Quiet::kHeard && now < heard_until) {
    quiet_check_at_ = heard_until;
  } else {
    quiet_ = static_cast<Quiet>(static_cast<int>(quiet_) + 1);
    quiet_check_at_ = silent() ? kNever : now + kQuietWaits.at(static_cast<std::size_t>(quiet_));
  }
  state_->speaking = !silent();
  // A passive peer is spoken to only when it has spoken.
  if (!blocked_ && (quiet_ == Quiet::kAsked || now >= asked_at_ + kClockPeriod)) ask_for_clock();
}

void Connection::check_time() {
  if (live()) {
    if (context_.now >= quiet_check_at_) check_signs_of_life();
    context_.due_by(quiet_check_at_);
  }
  if (context_.now < timer_) return context_.due_by(timer_);
  timer_ = kNever;
  if (context_.now >= attempt_deadline_) return fail("it did not answer in time");
  if (phase_ == Phase::kClosing) return check_closing();
  if (phase_ != Phase::kEnded) check_liveness();
}

void Connection::check_liveness() {
  const Time now = context_.now;
  const Duration interval = duration_of(context_.options.heartbeat_interval);
  // Only time in which the client listened counts: a SyncClient may go an hour between two calls.
  const bool silent = !readable_ && heard_at_ <= checked_at_;
  silent_for_ = silent ? silent_for_ + std::min(now - checked_at_, interval) : Duration::zero();
  checked_at_ = now;
  if (silent_for_ >= duration_of(context_.options.silence_timeout)) return fail("the broker was silent for too long");
  check_acknowledged();
  if (now >= after(wrote_at_, interval)) {
    if (live() && idle()) push_control(mx::proto::message_type::kHeartbeat, {});
    wrote_at_ = now;
  }
  set_timer(std::min(after(wrote_at_, interval), attempt_deadline_));
}

void Connection::end_output(Time deadline, bool patient) {
  link_->end_output();
  const Time earliest = context_.now + duration_of(CLOSE_READ_SECONDS);
  close_deadline_ = std::max(deadline, earliest);
  closes_patiently_ = patient;
  acknowledged_at_ = context_.now;
  set_timer(earliest);
}

// A socket that is closed with bytes still to send loses them as soon as the broker writes to it.
void Connection::check_closing() {
  const Time now = context_.now;
  check_acknowledged();
  const bool hopeful = closes_patiently_ && now < acknowledged_at_ + kDefaultTimeout &&
                       now < std::max(acknowledged_at_, heard_at_) + kClosingSilence;
  if (unacknowledged_.empty() || (now >= close_deadline_ && !hopeful)) return fail({});
  set_timer(now + kClosingCheck);
}

Fifo<Run> Connection::give_up_unacknowledged() {
  Fifo<Run> lost;
  if (unacknowledged_.empty()) return lost;
  check_acknowledged();
  for (; !unacknowledged_.empty(); unacknowledged_.pop()) {
    auto& [run, end] = unacknowledged_.front();
    if (const std::uint64_t begin = end - run.size(); begin < acknowledged_bytes_) {
      run.take_whole_frames(acknowledged_bytes_ - begin);
    }
    lost.push(std::move(run));
  }
  if (!lost.empty()) link_->abort();
  return lost;
}

void Connection::enter(Phase phase) {
  phase_ = phase;
  failure_.reset();
  state_->status = ConnectionState::kOver;
  state_->connection = nullptr;
  for (const auto& twin : std::exchange(twins_, {})) twin->status = ConnectionState::kOver;
  attempt_deadline_ = kNever;
  if (phase == Phase::kBroken) {
    readable_ = hung_up_ = true;
    context_.due_by(context_.now);
  }
  if (phase != Phase::kEnded) return;
  timer_ = kNever;
  unacknowledged_ = {};
  link_.reset();
  lookup_.reset();
}

}  // namespace multiplexer::core
