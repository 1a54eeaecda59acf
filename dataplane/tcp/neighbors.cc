// Keeps the ARP table and answers for the stack's address. The stack's thread.
#include "dataplane/tcp/neighbors.h"

namespace mx::tcp {
namespace {

constexpr Duration kNeighborLifetime = std::chrono::seconds(60);
// RFC 1122 2.3.2.1.
constexpr Duration kArpRequestInterval = std::chrono::seconds(1);
// ANNOUNCE_NUM and ANNOUNCE_INTERVAL of RFC 5227 1.1.
constexpr int kAnnouncements = 2;
constexpr Duration kAnnounceInterval = std::chrono::seconds(2);

}  // namespace

Neighbors::Neighbors(const Config& config, PacketWriter& writer, Counters& counters)
    : config_(config),
      writer_(writer),
      counters_(counters),
      announce_at_(config.speaks_for_address ? Time{} : kNever) {}

Ipv4Address Neighbors::next_hop(Ipv4Address destination) const {
  return config_.on_link(destination) ? destination : config_.gateway;
}

void Neighbors::look_up(Route& route, Ipv4Address destination, Time now) {
  route.generation = generation_;
  route.check_at = kNever;
  const Ipv4Address hop = next_hop(destination);
  if (hop == 0) {
    return;
  }
  Entry& entry = entry_for(hop);
  if (entry.mac) {
    route.mac = entry.mac;
  }
  route.check_at = entry.confirmed_at + kNeighborLifetime;
  if (route.check_at <= now) {
    ask(hop, entry, now);
    route.check_at = entry.asked_at + kArpRequestInterval;
  }
}

void Neighbors::doubt(Ipv4Address destination, Time now) {
  if (const Ipv4Address hop = next_hop(destination); hop != 0) {
    ask(hop, entry_for(hop), now);
  }
}

void Neighbors::ask(Ipv4Address address, Entry& entry, Time now) {
  if (now - entry.asked_at >= kArpRequestInterval && writer_.send_arp_request(address)) {
    entry.asked_at = now;
  }
}

Neighbors::Entry& Neighbors::entry_for(Ipv4Address address) {
  // Any entry can make room: connections keep their routes, and it is asked for again when needed.
  if (table_.size() >= config_.max_neighbors && !table_.contains(address)) {
    table_.erase(table_.begin());
  }
  return table_[address];
}

bool Neighbors::on_arp(const Arp& arp, Time now) {
  if (arp.sender == config_.address) {
    if (arp.sender_mac != config_.mac && config_.speaks_for_address) {
      counters_.add(Counter::kAddressConflicts);
    }
    return false;
  }
  const bool for_us = arp.target == config_.address;
  if (for_us && arp.is_request && config_.speaks_for_address && !writer_.send_arp_reply(arp)) {
    counters_.add(Counter::kDroppedLinkFull);
  }
  // RFC 826: any packet updates an entry, and only one meant for us makes a new one.
  const bool is_next_hop = arp.sender != 0 && (config_.on_link(arp.sender) || arp.sender == config_.gateway);
  if (!is_next_hop || !(for_us || table_.contains(arp.sender))) {
    return false;
  }
  Entry& entry = entry_for(arp.sender);
  entry.confirmed_at = now;
  if (entry.mac == arp.sender_mac) {
    return false;
  }
  entry.mac = arp.sender_mac;
  ++generation_;
  return true;
}

void Neighbors::announce() {
  announcements_ = 0;
  announce_at_ = config_.speaks_for_address ? Time{} : kNever;
}

// RFC 5227 2.3: hosts that knew another machine at this address learn of us without waiting for their entries to age.
void Neighbors::on_timer(Time now) {
  if (announce_at_ <= now) {
    writer_.send_arp_request(config_.address);
    announce_at_ = ++announcements_ < kAnnouncements ? now + kAnnounceInterval : kNever;
  }
}

}  // namespace mx::tcp
