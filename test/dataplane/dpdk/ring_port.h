// A fixture: two shards' transports on a real DPDK port made of rings, with a client stack at the rings' other ends.
#pragma once

#include <gtest/gtest.h>
#include <rte_bus_vdev.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_version.h>

#include <map>
#include <set>

#include "dataplane/tcp/stack.h"
#include "dataplane/transport/dpdk/addressing.h"
#include "dataplane/transport/dpdk/dpdk_transport.h"

namespace mx::dataplane::dpdk {

using namespace std::chrono_literals;

inline constexpr unsigned kShards = 2;
inline constexpr ListeningPorts kListening{1980, 1981};

struct Events : StreamEvents {
  virtual ~Events() = default;
  void on_open(StreamId stream, const proto::SocketAddress& remote, Listener listener) override {
    opened.push_back(stream);
    last_opened = remote.ip.to_string() + (listener == Listener::kTls ? " tls" : " plain");
  }
  std::span<char> input_space(StreamId /*stream*/) override { return space; }
  void on_data(StreamId stream, std::string_view bytes) override {
    EXPECT_TRUE(read_in_this_poll.insert(stream).second) << "input came twice in one poll";
    data[stream] += bytes;
    largest_read_bytes = std::max(largest_read_bytes, bytes.size());
  }
  void on_end(StreamId /*stream*/, bool failed) override { ends.push_back(failed); }
  void on_writable(StreamId /*stream*/) override { ++writable; }

  std::vector<char> space = std::vector<char>(kReadBudgetBytes);
  std::vector<StreamId> opened;
  std::string last_opened;
  std::map<StreamId, std::string> data;
  std::vector<bool> ends;
  int writable = 0;
  std::set<StreamId> read_in_this_poll;
  std::size_t largest_read_bytes = 0;
};

class RingPort : public ::testing::Test, public tcp::Link, public tcp::Application {
 protected:
  // A ring port has no offloads, so those of `pretended` are carried out, and checked, by `take_from_device`.
  void open(const Capabilities& pretended = {.queue_pairs = kShards}, std::uint16_t vlan = 0) {
    for (unsigned index = 0; index < rings_.size(); ++index) {
      rings_[index] = rte_ring_create(("ring" + std::to_string(index)).c_str(), 4096, SOCKET_ID_ANY, 0);
    }
    const std::uint16_t id = is_bonded ? make_bond() : make_port();
    port.emplace(id, plan_port(Port::capabilities(id), kShards, 1500),
                 [this](const std::string& line) { news += line + '\n'; });
    const_cast<PortPlan&>(port->plan()) = plan_port(pretended, kShards, 1500, vlan);
    buffers_ = port->free_buffers();
    steering.emplace(*port, kListening);
    for (unsigned shard = 0; shard < kShards; ++shard) {
      transports[shard] = make_transport(*port, *steering, shard, server_, pool, memory, counters[shard]);
      transports[shard]->start(events[shard]);
    }
  }

  void TearDown() override {
    transports = {};
    EXPECT_EQ(memory.used_bytes(), 0);
    EXPECT_EQ(pool.balance_bytes(), 0);
    steering.reset();
    for (rte_ring* ring : rings_) {
      for (void* packet = nullptr; rte_ring_dequeue(ring, &packet) == 0;)
        rte_pktmbuf_free(static_cast<rte_mbuf*>(packet));
    }
    EXPECT_EQ(port->free_buffers(), buffers_);
    port.reset();
    for (rte_ring* ring : rings_) rte_ring_free(ring);
  }

  void run(int turns = 20) {
    while (turns-- > 0) {
      now += 50us;
      client.flush(now);
      for (auto& transport : transports) {
        if (transport) transport->poll(Instant(now));
      }
      for (Events& own : events) own.read_in_this_poll.clear();
      take_from_device();
      client.advance(now);
    }
  }

  // Returns the client's end, and notes the broker's.
  tcp::Connection& connect(std::uint16_t to = *kListening.plain) {
    const std::size_t before = events[1].opened.size();
    tcp::Connection& connection = *client.connect({server_.address, to}, now);
    run();
    owner = events[1].opened.size() > before ? 1 : 0;
    stream = events[owner].opened.at(events[owner].opened.size() - 1);
    return connection;
  }

  Send write(std::string bytes) {
    std::array<iovec, 2> parts{{{bytes.data(), 1}, {bytes.data() + 1, bytes.size() - 1}}};
    Send one{.stream = stream, .parts = parts, .bytes = bytes.size()};
    transports[owner]->send({&one, 1});
    return one;
  }

  // Sends the whole block to each of these streams of shard 0, and gives up the reference to it.
  void write(Block* block, const std::vector<StreamId>& streams) {
    iovec part{block->data(), block->size};
    std::vector<Send> sends;
    for (const StreamId each : streams) sends.push_back({each, {&part, 1}, block->size, {&block, 1}});
    transports[0]->send(sends);
    for (const Send& each : sends) EXPECT_EQ(each.taken, block->size);
    pool.release(block);
  }

  bool send(const tcp::OutgoingFrame& frame) override {
    if (loses()) return true;
    std::string bytes = tcp::FrameCutter(frame).take_frame();
    if (on_input) on_input(bytes);
    rte_mbuf* packet = rte_pktmbuf_alloc(port->pool());
    bytes.copy(rte_pktmbuf_append(packet, bytes.size()), bytes.size());
    return rte_ring_enqueue(rings_[arrival_queue], packet) == 0;
  }

  void on_open(tcp::Connection& /*connection*/) override {}
  void on_data(tcp::Connection& connection, std::string_view bytes) override {
    received += bytes;
    received_by[&connection] += bytes;
  }
  void on_end_of_stream(tcp::Connection& /*connection*/) override { received += "<end>"; }
  void on_writable(tcp::Connection& /*connection*/) override {}
  void on_failure(tcp::Connection& /*connection*/, tcp::Failure /*failure*/) override { received += "<failed>"; }

  bool is_bonded = false;  // two ports, on the same rings
  std::vector<std::uint16_t> members;
  BlockPool pool;
  Budget memory{32 << 20};
  std::string news;  // written by the port's keeper
  std::optional<Port> port;
  std::optional<Steering> steering;
  std::array<ShardCounters, kShards> counters;
  std::array<Events, kShards> events;
  std::array<std::unique_ptr<Source>, kShards> transports;
  tcp::Counters client_counters;
  tcp::Stack client{make_stack_config("192.0.2.1", "", 24, ""), *this, *this, client_counters};
  tcp::Time now = 1s;
  // Of the packets to the port, and of those from it.
  std::function<bool()> loses = [] { return false; };
  std::function<bool()> drops_output = [] { return false; };
  std::function<void(std::string& frame)> on_input;
  std::function<void(std::string& frame)> on_output;
  unsigned arrival_queue = 0;
  unsigned owner = 0;
  StreamId stream = 0;
  std::string received;
  std::map<const tcp::Connection*, std::string> received_by;
  std::size_t longest_chain = 0;
  // Sent from buffers that another packet still refers to.
  std::size_t shared_bytes = 0;

 private:
  std::uint16_t make_port() {
    static int ports = 0;
    return static_cast<std::uint16_t>(
        rte_eth_from_rings(std::to_string(++ports).c_str(), rings_.data(), kShards, &rings_[kShards], kShards, 0));
  }

  std::uint16_t make_bond() {
    const std::string key = RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0) ? ",member=" : ",slave=";
    members = {make_port(), make_port()};
    for (const std::uint16_t member : members) {
      rte_ether_addr address{{2, 0, 0, 0, 1, static_cast<std::uint8_t>(member)}};
      rte_eth_dev_mac_addr_add(member, &address, 0);
    }
    const std::string name = "net_bonding" + std::to_string(members[0]);
    const std::string arguments = "mode=1" + key + std::to_string(members[0]) + key + std::to_string(members[1]);
    std::uint16_t id = 0;
    if (rte_vdev_init(name.c_str(), arguments.c_str()) != 0 || rte_eth_dev_get_port_by_name(name.c_str(), &id) != 0) {
      throw std::runtime_error("DPDK makes no bond");
    }
    return id;
  }

  void take_from_device() {
    for (unsigned queue = 0; queue < kShards; ++queue) {
      for (void* taken = nullptr; rte_ring_dequeue(rings_[kShards + queue], &taken) == 0;) {
        auto* packet = static_cast<rte_mbuf*>(taken);
        rte_mbuf_sanity_check(packet, 1);
        longest_chain = std::max<std::size_t>(longest_chain, packet->nb_segs);
        std::string bytes;
        for (const rte_mbuf* part = packet; part != nullptr; part = part->next) {
          bytes.append(rte_pktmbuf_mtod(part, const char*), part->data_len);
          EXPECT_TRUE(part->next == nullptr || part->data_len % 2 == 0);
          if (rte_mbuf_refcnt_read(part) > 1) shared_bytes += part->data_len;
        }
        const bool offloaded = (packet->ol_flags & RTE_MBUF_F_TX_TCP_CKSUM) != 0;
        if (offloaded) complete_offloads(*packet, bytes);
        if (on_output) on_output(bytes);
        if (!drops_output()) client.receive(bytes, now, offloaded);
        rte_pktmbuf_free(packet);
      }
    }
  }

  // Checks the request against DPDK's own rules. The client takes the packet uncut.
  void complete_offloads(rte_mbuf& packet, std::string& bytes) {
    rte_ipv4_hdr ip;
    rte_tcp_hdr header;
    std::memcpy(&ip, &bytes[packet.l2_len], sizeof ip);
    std::memcpy(&header, &bytes[packet.l2_len + packet.l3_len], sizeof header);
    EXPECT_EQ(rte_validate_tx_offload(&packet), 0);
    EXPECT_EQ(packet.l4_len + 0U, (header.data_off >> 4U) * 4U);
    EXPECT_EQ(header.cksum + 0, rte_ipv4_phdr_cksum(&ip, packet.ol_flags));
    EXPECT_EQ((packet.ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0, bytes.size() > packet.l2_len + 1500U);
    if ((packet.ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0) {
      EXPECT_EQ(packet.l3_len + packet.l4_len + packet.tso_segsz, 1500);
      ip.hdr_checksum = rte_ipv4_cksum(&ip);
      std::memcpy(&bytes[packet.l2_len], &ip, sizeof ip);
    }
  }

  const tcp::Config server_ = make_stack_config("192.0.2.2", "", 24, "");
  // The port's receive rings, then its transmit rings.
  std::array<rte_ring*, std::size_t{2} * kShards> rings_{};
  unsigned buffers_ = 0;
};

inline std::string numbered(std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += std::to_string(text.size()) + ' ';
  return text.substr(0, bytes);
}

}  // namespace mx::dataplane::dpdk
