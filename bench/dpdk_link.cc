// The load generator's connections on the broker's own TCP stack and a DPDK port. Generator thread only.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <vector>

#include "bench/link.h"
#include "dataplane/transport/dpdk/addressing.h"
#include "dataplane/transport/dpdk/eal.h"
#include "dataplane/transport/dpdk/queue.h"

namespace mxbench {
namespace {

namespace dpdk = mx::dataplane::dpdk;
namespace tcp = mx::tcp;

class DpdkLink final : public Link, tcp::Application {
 public:
  explicit DpdkLink(const DpdkOptions& options)
      : config_(dpdk::make_stack_config(options.local_address, "--dpdk-address", options.prefix_length, "")),
        eal_(options.eal_arguments),
        port_id_(eal_.choose_port(std::nullopt)),
        port_(port_id_, dpdk::plan_port(dpdk::Port::capabilities(port_id_), 1, config_.mtu)),
        queue_(port_, 0, refused_),
        stack_(port_.complete(config_), queue_, *this, counters_) {
    port_.await_link(kPatience);
  }

  ~DpdkLink() override {
    stack_.abort_all();
    const tcp::Time deadline = read_clock() + std::chrono::seconds(1);
    do {
      flush();
    } while ((stack_.blocked_by_link() || queue_.has_unsent()) && read_clock() < deadline);
  }

  Id connect(const Address& address) override {
    const tcp::Endpoint remote{dpdk::parse_host_address(address.host, "--address"), address.port};
    const tcp::Time deadline = read_clock() + kPatience;
    tcp::Connection* connection = stack_.connect(remote, now_);
    if (connection == nullptr) throw std::runtime_error("the generator's stack has no port left for a connection");
    const auto id = static_cast<Id>(streams_.size());
    connection->set_tag(id);
    streams_.push_back({connection});
    while (connection->state() == tcp::State::kSynSent && now_ < deadline) turn();
    if (connection->state() != tcp::State::kEstablished) {
      throw std::runtime_error(fmt::format("cannot connect to {}:{} over DPDK: {}", address.host, address.port,
                                           connection->failure() == tcp::Failure::kRefused ? "refused" : "no answer"));
    }
    return id;
  }

  std::size_t send(Id id, std::string_view bytes) override {
    tcp::Connection& connection = *streams_[id].connection;
    if (!connection.can_send()) throw std::runtime_error("the connection was reset or timed out");
    const std::size_t taken = connection.send(bytes);
    flush();
    return taken;
  }

  std::size_t receive(Id id, std::span<char> buffer) override {
    Stream& stream = streams_[id];
    if (stream.input.empty() && stream.ended) throw std::runtime_error("the other side closed the connection");
    const std::size_t count = stream.input.copy(buffer.data(), buffer.size(), stream.read);
    stream.read += count;
    if (stream.read == stream.input.size()) {
      if (stream.input.size() >= kInputLimitBytes) stream.connection->resume();
      stream.input.clear();
      stream.read = 0;
    }
    return count;
  }

  std::span<const Id> poll() override {
    std::erase_if(readable_, [this](Id id) {
      Stream& stream = streams_[id];
      stream.listed = !stream.muted && (!stream.input.empty() || stream.ended);
      return !stream.listed;
    });
    turn();
    return readable_;
  }

  void mute(Id id) override { streams_[id].muted = true; }

 private:
  static constexpr auto kPatience = std::chrono::seconds(10);
  // Beyond this much unread input a connection is paused, and its window closes.
  static constexpr std::size_t kInputLimitBytes = 256 * 1024;

  struct Stream {
    tcp::Connection* connection = nullptr;
    std::string input;
    std::size_t read = 0;
    bool ended = false;
    bool listed = false;
    bool muted = false;
  };

  tcp::Time read_clock() { return now_ = std::chrono::steady_clock::now().time_since_epoch(); }

  void flush() {
    stack_.flush(now_);
    queue_.flush(now_);
  }

  void turn() {
    read_clock();
    for (int burst = 0; burst < 4; ++burst) {
      const std::span<rte_mbuf*> packets = queue_.receive();
      dpdk::deliver(packets, stack_, now_);
      if (packets.size() < dpdk::kBurstPackets) break;
    }
    stack_.advance(now_);
    flush();
  }

  Stream& list(const tcp::Connection& connection) {
    Stream& stream = streams_[connection.tag()];
    if (!stream.muted && !std::exchange(stream.listed, true)) readable_.push_back(static_cast<Id>(connection.tag()));
    return stream;
  }

  void on_data(tcp::Connection& connection, std::string_view bytes) override {
    if (list(connection).input.append(bytes).size() >= kInputLimitBytes) connection.pause();
  }
  void on_end_of_stream(tcp::Connection& connection) override { list(connection).ended = true; }
  void on_failure(tcp::Connection& connection, tcp::Failure /*cause*/) override { list(connection).ended = true; }
  // The generator polls for both.
  void on_open(tcp::Connection& /*connection*/) override {}
  void on_writable(tcp::Connection& /*connection*/) override {}

  const tcp::Config config_;
  dpdk::Eal eal_;
  const std::uint16_t port_id_;
  dpdk::Port port_;
  mx::dataplane::Counter refused_;
  dpdk::Queue queue_;
  tcp::Counters counters_;
  tcp::Stack stack_;
  tcp::Time now_{};
  std::vector<Stream> streams_;
  std::vector<Id> readable_;
};

}  // namespace

std::unique_ptr<Link> make_dpdk_link(const DpdkOptions& options) { return std::make_unique<DpdkLink>(options); }

}  // namespace mxbench
