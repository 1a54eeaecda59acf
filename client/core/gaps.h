// Tells the program that there is or may be a gap in what it gets: why, through which broker, when, and of which types.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "client/core/connection.h"

namespace multiplexer::core {

// Some message types; or, once they are too many, any.
class TypeList {
 public:
  void add(std::uint32_t type) {
    if (type != last_) add_other(type);
  }
  void write_to(LossNotice& notice) const;

 private:
  void add_other(std::uint32_t type);

  std::uint32_t last_ = 0;
  std::vector<std::uint32_t> types_;
};

class Gaps {
 public:
  // Messages that this client itself did not hand on, in one read.
  struct Tally {
    void add(std::uint32_t type, std::uint64_t messages) {
      types.add(type);
      count += messages;
      total += messages;
    }

    std::uint64_t count = 0;
    std::uint64_t total = 0;
    TypeList types;
  };

  explicit Gaps(Context& context) : context_(context) {}

  void take_notice(const Connection& connection, std::string_view payload);
  // After a read.
  void tell_tallies(const Connection& connection);
  // `was_live` is false for an attempt that failed.
  void connection_lost(const Connection& connection, bool was_live);
  void connection_up(const Connection& connection, const WelcomeMessage& welcome);
  // For a broker that will not come back.
  void end_outage(const HostAndPort& target);
  void forget(const HostAndPort& target) { outages_.erase(canonical(target)); }

  TypeList received;
  Tally overtaken;
  Tally turned_away;

 private:
  struct Outage {
    std::uint64_t since_us;
    bool orderly;  // the broker left, and had handed over all that it had
    Time known_down_at;
  };

  void tell(LossNotice notice, const ConnectionWrapper& connection);
  void tell(Tally& tally, LossNotice::Cause cause, const ConnectionWrapper& connection);
  LossNotice notice_of(const Outage& outage) const;

  Context& context_;
  std::map<HostAndPort, Outage> outages_;  // by canonical()
};

}  // namespace multiplexer::core
