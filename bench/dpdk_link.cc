// The load generator's connections on the broker's own DPDK transport. Generator thread only.
#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <vector>

#include "bench/link.h"
#include "dataplane/transport/dpdk/addressing.h"
#include "dataplane/transport/dpdk/dpdk_transport.h"
#include "dataplane/transport/dpdk/eal.h"

namespace mxbench {
namespace {

namespace dataplane = mx::dataplane;
namespace dpdk = dataplane::dpdk;

// It closes no stream, so the source's numbers count up from 0 as a link's must.
class DpdkLink final : public Link, dataplane::StreamEvents {
 public:
  explicit DpdkLink(const DpdkOptions& options)
      : config_(dpdk::make_stack_config(options.local_address, "--dpdk-address", options.prefix_length, "")),
        eal_(options.eal_arguments),
        port_id_(eal_.choose_port(std::nullopt)),
        port_(port_id_, dpdk::plan_port(dpdk::Port::capabilities(port_id_), 1, config_.mtu)),
        steering_(port_, {}),
        source_(dpdk::make_transport(port_, steering_, 0, config_, pool_, memory_, counters_)) {
    port_.await_link(kPatience);
    source_->start(*this);
  }

  Id connect(const Address& address) override {
    const std::uint32_t host = dpdk::parse_host_address(address.host, "--address");
    const Id id = source_->connect({mx::proto::IpAddress::from_v4(htobe32(host)), address.port});
    const Stream& stream = streams_.emplace_back();
    const dataplane::Instant deadline = now() + kPatience;
    while (!stream.open && !stream.ended && now() < deadline) source_->poll(now());
    if (!stream.open) {
      throw std::runtime_error(fmt::format("cannot connect to {}:{} over DPDK: {}", address.host, address.port,
                                           stream.ended ? "refused" : "no answer"));
    }
    return id;
  }

  std::size_t send(Id id, std::string_view bytes) override {
    iovec part{const_cast<char*>(bytes.data()), bytes.size()};
    dataplane::Send send{.stream = id, .parts = {&part, 1}, .bytes = bytes.size()};
    source_->send({&send, 1});
    if (send.failed) throw std::runtime_error("the connection was reset or timed out");
    return send.taken;
  }

  std::size_t receive(Id id, std::span<char> buffer) override {
    Stream& stream = streams_[id];
    if (stream.input.empty() && stream.ended) throw std::runtime_error("the other side closed the connection");
    const std::size_t count = stream.input.copy(buffer.data(), buffer.size(), stream.read);
    stream.read += count;
    if (stream.read == stream.input.size()) {
      if (stream.input.size() >= kInputLimitBytes) source_->resume_reading(id);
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
    source_->poll(now());
    return readable_;
  }

  void mute(Id id) override { streams_[id].muted = true; }

 private:
  static constexpr auto kPatience = std::chrono::seconds(10);
  // Beyond this much unread input a connection is paused, and its window closes.
  static constexpr std::size_t kInputLimitBytes = 256 * 1024;

  struct Stream {
    std::string input;
    std::size_t read = 0;
    bool open = false;
    bool ended = false;
    bool listed = false;
    bool muted = false;
  };

  static dataplane::Instant now() { return std::chrono::steady_clock::now(); }

  Stream& list(Id id) {
    Stream& stream = streams_[id];
    if (!stream.muted && !std::exchange(stream.listed, true)) readable_.push_back(id);
    return stream;
  }

  void on_open(Id id, const mx::proto::SocketAddress& /*remote*/, dataplane::Listener /*listener*/) override {
    streams_[id].open = true;
  }
  std::span<char> input_space(Id /*id*/) override { return space_; }
  void on_data(Id id, std::string_view bytes) override {
    if (list(id).input.append(bytes).size() >= kInputLimitBytes) source_->stop_reading(id);
  }
  void on_end(Id id, bool /*failed*/) override { list(id).ended = true; }
  void on_writable(Id /*id*/) override {}  // the generator tries again by itself

  const mx::tcp::Config config_;
  dpdk::Eal eal_;
  const std::uint16_t port_id_;
  dpdk::Port port_;
  dpdk::Steering steering_;
  dataplane::BlockPool pool_;
  dataplane::Budget memory_{INT64_MAX};
  dpdk::ShardCounters counters_;
  std::vector<Stream> streams_;
  std::vector<Id> readable_;
  std::vector<char> space_ = std::vector<char>(dataplane::kReadBudgetBytes);
  const std::unique_ptr<dataplane::Source> source_;
};

}  // namespace

std::unique_ptr<Link> make_dpdk_link(const DpdkOptions& options) { return std::make_unique<DpdkLink>(options); }

}  // namespace mxbench
