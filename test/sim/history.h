// What the peers of one simulated run did and saw. Nothing here comes from inside the broker but its counters.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "test/rig/rig.h"

namespace mx::sim {

// Events are stamped with the number of the step in which they happened. Within a step their order is unknown.
using Step = std::uint32_t;
inline constexpr Step kNever = UINT32_MAX;

inline constexpr std::uint32_t kDroppingPeer = 100;
inline constexpr std::uint32_t kWaitingPeer = 101;
inline constexpr std::uint32_t kPassivePeer = 102;
inline constexpr std::uint32_t kDefaultPeer = 103;  // its entry has no queue settings
inline constexpr std::uint32_t kPeerTypes = 4;

// Message type kFirstType + n always goes the way kWays[n]; a reload changes to whom.
enum class Way : std::uint8_t { kAny, kOwner, kAll, kDirect };
inline constexpr std::uint32_t kFirstType = 200;
inline constexpr std::array kWays = {Way::kAny, Way::kAny, Way::kOwner, Way::kAll, Way::kAll, Way::kDirect};
// In some runs these have `latest`, `retain` and `max_age_seconds`, and kRatedPeer has rates.
inline constexpr std::array<std::size_t, 2> kLatestWays = {2, 3};
inline constexpr std::size_t kRetainedWay = 4;
inline constexpr std::array<std::size_t, 3> kPerishableWays = {1, 3, 5};
inline constexpr dataplane::Duration kMaxAge = std::chrono::milliseconds(100);
inline constexpr std::uint32_t kRatedPeer = kDefaultPeer;
inline constexpr double kMessagesPerSecond = 100;
inline constexpr double kBytesPerSecond = 500'000;
inline constexpr std::uint32_t kPartitions = 7;

inline constexpr std::array kKeys = {"", "a", "a.1", "a.2", "b.1", "b.22"};
using KeySet = std::uint8_t;  // a bit for each of kKeys
inline constexpr KeySet kEveryKey = 0x3F;

// It may be in force from when it is asked for until a later one is confirmed.
struct Period {
  Step asked_at = 0;
  Step replaced_at = kNever;

  bool overlaps(Step from, Step until) const { return asked_at <= until && replaced_at >= from; }
};

struct RulesVersion : Period {
  std::array<std::uint32_t, kWays.size()> target{};  // a peer type, ALL_TYPES, or 0 for no rule
  std::string fingerprint;
};

struct Setting : Period {
  dataplane::Paths paths;
  std::array<KeySet, kWays.size()> keys{};
};

struct Peer {
  rig::Client& client;
  unsigned shard;
  std::uint32_t type;
  bool wants_loss_notices;
  bool wants_freshness;
  std::vector<Setting> settings;

  Step connected_at;
  Step welcomed_at = kNever;
  Step ending_at = kNever;      // from here on, some shard may have taken it out
  Step forgotten_at = kNever;   // from here on, all have
  std::vector<Step> drains{0};  // when the broker was at rest and had written it all
  std::vector<Period> backups;  // from a short write or a pause until it was drained
  std::uint64_t told_losses = 0;
};

struct Delivery {
  const Peer* to;
  // The latest that the recipient had seen confirmed by then.
  std::size_t setting;
  std::size_t rules;
  Step at;
  bool began_earlier;  // some of it may have been written or worked on before that step
};

struct Sent {
  const Peer* from;
  std::size_t way;  // of kWays
  std::optional<std::size_t> key;
  std::uint64_t to = 0;
  bool is_reply = false;
  bool asks_for_report = true;
  bool is_empty = false;
  std::size_t begins_at_byte = 0;  // of its socket's input
  std::size_t ends_at_byte = 0;
  std::string record;  // of a batch

  bool accepted = false;
  Step handed_at = kNever;
  Step routed_by = kNever;
  std::vector<Delivery> deliveries;
  unsigned reports = 0;
};

struct History {
  bool waits_without_end = false;  // max_wait_seconds is longer than the run
  bool memory_is_short = false;    // nothing else fills a default queue in a run
  bool has_latest = false;
  bool has_retain = false;
  bool has_max_age = false;
  bool has_rates = false;
  bool all_was_served = false;  // before the stop
  Step stopped_at = kNever;
  std::deque<Peer> peers;
  std::vector<RulesVersion> rules;
  std::map<std::uint64_t, Sent> sent;         // by id
  std::vector<dataplane::Instant> times{{}};  // at the end of each step

  bool may_be_replaced(const Sent& one) const {
    return has_latest && one.key && std::ranges::count(kLatestWays, one.way) > 0;
  }
  bool is_retained(const Sent& one) const { return has_retain && one.way == kRetainedWay; }
  bool may_expire(const Sent& one) const { return has_max_age && std::ranges::count(kPerishableWays, one.way) > 0; }
  dataplane::Instant time_of(Step step) const { return times[std::min<std::size_t>(step, times.size() - 1)]; }
};

}  // namespace mx::sim
