// The events of the mixed workload and who takes each: the same for every system and every run. Any thread.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace mxbench {

// What a consumer can ask for: the events of one type whose keys are of one family.
struct Topic {
  std::uint32_t type;
  std::uint32_t family;

  // For systems that have no types: the start of a subject, which a dot and one more word complete.
  [[nodiscard]] std::string subject_prefix() const;
};

struct FeedEvent {
  std::uint8_t sender;
  std::uint8_t type;
  std::uint16_t key_number;
  std::uint16_t payload_bytes;
  std::uint8_t consumers;  // A bit for each that must get it.

  [[nodiscard]] std::string key() const;
  // The type and the key together. All subjects have one length.
  [[nodiscard]] std::string subject() const;
};

// Type, key and size are drawn anew for each event. Each topic has from one to three consumers.
class Feed {
 public:
  static constexpr std::uint32_t kSenders = 16;
  static constexpr std::uint32_t kConsumers = 8;
  static constexpr std::uint32_t kTypes = 20;
  static constexpr std::uint32_t kKeys = 10'000;
  static constexpr std::uint32_t kFamilies = 20;  // Key N is of family N % kFamilies.
  static constexpr std::uint32_t kLeastBytes = 40;
  static constexpr std::uint32_t kMostBytes = 2048;
  static constexpr std::uint32_t kBurstEvents = 32;  // What a sender writes at once. Senders take turns.
  static constexpr std::uint32_t kEvents = 65'536;   // After which the feed repeats.

  static const Feed& get();

  [[nodiscard]] const FeedEvent& event(std::uint64_t number) const { return events_[number % kEvents]; }
  [[nodiscard]] const std::vector<Topic>& topics_of(std::uint32_t consumer) const { return topics_[consumer]; }

 private:
  Feed();

  std::vector<FeedEvent> events_;
  std::array<std::vector<Topic>, kConsumers> topics_;
};

}  // namespace mxbench
