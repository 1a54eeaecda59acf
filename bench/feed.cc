// The events of the mixed workload and who takes each: the same for every system and every run. Any thread.
#include "bench/feed.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <random>

#include "bench/drivers/driver.h"

namespace mxbench {

std::string Topic::subject_prefix() const { return fmt::format("t{:02}.{}", type, key_family(family)); }

std::string FeedEvent::key() const { return make_key(key_number % Feed::kFamilies, key_number); }

std::string FeedEvent::subject() const { return fmt::format("t{:02}.{}", type, key()); }

const Feed& Feed::get() {
  static const Feed feed;
  return feed;
}

Feed::Feed() {
  // The standard fixes this engine's output, but not that of its distributions.
  std::mt19937_64 random(1);
  const auto below = [&](std::uint32_t limit) { return static_cast<std::uint32_t>(random() % limit); };

  std::array<std::array<std::uint8_t, kFamilies>, kTypes> consumers_of{};
  for (std::uint32_t type = 0; type < kTypes; ++type) {
    for (std::uint32_t family = 0; family < kFamilies; ++family) {
      std::uint8_t& consumers = consumers_of[type][family];
      for (const auto count = static_cast<int>(1 + below(3)); std::popcount(consumers) < count;) {
        const std::uint32_t consumer = below(kConsumers);
        if ((consumers >> consumer & 1U) == 0) {
          consumers |= 1U << consumer;
          topics_[consumer].push_back({type, family});
        }
      }
    }
  }

  events_.reserve(kEvents);
  for (std::uint32_t number = 0; number < kEvents; ++number) {
    const std::uint32_t type = below(kTypes);
    const std::uint32_t key = below(kKeys);
    // Each doubling of the size is as likely as any other, so most events are small and most bytes are in large ones.
    constexpr std::uint32_t kSteps = 4096;
    const double bytes = kLeastBytes * std::pow(1.0 * kMostBytes / kLeastBytes, 1.0 * below(kSteps + 1) / kSteps);
    events_.push_back({static_cast<std::uint8_t>(number / kBurstEvents % kSenders), static_cast<std::uint8_t>(type),
                       static_cast<std::uint16_t>(key), static_cast<std::uint16_t>(std::lround(bytes)),
                       consumers_of[type][key % kFamilies]});
  }
}

}  // namespace mxbench
