#include "test/sim/run.h"

#include <fmt/core.h>

#include "proto/frame.h"
#include "proto/reserved.h"
#include "test/sim/dice.h"
#include "test/sim/fresh_model.h"
#include "test/sim/model.h"
#include "test/sim/witness.h"

namespace mx::sim {
namespace {

using namespace std::chrono_literals;
using dataplane::ShardCounters;

constexpr dataplane::Duration kDrainTime = 300ms;
constexpr dataplane::Duration kLongestStop = 600ms;
constexpr std::size_t kMostOpenPeers = 10;

// With the keys that each takes, worked out by hand.
constexpr std::pair<const char*, KeySet> kPatterns[] = {
    {"", 0b000001},       {"a", 0b000010},      {"a\\.1", 0b000100},   {"b\\.22", 0b100000},
    {"a\\..*", 0b001100}, {".*\\.1", 0b010100}, {"a|b\\.1", 0b010010}, {"b\\.2*", 0b100000},
};

class Run {
 public:
  explicit Run(std::uint64_t seed) : dice_(seed), broker_{write_rules(), choose_settings(), choose_policy()} {
    broker_.weather.reads_after_pause = dice_.below(3);
    if (dice_.one_in(2)) broker_.weather.read_size = std::bind_front(&Run::cut_read, this);
    if (!dice_.one_in(4)) broker_.weather.meanwhile = std::bind_front(&Run::preempt, this);
    broker_.weather.reads_in_place = [this] { return !dice_.one_in(4); };
    if (dice_.one_in(6)) broker_.clock.each_reading = dataplane::KeyLookup::kTimeAtOnce;  // keys then wait
    // Each run leaves some faults out, since one that is always there hides what only shows without it.
    offer(150, &Run::step);
    offer(30, &Run::send_burst);
    offer(3, &Run::connect);
    offer(1, &Run::rest);
    const std::pair<unsigned, Action> faults[] = {
        {8, &Run::change_setting}, {12, &Run::change_room},    {6, &Run::pass_time}, {4, &Run::starve_an_actor},
        {2, &Run::reconnect},      {2, &Run::leave},           {1, &Run::send_junk}, {2, &Run::reload},
        {2, &Run::chatter},        {6, &Run::pause_or_resume},
    };
    for (const auto& [weight, action] : faults) offer(dice_.one_in(3) ? 0 : weight, action);
  }

  void play() {
    for (std::size_t peers = 2 + dice_.below(6); peers > 0; --peers) connect();
    if (!dice_.one_in(4)) rest();
    act(100 + dice_.below(900));
    if (!dice_.one_in(3)) calm_down();
    stop();
    witness_.settle_acceptance();
    check_against_model(history_, broker_);
    checked_snapshots_ = check_retained_values(history_);
    check_rates(history_);
    for (const dataplane::PerShard& shard : broker_.shared.shards) {
      rig::require(shard.counters.backlogged_connections.get() == 0, "input is still held after the stop");
    }
    broker_.take_down();
    rig::require(broker_.buffer_bytes() == 0, "a buffer was not returned by the end");
  }

  void add_to(Tally& tally) {
    std::uint64_t& deliveries = tally["deliveries"];
    for (const auto& [id, sent] : history_.sent) deliveries += sent.deliveries.size();
    tally["values from snapshots"] += checked_snapshots_;
    tally["throttled"] += broker_.total(&ShardCounters::throttled_ns) > 0 ? 1 : 0;
    tally["messages"] += history_.sent.size();
    tally["waits"] += broker_.total(&ShardCounters::wait_for_room_ns) > 0 ? 1 : 0;
    for (std::size_t index = 0; index < dataplane::kDropReasonNames.size(); ++index) {
      tally[std::string(dataplane::kDropReasonNames[index])] += broker_.drops(static_cast<rig::DropReason>(index));
    }
    for (std::size_t index = 0; index < dataplane::kCloseReasonNames.size(); ++index) {
      tally[std::string(dataplane::kCloseReasonNames[index])] += broker_.closes(static_cast<rig::CloseReason>(index));
    }
  }

 private:
  using Action = void (Run::*)();

  void offer(unsigned weight, Action action) { actions_.insert(actions_.end(), weight, action); }

  void act(std::size_t times) {
    for (; times > 0; --times) (this->*actions_[dice_.below(actions_.size())])();
  }

  // The broker.

  dataplane::Settings choose_settings() {
    dataplane::Settings settings{.shards = 1 + static_cast<unsigned>(dice_.below(8))};
    if (dice_.one_in(8)) settings.silence_timeout = 500ms;
    history_.memory_is_short = dice_.one_in(4);
    if (history_.memory_is_short) settings.max_memory_bytes = sends_large_ ? 1'000'000 : 20'000;
    return settings;
  }

  control::Policy choose_policy() {
    return {.rules_check_interval = dice_.one_of({0ms, 100ms}),
            .drain_time = kDrainTime,
            .extended_drain_time = kLongestStop,
            .allows_taps = true};
  }

  std::string write_rules(Step now = 0) {
    std::string text = fmt::format("# version {}\n", history_.rules.size());
    for (const std::uint32_t type : {kDroppingPeer, kWaitingPeer, kPassivePeer, kDefaultPeer}) {
      text += fmt::format("peer {{ type: {0} name: 'P{0}' max_wait_seconds: {1} ", type,
                          history_.waits_without_end ? 1e6 : 0.3);
      if (type != kDefaultPeer) text += fmt::format("queue_size: {} ", dice_.one_of({1, 3, 20}));
      if (type != kDefaultPeer && dice_.one_in(3)) text += "queue_bytes: 2000 ";
      if (type == kPassivePeer) text += "is_passive: true ";
      if (type == kRatedPeer && history_.has_rates)
        text +=
            fmt::format("max_messages_per_second: {} max_bytes_per_second: {} ", kMessagesPerSecond, kBytesPerSecond);
      if (type == kWaitingPeer) text += "when_full: WAIT ";
      text += "}\n";
    }
    RulesVersion& version = history_.rules.emplace_back(RulesVersion{{now}});
    for (std::size_t way = 0; way < kWays.size(); ++way) {
      std::string rule;
      const Sent example{.way = way, .key = 0};
      if (kWays[way] != Way::kDirect && !dice_.one_in(12)) {
        const bool to_all_types = kWays[way] == Way::kAll && dice_.one_in(3);
        version.target[way] = to_all_types ? proto::peer_type::kAllTypes : choose_peer_type();
        const std::string whom = kWays[way] == Way::kOwner ? fmt::format("OWNER partitions: {}", kPartitions)
                                                           : (kWays[way] == Way::kAll ? "ALL" : "ANY");
        rule = fmt::format("to {{ peer_type: {} whom: {} latest: {} }}", version.target[way], whom,
                           history_.may_be_replaced(example));
        if (history_.is_retained(example)) rule += " retain: true";
      }
      if (history_.may_expire(example)) rule += fmt::format(" max_age_seconds: {}", dataplane::to_seconds(kMaxAge));
      text += fmt::format("type {{ type: {0} name: 'T{0}' {1} }}\n", kFirstType + way, rule);
    }
    version.fingerprint = proto::rules_fingerprint(text);
    return text;
  }

  bool step_somebody() {
    const unsigned first = dice_.below(broker_.actors());
    for (unsigned offset = 0; offset < broker_.actors(); ++offset) {
      const unsigned actor = (first + offset) % broker_.actors();
      if (!broker_.can_step(actor)) continue;
      broker_.step(actor);
      return true;
    }
    return false;
  }

  void step() {
    may_preempt_ = true;
    if (step_somebody()) witness_.look();
    may_preempt_ = false;
  }

  // A shard stands still in the middle of its turn, with tables that are growing old, while the world goes on. Only
  // here does a missing fence show.
  void preempt() {
    if (!may_preempt_ || !dice_.one_in(8)) return;
    may_preempt_ = false;
    witness_.look();
    if (history_.stopped_at != kNever && dice_.one_in(3)) broker_.controller.stop();
    (this->*dice_.one_of({&Run::connect, &Run::change_setting, &Run::send_burst}))();
    for (std::size_t steps = dice_.below(40); steps > 0 && step_somebody(); --steps) witness_.look();
    if (dice_.one_in(2)) send_burst();
  }

  void rest() {
    if (starved_) broker_.thaw(*std::exchange(starved_, std::nullopt));
    for (int steps = 0; step_somebody(); ++steps) {
      witness_.look();
      rig::require(steps < 1'000'000, "the broker does not come to rest");
    }
    witness_.note_rest();
  }

  void starve_an_actor() {
    if (starved_) return broker_.thaw(*std::exchange(starved_, std::nullopt));
    broker_.freeze(starved_.emplace(dice_.below(broker_.control_thread() + 2)));
  }

  void pass_time() { broker_.clock.time += dice_.one_of({1ms, 1ms, 20ms, 20ms, 260ms, 3100ms}); }

  void reload() {
    broker_.rules_file = write_rules(witness_.now());
    Peer* const peer = choose_open_peer();
    if (peer == nullptr || dice_.one_in(4)) return broker_.controller.reload_rules([](const auto&) {});
    witness_.asked(*peer, peer->client.send(proto::message_type::kRulesControl, "\x08\x01"), true);
  }

  // The network.

  std::size_t cut_read(std::size_t available_bytes) {
    if (dice_.one_in(8)) return 0;
    return dice_.one_in(2) ? available_bytes
                           : std::min(available_bytes, 1 + dice_.below(dice_.one_of({8, 200, 20'000})));
  }

  void change_room() {
    rig::Socket& socket = history_.peers[dice_.below(history_.peers.size())].client.socket;
    socket.room_bytes =
        dice_.one_of<std::size_t>({0, dice_.below(30), dice_.below(500), dice_.below(50'000), SIZE_MAX});
    socket.tells_writable = !dice_.one_in(4);
  }

  // The peers.

  std::uint32_t choose_peer_type() { return kDroppingPeer + dice_.below(kPeerTypes); }

  std::vector<Peer*> open_peers() {
    std::vector<Peer*> open;
    for (Peer& peer : history_.peers) {
      const rig::Socket& socket = peer.client.socket;
      if (!socket.closed && !socket.input_ended && !socket.reset) open.push_back(&peer);
    }
    return open;
  }

  Peer* choose_open_peer() {
    const std::vector<Peer*> open = open_peers();
    return open.empty() ? nullptr : open[dice_.below(open.size())];
  }

  // Fills in a WelcomeMessage or a PeerControl.
  template <typename Subscription>
  Setting choose_setting(Subscription& subscription) {
    Setting setting{{witness_.now()}, {!dice_.one_in(4), !dice_.one_in(4), dice_.one_in(3)}};
    subscription.mutable_routing()->set_any(setting.paths.any);
    subscription.mutable_routing()->set_all(setting.paths.all);
    subscription.mutable_routing()->set_last_resort(setting.paths.last_resort);
    setting.keys.fill(kEveryKey);
    for (std::size_t way = 0; way < kWays.size(); ++way) {
      if (!dice_.one_in(5)) continue;
      multiplexer::KeyFilter& filter = *subscription.add_key_filter();
      filter.set_type(kFirstType + way);
      setting.keys[way] = 0;
      for (std::size_t patterns = dice_.below(3); patterns > 0; --patterns) {
        // The first four are literals. Compiling the others is the dearest part of a run.
        const auto& [pattern, keys] = kPatterns[dice_.below(dice_.one_in(3) ? std::size(kPatterns) : 4)];
        filter.add_pattern(pattern);
        setting.keys[way] |= keys;
      }
    }
    return setting;
  }

  void connect() { connect_as(0); }
  void reconnect() { connect_as(choose_id()); }
  std::uint64_t choose_id() { return history_.peers[dice_.below(history_.peers.size())].client.id; }

  void connect_as(std::uint64_t id) {
    if (open_peers().size() >= kMostOpenPeers) return;
    const unsigned shard = dice_.below(broker_.shared.settings.shards);
    rig::Client& client =
        broker_.connect({.shard = shard,
                         .id = id,
                         .from = dice_.one_in(4) ? "10.0.0.2" : "10.0.0.1",
                         .dialect = dice_.one_in(4) ? proto::Dialect::kLegacy : proto::Dialect::kCurrent});
    if (dice_.one_in(4)) client.socket.begins_on_bytes = dice_.one_of({10, 300, 16'000});
    multiplexer::WelcomeMessage welcome;
    welcome.set_wants_freshness(dice_.one_in(2));
    welcome.set_type(choose_peer_type());
    welcome.set_id(client.id);
    welcome.set_understands_leaving(dice_.one_in(4));
    welcome.set_wants_loss_notices(dice_.one_in(2));
    const Setting setting = choose_setting(welcome);
    client.send(proto::message_type::kWelcome, welcome.SerializeAsString());
    history_.peers.push_back({client,
                              shard,
                              welcome.type(),
                              welcome.wants_loss_notices(),
                              welcome.wants_freshness(),
                              {setting},
                              witness_.now()});
    witness_.connected(history_.peers.back());
  }

  void leave() {
    Peer* const peer = choose_open_peer();
    if (peer == nullptr) return;
    if (dice_.one_in(3)) peer->client.socket.input += proto::make_frame("never finished").substr(0, dice_.below(20));
    (dice_.one_in(2) ? peer->client.socket.reset : peer->client.socket.input_ended) = true;
  }

  void send_junk() {
    Peer* const peer = choose_open_peer();
    if (peer == nullptr) return;
    witness_.breaks_the_protocol(*peer);
    peer->client.socket.input +=
        dice_.one_of({std::string(8, '\0'), std::string(8, '\xFF'), std::string("\1\0\0\0sum?x", 9),
                      proto::make_frame("\xFF", peer->client.dialect)});
  }

  void change_setting() {
    Peer* const peer = choose_open_peer();
    if (peer == nullptr) return;
    multiplexer::PeerControl control;
    std::optional<Setting> setting = choose_setting(control);
    if (dice_.one_in(10)) {
      control.add_key_filter()->set_type(proto::message_type::kPing);  // which is refused
      setting.reset();
    }
    witness_.asked(*peer, peer->client.send(proto::message_type::kPeerControl, control.SerializeAsString()), true,
                   setting);
  }

  void chatter() {
    Peer* const peer = choose_open_peer();
    if (peer == nullptr) return;
    peer->client.send(proto::message_type::kHeartbeat);
    if (dice_.one_in(2)) return witness_.asked(*peer, peer->client.send(proto::message_type::kLeavingDone), false);
    const char* const tap_or_untap = dice_.one_of({"\x08\x04", "\x08\x05", "\x08\x05"});
    witness_.asked(*peer, peer->client.send(proto::message_type::kRecordingControl, tap_or_untap), true);
  }

  void pause_or_resume() {
    if (Peer* const peer = choose_open_peer()) say_paused(*peer, dice_.one_in(2));
  }

  void say_paused(Peer& peer, bool paused) {
    has_paused_ |= paused;
    peer.client.send(proto::message_type::kFlowControl, paused ? "\x08\x01" : "");
    witness_.asked_to_pause(peer, paused);
  }

  // Neighbours that are alike take the broker's short cuts, and those that differ in one field must not.
  void send_burst() {
    Peer* const peer = choose_open_peer();
    if (peer == nullptr) return;
    Sent sent{.from = peer};
    const auto vary = [&](std::size_t one_in) {
      if (dice_.one_in(one_in)) sent.way = dice_.below(kWays.size());
      if (sent.key && dice_.one_in(3)) sent.key = dice_.below(kKeys.size());
      if (dice_.one_in(one_in)) sent.key = dice_.one_in(2) ? std::optional(dice_.below(kKeys.size())) : std::nullopt;
      if (dice_.one_in(one_in) || sent.to == 0) sent.to = choose_id();
    };
    vary(1);
    const std::size_t most_bytes = dice_.one_in(15) ? 9000 : 60;
    for (std::size_t count = 1 + dice_.below(dice_.one_of({2, 6, 24})); count > 0; --count, vary(8)) {
      send(*peer, sent, dice_.below(sends_large_ && dice_.one_in(30) ? 400'000 : most_bytes));
    }
  }

  void send(Peer& peer, Sent sent, std::size_t payload_bytes) {
    rig::Message message = rig::make_message(kFirstType + sent.way, std::string(payload_bytes, 'a' + dice_.below(26)));
    sent.is_empty = payload_bytes == 0;
    if (sent.key) message.set_key(kKeys[*sent.key]);
    if (kWays[sent.way] == Way::kDirect) {
      message.set_to(sent.to);
      message.set_report_delivery_error(sent.asks_for_report = dice_.one_in(2));
      sent.is_reply = dice_.one_in(2);
      if (sent.is_reply) message.set_references(1);
    } else if (dice_.one_in(12)) {
      // One record under the batch's own id, so that it is one message whether it is split or not.
      message.set_id(peer.client.next_message_id());
      message.set_sender(peer.client.id);
      multiplexer::MessageBatch batch;
      batch.add_message(sent.record = message.SerializeAsString());
      message.clear_message();
      message.set_batch(batch.SerializeAsString());
    }
    sent.begins_at_byte = peer.client.socket.input.size();
    const std::uint64_t id = peer.client.send(std::move(message));
    witness_.sent(peer, id, std::move(sent));
  }

  // The end.

  // With the faults lifted the broker must catch up, and no timer may be needed for that but those of shedding, of
  // rates and of a pause whose end cannot be heard.
  void calm_down() {
    for (Peer& peer : history_.peers) {
      peer.client.read_on();
      peer.client.socket.tells_writable = true;
    }
    for (Peer* const peer : open_peers()) say_paused(*peer, false);
    rest();
    const auto is_held_for_memory = [&] { return history_.memory_is_short && broker_.buffer_bytes() != 0; };
    // The witness does not follow a heartbeat or a FLOW_CONTROL, which waits for its sender's rate like any frame.
    const auto is_held_for_a_rate = [&] {
      return history_.has_rates && broker_.total(&ShardCounters::backlogged_connections) != 0;
    };
    for (int tries = 0; !witness_.all_is_served() || is_held_for_memory() || is_held_for_a_rate(); ++tries) {
      rig::require((history_.memory_is_short || has_paused_ || history_.has_rates) && tries < 2000,
                   "the broker makes no progress");
      broker_.clock.time += tries < 100 ? 1ms : 50ms;
      rest();
    }
    history_.all_was_served = true;
    rig::require(broker_.buffer_bytes() == 0, "a buffer was not returned although nothing is queued");

    // Shards publish their memory at each tick. A tick that closes a silent peer finds the mail about that in flight.
    for (std::size_t ticks = 0; !budget_holds_only_filters(); ++ticks) {
      rig::require(ticks <= 2 * kMostOpenPeers, "the memory budget has drifted");
      broker_.clock.time += dataplane::TimingWheel::kTick;
      rest();
    }
  }

  bool budget_holds_only_filters() {
    std::int64_t filter_bytes = 0;
    for (const control::Member* const member : broker_.controller.context().registry.peers()) {
      filter_bytes += static_cast<std::int64_t>(member->memory_bytes());
    }
    return broker_.shared.memory.used_bytes() == filter_bytes + broker_.shared.retained.memory_bytes();
  }

  void stop() {
    history_.stopped_at = witness_.now();
    broker_.controller.stop();
    if (dice_.one_in(2)) act(dice_.below(200));
    const dataplane::Instant deadline = broker_.clock.time + kLongestStop;
    if (dice_.one_in(6)) broker_.controller.stop();
    for (int late = 0; rest(), !broker_.has_quit(); broker_.clock.time += 60ms) {
      rig::require(broker_.clock.time < deadline || ++late < 3, "the stop overran its time");
      for (Peer* const peer : open_peers()) peer->client.socket.input_ended = peer->client.socket.output_ended;
    }
  }

  Dice dice_;
  const bool sends_large_ = dice_.one_in(12);
  History history_{.waits_without_end = dice_.one_in(2),
                   .has_latest = dice_.one_in(3),
                   .has_retain = dice_.one_in(3),
                   .has_max_age = dice_.one_in(3),
                   .has_rates = dice_.one_in(5)};
  rig::Rig broker_;
  Witness witness_{broker_, history_};
  std::vector<Action> actions_;
  std::optional<unsigned> starved_;
  bool may_preempt_ = false;
  bool has_paused_ = false;
  std::uint64_t checked_snapshots_ = 0;
};

}  // namespace

void run_seed(std::uint64_t seed, Tally& tally) {
  Run run(seed);
  run.play();
  run.add_to(tally);
}

}  // namespace mx::sim
