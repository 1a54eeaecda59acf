// Whom the rules chose for one confirmed batch, and who has processed which of its records.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "client/core/output.h"

namespace multiplexer::core {

class Audience {
 public:
  // One that must confirm: a consumer that an ALL rule chose, or whichever another rule picks.
  struct Seat {
    std::vector<std::uint64_t> consumers;
    std::string rule;  // a serialized RoutingRule, to pick again; empty for a consumer that no other can stand for
    std::uint64_t attempt = 0;
    TicketPtr ticket;
    Time resend_at = kNever;
    Time away_since = kNever;  // since when every repeat was reported undelivered, or refused
    Duration pause{};

    bool has(std::uint64_t consumer) const { return std::ranges::count(consumers, consumer) != 0; }
  };

  explicit Audience(std::size_t records) : records_(records) {}

  bool named() const { return !seats.empty(); }
  void name(const Recipients& recipients, std::uint64_t attempt, const TicketPtr& ticket) {
    for (const Recipients::One& one : recipients.recipient()) {
      Seat& seat = seats.emplace_back(Seat{.attempt = attempt, .ticket = ticket});
      if (one.id() != 0) seat.consumers.push_back(one.id());
      if (one.has_rule()) seat.rule = one.rule().SerializeAsString();
    }
  }

  // A confirmation that took another broker may be ahead of the names.
  void note_processed(std::uint64_t consumer, std::size_t record) {
    if (processed_.size() >= seats.size() + kMostStrangers && !processed_.contains(consumer)) return;
    processed_.try_emplace(consumer, records_).first->second[record] = true;
  }
  bool has_processed(const Seat& seat, std::size_t record) const {
    return std::ranges::any_of(seat.consumers, [&](std::uint64_t consumer) {
      const auto found = processed_.find(consumer);
      return found != processed_.end() && found->second[record];
    });
  }
  bool all_have_processed(std::size_t record) {
    // From the one that was last found wanting, which is mostly the slowest.
    for (std::size_t looked = 0; looked < seats.size(); ++looked, ++wanting_) {
      if (!has_processed(seats[wanting_ %= seats.size()], record)) return false;
    }
    return named();
  }
  bool any_has_processed(std::size_t record) const {
    return std::ranges::any_of(processed_, [&](const auto& entry) { return entry.second[record]; });
  }

  std::vector<Seat> seats;

 private:
  static constexpr std::size_t kMostStrangers = 1024;

  const std::size_t records_;
  std::size_t wanting_ = 0;
  std::map<std::uint64_t, std::vector<bool>> processed_;
};

}  // namespace multiplexer::core
