#include "test/rig/rig.h"

#include "dataplane/transport/shared_memory/shared_memory_transport.h"
#include "proto/reserved.h"

namespace mx::rig {
namespace {

dataplane::Settings with_broker_id(dataplane::Settings settings) {
  if (settings.broker_id == dataplane::Settings().broker_id) settings.broker_id = kBrokerId;
  return settings;
}

}  // namespace

Rig::Rig(std::string rules, dataplane::Settings settings, const control::Policy& policy, Duration clock_ahead,
         bool offers_rings)
    : rules_file(std::move(rules)),
      clock(clock_ahead),
      shared(with_broker_id(settings), clock),
      controller(
          shared, scheduler, policy, control::load_rules(rules_file, policy.rules_path),
          [this](const std::string&) { return rules_file; }, [] {}) {
  shared.control_doorbell.connect([this] { control_sleeps_ = false; });
  for (unsigned shard = 0; shard < settings.shards; ++shard) {
    auto fake = std::make_unique<FakeTransport>(weather, shared.shards[shard].counters);
    transports_.push_back(fake.get());
    std::unique_ptr<dataplane::Transport>& whole = whole_transports_.emplace_back(std::move(fake));
    if (offers_rings)
      whole = dataplane::with_shared_memory(std::move(whole), local_listeners_.emplace_back(*transports_.back()).name(),
                                            rings);
    shards_.emplace_back(shared, shard, *whole, controller.context().rules->table).start();
  }
}

bool Rig::pump_bells() { return std::ranges::count_if(local_listeners_, &LocalListener::pump) != 0; }

bool Rig::can_step(unsigned actor) const {
  if (states_[actor].frozen || states_[actor].stepping) return false;
  if (actor > control_thread()) return scheduler.has_work(actor - control_thread() - 1);
  if (actor == control_thread()) return !control_sleeps_ || scheduler.has_due_task();
  const FakeTransport& transport = *transports_[actor];
  return !shards_[actor].has_quit() &&
         (!transport.waits_until || transport.woken || clock.time >= *transport.waits_until || transport.has_events());
}

void Rig::step(unsigned actor) {
  states_[actor].stepping = true;
  ++steps_under_way_;
  if (actor < control_thread()) {
    step_shard(actor);
  } else if (actor == control_thread()) {
    step_control();
  } else {
    scheduler.run_work(actor - control_thread() - 1);
  }
  states_[actor].stepping = false;
  if (--steps_under_way_ == 0) check_sleepers();
}

// Going to sleep is a step of its own, so that mail can arrive between the last turn and it.
void Rig::step_shard(unsigned shard) {
  FakeTransport& transport = *transports_[shard];
  dataplane::Doorbell& doorbell = shared.shards[shard].doorbell;
  if (std::exchange(states_[shard].idle, false)) {
    shards_[shard].sleep();
    return doorbell.say_sleeping(transport.waits_until.has_value());
  }
  if (std::exchange(transport.waits_until, std::nullopt)) transport.woken = false;
  doorbell.say_sleeping(false);
  states_[shard].idle = !shards_[shard].turn();
}

void Rig::step_control() {
  shared.control_doorbell.say_sleeping(control_sleeps_ = false);
  if (scheduler.has_due_task()) return scheduler.run_due_task();
  if (!controller.take_notices()) shared.control_doorbell.say_sleeping(control_sleeps_ = true);
}

void Rig::check_sleepers() const {
  require(!control_sleeps_ || shared.notices.empty(), "the control thread sleeps while notices wait");
  for (unsigned shard = 0; shard < control_thread(); ++shard) {
    if (!transports_[shard]->waits_until || transports_[shard]->woken) continue;
    const dataplane::PerShard& sleeper = shared.shards[shard];
    require(sleeper.commands.empty(), "a shard sleeps while commands wait");
    for (const auto& mailbox : sleeper.mailboxes) require(mailbox.empty(), "a shard sleeps while mail waits");
  }
}

void Rig::settle() {
  constexpr int kMostRounds = 200'000;
  for (int round = 0;; ++round) {
    require(round < kMostRounds, "the broker does not come to rest");
    bool stepped = false;
    for (unsigned actor = 0; actor < actors(); ++actor) {
      if (!can_step(actor)) continue;
      step(actor);
      stepped = true;
    }
    if (!stepped) return;
  }
}

void Rig::advance(Duration time) {
  const Instant end = clock.time + time;
  for (settle(); clock.time < end; settle()) {
    Instant next = end;
    const auto consider = [&](Instant due) { next = due > clock.time ? std::min(next, due) : next; };
    consider(scheduler.next_due());
    for (const FakeTransport* transport : transports_) consider(transport->waits_until.value_or(end));
    clock.time = next;
  }
}

Client& Rig::connect(const Joining& joining) {
  const std::uint64_t id = joining.id != 0 ? joining.id : 1000 + clients_.size();
  Client& client = clients_.emplace_back(id, joining.dialect, last_message_id_);
  client.socket.remote = {proto::IpAddress::parse(joining.from).value(), 40'000};
  transports_.at(joining.shard)->connect(client.socket);
  return client;
}

Client& Rig::knock(std::uint32_t peer_type, const Joining& joining) {
  Client& client = connect(joining);
  auto welcome = from_text<multiplexer::WelcomeMessage>(joining.welcome);
  welcome.set_type(peer_type);
  welcome.set_id(client.id);
  client.send(proto::message_type::kWelcome, welcome.SerializeAsString());
  return client;
}

Client& Rig::join(std::uint32_t peer_type, const Joining& joining) {
  Client& client = knock(peer_type, joining);
  settle();
  require(client.take(proto::message_type::kWelcome).size() == 1, "a peer was not welcomed");
  return client;
}

void Rig::reload(std::string rules) {
  rules_file = std::move(rules);
  controller.reload_rules([](const multiplexer::RulesStatus& status) { require(!status.has_error(), "bad rules"); });
  settle();
}

bool Rig::has_quit() const {
  return std::all_of(shards_.begin(), shards_.end(), [](const dataplane::Shard& shard) { return shard.has_quit(); });
}

std::uint64_t Rig::total(dataplane::Counter dataplane::ShardCounters::*counter) {
  return controller.context().shards.total(counter);
}

std::uint64_t Rig::drops(DropReason reason, std::optional<std::uint32_t> type) const {
  std::uint64_t sum = 0;
  for (const dataplane::PerShard& shard : shared.shards) {
    for (const auto* entry = shard.counters.drops.newest(); entry != nullptr; entry = entry->older) {
      if (entry->kind.reason == reason && (!type || entry->last_type_number.get() == type)) sum += entry->count.get();
    }
  }
  return sum;
}

std::uint64_t Rig::all_drops() const {
  std::uint64_t sum = 0;
  for (std::size_t reason = 0; reason < dataplane::kDropReasonNames.size(); ++reason) {
    sum += drops(static_cast<DropReason>(reason));
  }
  return sum;
}

std::uint64_t Rig::closes(CloseReason reason) const {
  std::uint64_t sum = 0;
  for (const dataplane::PerShard& shard : shared.shards)
    sum += shard.counters.closes[static_cast<std::size_t>(reason)].get();
  return sum;
}

std::int64_t Rig::buffer_bytes() const {
  std::int64_t sum = 0;
  for (const dataplane::PerShard& shard : shared.shards) sum += shard.pool.balance_bytes();
  return sum;
}

}  // namespace mx::rig
