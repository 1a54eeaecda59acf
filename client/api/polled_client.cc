// The core as a public class: checks the calls, and merges messages and notices into events. One thread at a time.
#include "multiplexer/polled_client.h"

#include <array>
#include <stdexcept>

#include "client/api/callbacks.h"
#include "client/api/platform.h"
#include "client/core/core.h"
#include "client/links/socket_network.h"
#include "lib/fork.h"
#include "proto/reserved.h"

namespace multiplexer {
namespace detail {
namespace {

// A program that has events in hand does without a look at the links for this long.
constexpr core::Duration kFreshTurn = std::chrono::microseconds(200);

class SocketPlatform final : public Platform {
 public:
  explicit SocketPlatform(const ClientOptions& options)
      : network_(options), spin_(core::duration_of(options.busy_poll)) {}

  const core::Clock& clock() override { return clock_; }
  core::Network& network() override { return network_; }
  std::uint64_t seed() override { return core::random_seed(); }
  int descriptor() override { return network_.poller().descriptor(); }
  void close_inherited() override { network_.poller().descriptors().close_all(); }

  std::span<const core::Readiness> poll(core::Time now, core::Time deadline) override {
    links::Poller& poller = network_.poller();
    poller.note_time(now);
    if (deadline > now) poller.wake_by(deadline);
    return poller.wait(ready_, deadline > now, spin_);
  }

 private:
  links::SystemClock clock_;
  links::SocketNetwork network_;
  core::Duration spin_;
  links::Poller::Ready ready_;
};

}  // namespace

struct Polled {
  Polled(std::uint32_t peer_type, const ClientOptions& options, std::unique_ptr<Platform> given)
      : platform(std::move(given)), core(platform->clock(), platform->network(), peer_type, options, platform->seed()) {
    core.inbox().answer_pings_when_behind();
  }

  bool orphaned() const { return fork_generation != mx::fork_generation(); }
  // Begins each call that may change the core.
  core::Core& enter() {
    if (orphaned()) [[unlikely]]
      throw UsedAfterFork();
    claimed.reset();
    return core;
  }
  core::Core& enter_open() {
    if (enter().stopping()) throw NotConnected("the client was shut down");
    return core;
  }

  core::Sending sending_for(const MessageView& message, const SendOptions& options) const {
    core::Sending made{.timeout = core::timeout_of(options.timeout),
                       .lane = core::lane_of(options.lane),
                       .preferred = message.connection,
                       .token = options.token,
                       .all = options.all};
    made.may_batch = made.preferred == nullptr && !made.all;
    core.check_own(made.lane, made.preferred);
    return made;
  }

  bool has_room_for(std::size_t bytes) {
    if (core.has_room_for(bytes)) return true;
    core.release();
    core.write();
    return core.has_room_for(bytes);
  }

  bool gives_messages() const { return !core.backlog().empty() && (!paused || core.stopping()); }
  bool has_events() const { return gives_messages() || core.has_notices(); }
  void turn(core::Time wait_until);
  void continue_shutdown();
  std::size_t fill(Event* events, std::size_t capacity);
  bool takes_as_probe(const MessageView& message);
  void fill_from_notice(Event& event);

  std::unique_ptr<Platform> platform;
  core::Core core;
  const std::uint64_t fork_generation = mx::fork_generation();

  std::optional<core::Draft> claimed;
  core::Sending claimed_sending;
  LanePtr claimed_lane;

  // What the last poll's events point to.
  std::size_t messages_given = 0;
  std::vector<core::Notice> notices_given;

  core::Time turned_at;
  std::shared_ptr<std::atomic<std::size_t>> retained_bytes = std::make_shared<std::atomic<std::size_t>>(0);
  bool paused = false;
  bool answers_searches = false;
};

void Polled::turn(core::Time wait_until) {
  if (wait_until > core.now()) core.write();
  // The brokers' word may have come since the last poll, behind more messages.
  if (core.stopping() && !core.subscription().awaits_status()) continue_shutdown();
  const bool waits = !has_events() && !core.ended();
  core.turn(platform->poll(core.now(), waits ? std::min(wait_until, core.due()) : core.now()));
  if (core.stopping()) continue_shutdown();
  turned_at = core.now();
}

// Until the time is up, the program gets what was routed to it, and may answer.
void Polled::continue_shutdown() {
  core.withdraw();
  if (core.shutdown_overdue() && core.withdrawing()) core.stop_taking(core::duration_of(CLOSE_READ_SECONDS));
  if (core.backlog().empty() || core.shutdown_overdue()) core.continue_shutdown();
}

bool Polled::takes_as_probe(const MessageView& message) {
  using namespace mx::proto::message_type;
  if (message.type != kPing && message.type != kSearch) return message.type == kRequestReceived;
  if (message.sender != 0 && (message.type == kPing ? message.references == 0 : answers_searches)) {
    core.send_own(core::answer_to(message, message.payload, kPing));
  }
  return true;
}

void Polled::fill_from_notice(Event& event) {
  const core::Notice& notice = notices_given.emplace_back(core.notices().take());
  event = {.kind = notice.kind,
           .level = notice.level,
           .token = notice.token,
           .count = notice.count,
           .text = notice.text,
           .message = notice.message,
           .loss = notice.loss.get()};
  if (Access::state(notice.connection) != nullptr) event.message.connection = &notice.connection;
}

std::size_t Polled::fill(Event* events, std::size_t capacity) {
  std::size_t count = 0;
  for (core::Fifo<core::Drop>& drops = core.drops(); count < capacity && !drops.empty(); drops.pop()) {
    const core::Drop& drop = drops.front();
    events[count++] = {.kind = Event::DROPPED, .reason = drop.reason, .message = {.type = drop.type, .id = drop.id}};
  }
  core::Fifo<core::Notice>& notices = core.notices();
  // Events point into these, so there is room for all that may come first.
  const std::size_t most_notices = std::min(capacity, notices.size());
  notices_given.reserve(most_notices);
  const std::span<const MessageView> messages =
      gives_messages() ? core.backlog().front() : std::span<const MessageView>();
  // A program that is behind may be waiting for what a notice brings.
  const bool in_order = !messages.empty() && !core.flow().behind();
  bool gives_request = false;
  while (count < capacity) {
    std::size_t end = messages.size();
    if (notices_given.size() < most_notices) {
      const std::uint64_t given = core.backlog().consumed() + messages_given;
      if (!in_order || notices.front().arrivals_before <= given) {
        fill_from_notice(events[count++]);
        continue;
      }
      end = std::min<std::uint64_t>(end, messages_given + notices.front().arrivals_before - given);
    }
    if (messages_given == end) break;
    for (; messages_given < end && count < capacity; ++messages_given) {
      const MessageView& message = messages[messages_given];
      if (message.type <= mx::proto::message_type::kRequestReceived && takes_as_probe(message)) continue;
      if (message.query_id != 0 && core.replies().may_refuse(message, core.now())) [[unlikely]] {
        // It may be the repeat of a request that this poll returns, and that the program has yet to answer.
        if (gives_request) return count;
        if (!core.replies().admit(message)) continue;
      }
      gives_request = gives_request || message.query_id != 0;
      Event& event = events[count++];
      event.kind = Event::MESSAGE;
      event.token = 0;
      event.message = message;
    }
  }
  return count;
}

}  // namespace detail

RetainedView& RetainedView::operator=(RetainedView&& other) noexcept {
  RetainedView taken(std::move(other));
  view_ = taken.view_;
  block_.swap(taken.block_);
  return *this;
}

RetainedView::~RetainedView() {
  auto* block = static_cast<core::InputBlock*>(block_.get());
  if (block != nullptr && --block->retained_views == 0) *block->retained_bytes -= block->capacity;
}

PolledClient::PolledClient(std::uint32_t peer_type, const ClientOptions& options)
    : PolledClient(peer_type, options, std::make_unique<detail::SocketPlatform>(options)) {}

PolledClient::PolledClient(std::uint32_t peer_type, const ClientOptions& options,
                           std::unique_ptr<detail::Platform> platform)
    : state_(std::make_unique<detail::Polled>(peer_type, options, std::move(platform))) {}

PolledClient::PolledClient(PolledClient&& other) noexcept = default;

PolledClient& PolledClient::operator=(PolledClient&& other) noexcept {
  PolledClient taken(std::move(other));
  state_.swap(taken.state_);
  return *this;
}

PolledClient::~PolledClient() {
  if (state_ == nullptr) return;
  // Never freed in a forked child, since its destructors would act on the parent's sockets.
  if (state_->orphaned()) {
    state_.release()->platform->close_inherited();
    return;
  }
  state_->enter().consume(std::exchange(state_->messages_given, 0));
  shutdown();
  state_->core.take_no_more();
  state_->core.drop_backlog();
  LogSummary lines;
  for (std::array<Event, 16> events; !ended();) {
    for (const Event& event : std::span(events).first(poll(events, -1))) {
      if (event.kind == Event::LOG) log_line(event.level, event.text);
      if (event.kind != Event::DROPPED) continue;
      lines.note(static_cast<unsigned>(event.reason), LogLevel::kWarning,
                 [&] { return detail::describe_drop(event.message.id, event.message.type, event.reason); });
    }
  }
}

std::uint64_t PolledClient::instance_id() const { return state_->core.context().instance_id; }

ConnectionWrapper PolledClient::connect(const std::string& host, std::uint16_t port) {
  ConnectionWrapper attempt = state_->enter_open().connect({host, port});
  state_->core.settle();
  return attempt;
}

bool PolledClient::disconnect(const std::string& host, std::uint16_t port) {
  return state_->enter_open().disconnect({host, port});
}

std::size_t PolledClient::connections_count() const { return state_->core.brokers().live_count(); }

std::string PolledClient::connection_error(const std::string& host, std::uint16_t port) const {
  return state_->core.connection_error({host, port});
}

bool PolledClient::snapshot_complete() const { return state_->core.snapshots().complete(); }

std::uint64_t PolledClient::superseded() const { return state_->core.conflater().superseded(); }

std::size_t PolledClient::poll(Event* events, std::size_t capacity, float timeout) {
  detail::Polled& state = *state_;
  core::Core& core = state.enter();
  const core::Time deadline = core::after(core.read_clock(), core::duration_of(timeout));
  for (;;) {
    state.notices_given.clear();
    core.consume(std::exchange(state.messages_given, 0));
    if (!state.gives_messages() || core.now() - state.turned_at >= detail::kFreshTurn) {
      state.turn(deadline);
    } else if (core.has_output()) {
      core.write();
    }
    const std::size_t count = state.fill(events, capacity);
    if (count != 0 || capacity == 0) return count;
    if (state.messages_given == 0 && (core.now() >= deadline || core.ended())) return 0;
  }
}

int PolledClient::descriptor() const {
  if (state_->orphaned()) throw UsedAfterFork();
  return state_->platform->descriptor();
}

PolledClient::TimePoint PolledClient::next_deadline() const {
  const core::Core& core = state_->core;
  return state_->has_events() || core.needs_write() ? core.now() : core.due();
}

char* PolledClient::claim(const MessageView& message, std::size_t payload_bytes, const SendOptions& options) {
  detail::Polled& state = *state_;
  core::Core& core = state.enter_open();
  state.claimed_sending = state.sending_for(message, options);
  core::Draft draft(message, payload_bytes);
  core.complete(draft);
  if (!state.has_room_for(draft.size())) return nullptr;
  state.claimed_lane = options.lane;
  state.claimed_sending.lane = core::lane_of(state.claimed_lane);
  char* const payload = draft.write_around_payload(core.claim(draft, state.claimed_sending));
  state.claimed = draft;
  return payload;
}

std::uint64_t PolledClient::commit() {
  detail::Polled& state = *state_;
  if (!state.claimed) throw std::logic_error("commit() must be the next call after a claim() that gave room");
  const std::uint64_t id = state.claimed->fields().id;
  state.core.commit(*state.claimed, state.claimed_sending);
  state.claimed.reset();
  return id;
}

[[gnu::noinline]] std::uint64_t PolledClient::send(const MessageView& message, const SendOptions& options) {
  core::Core& core = state_->enter_open();
  core::Sending sending = state_->sending_for(message, options);
  core::Draft draft(message);
  core.complete(draft);
  if (!state_->has_room_for(draft.size())) return 0;
  core.send(draft, sending);
  return draft.fields().id;
}

[[gnu::flatten]] std::uint64_t PolledClient::send_bytes(std::uint32_t type, std::string_view payload,
                                                        const std::string_view* key) {
  if (const std::uint64_t id = state_->enter().send_bare({type, payload, key, core::kDefaultTimeout, 0})) return id;
  return send(view_of(type, payload, key != nullptr ? std::optional(*key) : std::nullopt));
}

void PolledClient::reply(const MessageView& request, std::string_view payload, std::uint32_t type) {
  core::Core& core = state_->enter();
  if (core.closed()) throw NotConnected("the client was shut down");
  core::Sending sending = state_->sending_for(request, {});
  core::Draft draft(core::answer_to(request, payload, type));
  core.complete(draft);
  core.send(draft, sending);
}

void PolledClient::query(const MessageView& request, const SendOptions& options) {
  core::Core& core = state_->enter_open();
  if (options.all) throw std::invalid_argument("a query goes through one broker, and not through all");
  const core::Sending sending = state_->sending_for(request, options);
  core.query(core::Draft(request),
             {sending.timeout, sending.lane, sending.preferred, sending.token, options.at_most_once});
}

void PolledClient::write() { state_->enter().write(); }

void PolledClient::flush(std::uint64_t token, float timeout) {
  state_->enter().flush(token, core::duration_of(timeout));
}

void PolledClient::set_delivery(std::uint32_t type, const std::optional<Delivery>& delivery,
                                const std::optional<std::string>& key) {
  state_->enter().set_delivery(type, key, delivery);
}

RetainedView PolledClient::retain(const MessageView& message) {
  const core::InputBlockPtr* found = nullptr;
  const auto consider = [&](const core::InputBlockPtr& block) {
    if (block != nullptr && &block->connection == message.connection) found = &block;
  };
  if (state_->messages_given != 0) std::ranges::for_each(state_->core.backlog().front_blocks(), consider);
  if (found == nullptr) std::ranges::for_each(state_->notices_given, consider, &core::Notice::block);
  if (found == nullptr) throw std::invalid_argument("only a message of the last poll can be retained");

  core::InputBlock& block = **found;
  if (block.retained_bytes == nullptr) block.retained_bytes = state_->retained_bytes;
  if (block.retained_views++ == 0) *block.retained_bytes += block.capacity;
  RetainedView retained;
  retained.view_ = message;
  retained.block_ = *found;
  return retained;
}

std::size_t PolledClient::retained_bytes() const { return *state_->retained_bytes; }

void PolledClient::confirm(const MessageView& message, Confirmed outcome) {
  state_->enter().confirm(message.sender, message.confirmation, outcome);
}

void PolledClient::set_paused(bool paused) {
  if (!state_->enter().stopping()) state_->core.flow().set_paused(state_->paused = paused);
}

void PolledClient::set_answers_searches(bool answers) { state_->answers_searches = answers; }
void PolledClient::refuse_arrivals() { state_->enter().inbox().refuse_arrivals(); }

void PolledClient::set_routing(const Routing& routing, std::uint64_t token) {
  state_->enter_open().subscribe(routing, token);
}

void PolledClient::set_key_filters(const KeyFilters& filters, std::uint64_t token) {
  core::check_key_filters(filters);
  state_->enter_open().subscribe(filters, token);
}

void PolledClient::shutdown(float timeout) {
  if (state_->orphaned()) return state_->platform->close_inherited();
  core::Core& core = state_->enter();
  core.begin_shutdown(core::duration_of(timeout));
  core.withdraw();
  core.flow().set_paused(false);
}

bool PolledClient::ended() const { return state_->core.ended() && !state_->has_events(); }

}  // namespace multiplexer
