// Several brokers and PolledClients on one thread, with links between them that can fail. Their fake clocks run
// together, and each shows another time.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "multiplexer/polled_client.h"
#include "test/rig/rig.h"

namespace mx::rig {

class Site;

// The two kernels between a link and a shard's socket.
struct Wire {
  std::size_t broker = 0;
  std::uint64_t link = 0;
  Socket* socket = nullptr;  // null once it is cut, or if nobody listened
  std::string unsent;        // written, and not at the broker's host yet
  std::size_t told_bytes = 0;
  bool output_ended = false;
  bool blocked = false;
  bool told_end = false;
  bool fresh = true;
  bool closed = false;  // by the client
};

// A client, and what its polls have returned. It is polled only when a link is ready or its deadline has come.
class Peer {
 public:
  struct Record {
    multiplexer::Event::Kind kind;
    std::uint64_t token;
    std::uint64_t id;
    std::string text;  // or the payload
    multiplexer::DropReason reason;
    std::uint64_t count;
    Instant time;
    std::optional<multiplexer::LossNotice> loss;
  };

  Peer(Site& site, std::uint32_t type, const multiplexer::ClientOptions& options, std::uint64_t seed);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer();

  multiplexer::PolledClient* operator->() { return &client_; }
  std::vector<Record> all(multiplexer::Event::Kind kind) const;
  std::vector<std::string> payloads() const;
  // The kinds of the events that had this token.
  std::vector<multiplexer::Event::Kind> ends_of(std::uint64_t token) const;
  // Resets its connections, without a word to either end.
  void cut_links();
  void cut_link_to(std::size_t broker);
  // As if it got no processor time for that long.
  void freeze(Duration time);
  // What its own clock shows.
  Instant now() const;

  std::function<void(const multiplexer::Event&)> on_event;
  std::vector<Record> records;
  std::list<std::shared_ptr<Wire>> wires;
  std::size_t events_a_poll = 64;
  Duration time_a_message{};  // it is not polled meanwhile

 private:
  friend Site;

  bool step();
  Instant next_step() const;

  Site& site_;
  const Duration clock_ahead_;
  multiplexer::PolledClient client_;
  Instant busy_until_;
};

class Site {
 public:
  static constexpr std::size_t kBufferBytes = 64 * 1024;  // of each kernel, each way

  explicit Site(std::string rules, std::size_t brokers = 1, unsigned shards = 1, bool offers_rings = false);
  ~Site();

  // Any host's port of this number is that broker, and so is kSharedPort of its own host.
  static constexpr std::uint16_t kSharedPort = 1980;
  static std::string host_of(std::size_t broker) { return "10.0.0." + std::to_string(1 + broker); }
  static std::uint16_t port_of(std::size_t broker) { return static_cast<std::uint16_t>(1 + broker); }
  Instant now() const { return now_; }
  Rig& broker(std::size_t index) { return *brokers_.at(index); }
  bool is_up(std::size_t index) const { return brokers_.at(index) != nullptr; }
  void start(std::size_t index);
  // For the brokers that start from now on.
  void set_rules(std::string rules) { rules_ = std::move(rules); }
  void kill(std::size_t index);
  // As at SIGTERM. It is down once it has quit.
  void stop(std::size_t index) { broker(index).controller.stop(); }
  void set_frozen(std::size_t index, bool frozen);
  std::uint64_t id_of(std::size_t index) { return broker(index).shared.settings.broker_id; }

  // With no connection.
  Peer& add(std::uint32_t type, const multiplexer::ClientOptions& options = {});
  // Connected to every broker, and settled.
  Peer& join(std::uint32_t type, const multiplexer::ClientOptions& options = {});

  // Steps until nobody can. The clock stands still.
  void settle();
  void advance(Duration time);
  // False if it does not hold within `patience`.
  [[nodiscard]] bool advance_until(const std::function<bool()>& condition, Duration patience);

  // How much of what a link could move the next call moves: 1 at least.
  std::function<std::size_t(std::size_t possible_bytes)> transfer_size = std::identity();
  std::size_t bytes_towards_a_client = kBufferBytes;  // that the kernels hold
  std::uint64_t seed = 1;
  const bool offers_rings;
  // As another Multiplexer broker would, the welcomes offer no extension.
  bool hides_flow_control = false;
  // Hosts that accept a connection and close it.
  std::vector<std::string> closing_hosts;

 private:
  bool pump(Wire& wire);

  std::string rules_;
  unsigned shards_;
  std::uint64_t starts_ = 0;
  Instant now_ = FakeClock().time;
  std::vector<std::unique_ptr<Rig>> brokers_;
  std::list<Peer> peers_;
};

}  // namespace mx::rig
