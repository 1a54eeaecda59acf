// A TCP/IP host for one address: packets and time in, packets out. One for each shard, on that shard's thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "dataplane/tcp/connection.h"
#include "dataplane/tcp/host.h"

namespace mx::tcp {

// A turn is `receive` for each packet, `advance`, the application's own work, then `flush`. Packets come before
// timers, so that an ACK which waited for us is not taken for a loss. Time must not go back or be negative.
class Stack {
 public:
  Stack(const Config& config, Link& link, Application& application, Counters& counters)
      : host_(config, link, application, counters) {}

  void listen(std::uint16_t port) { listening_ports_.push_back(port); }
  // Tells the network again where our address is, if this stack speaks for it.
  void announce() { host_.neighbors.announce(); }
  // Refuses new connections from now on, and resets those still in their handshake.
  void stop_listening();
  // Starts a handshake, which ends in `on_open` or `on_failure`. Null when no port or table entry is free.
  // A `local_port` of 0 picks one.
  Connection* connect(const Endpoint& remote, Time now, std::uint16_t local_port = 0);
  // For the end of the program: gives up every connection, resetting those that would leave a peer waiting.
  void abort_all();
  // For when memory has run out: the same, for those that the application has closed.
  void abort_orphans();

  // Takes Ethernet frames, whatever they hold. Neighbours that continue one stream cost less.
  void receive(std::span<const IncomingFrame> frames, Time now);
  void receive(std::string_view frame, Time now, bool tcp_checksum_verified = false) {
    receive(std::array{IncomingFrame{frame, tcp_checksum_verified}}, now);
  }
  // Runs the timers that are due, and returns whether there were any.
  bool advance(Time now);
  // Sends what the windows allow, as far as the link takes it.
  void flush(Time now);

  // The stack needs no turn before this, unless a packet comes or the application does something.
  Time next_deadline() const;
  // Right after a flush, this means that the link had no room.
  bool needs_flush() const { return !host_.touched.empty(); }
  // In any state.
  std::size_t connections() const { return connections_.size(); }
  std::size_t buffered_bytes() const { return host_.pool.lent_bytes(); }
  // The buffers, and the state of the connections as of the last flush.
  std::size_t memory_bytes() const { return buffered_bytes() + state_bytes_; }
  std::size_t neighbors() const { return host_.neighbors.size(); }

 private:
  struct Timer {
    Time at;
    std::uint64_t flow_key;
    Connection* connection;

    auto operator<=>(const Timer&) const = default;  // NOLINT(modernize-use-nullptr): the implicit `<=> 0`
  };

  void on_other_packet(const Packet& packet);
  // Returns the connection that it went to, if any.
  Connection* on_segment(const Segment& segment);
  // Returns how many of `next` it took as the continuation of `segment`, which came in `frame`.
  std::size_t take_train(Connection& connection, std::string_view frame, Segment& segment,
                         std::span<const IncomingFrame> next);
  void on_segment_for_listener(const Segment& segment, std::optional<std::uint32_t> earlier_end);
  void send_cookie(const Segment& syn);
  void on_arp(const Arp& arp);

  bool listens_on(std::uint16_t port) const;
  Connection* find(const Flow& flow);
  Connection& create(const Flow& flow);
  static void give_up(Connection& connection);
  void destroy(Connection& connection);
  void schedule(Connection& connection, Time at);

  Host host_;
  std::vector<std::uint16_t> listening_ports_;
  std::vector<std::unique_ptr<Connection>> connections_;
  // A closed connection may stay here until it is destroyed or its flow is used again.
  absl::flat_hash_map<std::uint64_t, Connection*> flows_;
  // One entry for each connection, at or before its deadline. A deadline that moves later, as most do with every
  // segment, leaves the entry alone: it fires, finds nothing due, and is set again.
  std::set<Timer> timers_;
  // Whether some active open may be waiting for ARP.
  bool resolving_ = false;
  Time cookie_sent_at_ = kLongAgo;
  std::uint32_t ports_tried_ = 0;
  std::size_t state_bytes_ = 0;
};

}  // namespace mx::tcp
