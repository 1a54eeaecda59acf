// ARP (RFC 826): which MAC address reaches a host, and telling others ours. The stack's thread.
#pragma once

#include <optional>
#include <unordered_map>

#include "dataplane/tcp/counters.h"
#include "dataplane/tcp/packet_writer.h"

namespace mx::tcp {

class Neighbors {
 public:
  // A connection's copy of its next hop, which spares a look-up for each segment.
  struct Route {
    std::optional<MacAddress> mac;
    std::uint64_t generation = 0;
    Time check_at = kLongAgo;
  };

  Neighbors(const Config& config, PacketWriter& writer, Counters& counters);

  // Brings the route up to date, asking the network when the table's entry is missing or old. Until an answer
  // comes, the route keeps the address that it had.
  void refresh(Route& route, Ipv4Address destination, Time now) {
    if (route.generation != generation_ || route.check_at <= now) {
      look_up(route, destination, now);
    }
  }
  // The destination stopped answering, so its next hop may have moved (RFC 1122 2.3.2.1).
  void doubt(Ipv4Address destination, Time now);

  // Returns whether an address was learned or changed.
  bool on_arp(const Arp& arp, Time now);

  Time deadline() const { return announce_at_; }
  // Starts the announcements of our address anew.
  void announce();
  void on_timer(Time now);
  std::size_t size() const { return table_.size(); }

 private:
  struct Entry {
    std::optional<MacAddress> mac;
    Time confirmed_at = kLongAgo;
    Time asked_at = kLongAgo;
  };

  Ipv4Address next_hop(Ipv4Address destination) const;
  void look_up(Route& route, Ipv4Address destination, Time now);
  Entry& entry_for(Ipv4Address address);
  void ask(Ipv4Address address, Entry& entry, Time now);

  const Config& config_;
  PacketWriter& writer_;
  Counters& counters_;
  std::unordered_map<Ipv4Address, Entry> table_;
  // Rises whenever an address is learned or changes.
  std::uint64_t generation_ = 1;
  Time announce_at_;
  int announcements_ = 0;
};

}  // namespace mx::tcp
