// A whole broker on one thread: real shards and the real control logic, over a fake network, clock and scheduler.
#pragma once

#include "control/core/controller.h"
#include "dataplane/shard/shard.h"
#include "dataplane/transport/shared_memory/ring_allowance.h"
#include "test/rig/client.h"
#include "test/rig/fake_time.h"
#include "test/rig/local_listener.h"

namespace mx::rig {

using dataplane::CloseReason;
using dataplane::DropReason;

inline constexpr std::uint64_t kBrokerId = 999'999'999;

struct Joining {
  unsigned shard = 0;
  std::uint64_t id = 0;  // 0 for a fresh one
  std::string from = "127.0.0.1";
  std::string welcome;  // further fields of its WelcomeMessage, as text
  proto::Dialect dialect = proto::Dialect::kCurrent;
};

// The threads of mxd are its *actors*: the shards by their numbers, then the control thread, then the workers. One
// that has gone to sleep is stepped only when its doorbell rang, its transport has something or its time is up.
class Rig {
 public:
  Rig(std::string rules, dataplane::Settings settings = {}, const control::Policy& policy = {},
      Duration clock_ahead = {}, bool offers_rings = false);

  unsigned actors() const { return worker(control::Lane{}) + control::kLanes; }
  unsigned control_thread() const { return shared.settings.shards; }
  unsigned worker(control::Lane lane) const { return control_thread() + 1 + static_cast<unsigned>(lane); }

  bool can_step(unsigned actor) const;
  // Throws when that leaves somebody asleep with work waiting.
  void step(unsigned actor);
  // Steps until nobody can. The clock stands still.
  void settle();
  // Moves the clock on, and settles whenever a timer is due.
  void advance(Duration time);
  // As LocalListener::pump(), where it offers rings.
  bool pump_bells();
  // As if it got no processor time.
  void freeze(unsigned actor) { states_[actor].frozen = true; }
  void thaw(unsigned actor) { states_[actor].frozen = false; }

  // Opens a connection and sends nothing.
  Client& connect(const Joining& joining = {});
  // Also sends the welcome.
  Client& knock(std::uint32_t peer_type, const Joining& joining = {});
  // Also settles, and takes the broker's welcome, which must have come.
  Client& join(std::uint32_t peer_type, const Joining& joining = {});
  // As at SIGHUP, and settles.
  void reload(std::string rules);
  bool has_quit() const;
  // Destroys the shards, which frees the mail that came too late for them.
  void take_down() { shards_.clear(); }

  // Sums over the shards.
  std::uint64_t total(dataplane::Counter dataplane::ShardCounters::*counter);
  std::uint64_t drops(DropReason reason, std::optional<std::uint32_t> type = {}) const;
  std::uint64_t all_drops() const;
  std::uint64_t closes(CloseReason reason) const;
  std::int64_t buffer_bytes() const;

  std::string rules_file;
  Weather weather;
  FakeClock clock;
  dataplane::SharedState shared;
  FakeScheduler scheduler{clock};
  control::Controller controller;
  dataplane::RingAllowance rings{100, 1, shared.memory};

 private:
  struct ActorState {
    bool frozen = false;
    bool stepping = false;
    bool idle = false;  // its last turn found nothing, so its next step tries to sleep
  };

  void step_shard(unsigned shard);
  void step_control();
  void check_sleepers() const;

  std::deque<Client> clients_;
  std::deque<LocalListener> local_listeners_;
  std::vector<std::unique_ptr<dataplane::Transport>> whole_transports_;
  std::vector<FakeTransport*> transports_;  // at the bottom of those
  std::deque<dataplane::Shard> shards_;
  std::vector<ActorState> states_{actors()};
  bool control_sleeps_ = false;
  unsigned steps_under_way_ = 0;
  std::uint64_t last_message_id_ = 0;
};

}  // namespace mx::rig
