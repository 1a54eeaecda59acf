#include "client/dpdk/stack.h"

#include <system_error>

#include "dataplane/transport/dpdk/addressing.h"

namespace multiplexer::detail {

namespace transport = mx::dataplane::dpdk;

// It asks for a Readiness only where it has answered kWait, so a client that is not polled gathers few.
class DpdkStack::StreamLink final : public core::Link {
  using Transfer = core::Transfer;

 public:
  StreamLink(mx::dataplane::Source& source, StreamId stream, core::LinkId id, Ready& ready)
      : source_(source), stream_(stream), id_(id), ready_(ready) {}
  ~StreamLink() override { source_.close(stream_); }

  Transfer::Status establish() override {
    if (is_open_) return Transfer::kDone;
    return end_ == nullptr ? Transfer::kWait : fail("it refused the connection, or cannot be reached").status;
  }

  Transfer read(std::span<char> room) override {
    if (input_.empty()) return end_ != nullptr ? fail(end_) : Transfer{Transfer::kWait};
    const std::size_t bytes = input_.copy(room.data(), room.size(), taken_bytes_);
    if ((taken_bytes_ += bytes) < input_.size()) return {Transfer::kDone, bytes};
    const bool was_paused = input_.size() >= kMostInputBytes;
    input_.clear();
    taken_bytes_ = 0;
    if (was_paused) source_.resume_reading(stream_);
    return {end_ != nullptr ? Transfer::kDone : Transfer::kWait, bytes};
  }

  Transfer write(std::span<iovec> pieces) override {
    mx::dataplane::Send send{stream_, pieces, mx::dataplane::total_bytes(pieces)};
    source_.send({&send, 1});
    if (send.failed) return fail(kReset);
    is_blocked_ = send.taken < send.bytes;
    return {is_blocked_ ? Transfer::kWait : Transfer::kDone, send.taken};
  }

  void end_output() override { source_.shutdown_output(stream_); }
  std::size_t unacknowledged_bytes() override { return is_open_ ? source_.unacknowledged_bytes(stream_) : 0; }
  void abort() override { source_.discard_at_close(stream_); }

  void note_open() {
    is_open_ = true;
    ready_.push_back({.link = id_, .writable = true});
  }
  void note_input(std::string_view bytes) {
    if (input_.empty()) ready_.push_back({.link = id_, .readable = true});
    if (input_.append(bytes).size() >= kMostInputBytes) source_.stop_reading(stream_);
  }
  void note_end(bool failed) {
    end_ = failed ? kReset : "the broker closed the connection";
    ready_.push_back({.link = id_, .readable = true, .writable = failed, .hung_up = true});
  }
  void note_room() {
    if (std::exchange(is_blocked_, false)) ready_.push_back({.link = id_, .writable = true});
  }

 private:
  static constexpr std::size_t kMostInputBytes = 256 * 1024;  // unread; then its window closes
  static constexpr const char* kReset = "the connection was reset or timed out";

  mx::dataplane::Source& source_;
  const StreamId stream_;
  const core::LinkId id_;
  Ready& ready_;
  std::string input_;
  std::size_t taken_bytes_ = 0;
  bool is_open_ = false;
  bool is_blocked_ = false;
  const char* end_ = nullptr;  // why
};

DpdkStack::DpdkStack(const dpdk::PortOptions& options)
    : config_(
          transport::make_stack_config(options.address, "the port's address", options.prefix_length, options.gateway)),
      eal_(options.eal_arguments),
      port_id_(eal_.choose_port(options.number)),
      port_(port_id_, transport::plan_port(transport::Port::capabilities(port_id_), 1, options.mtu, options.vlan)),
      source_(transport::make_transport(port_, steering_, 0, config_, pool_, memory_, counters_)) {
  port_.await_link(std::chrono::seconds(10));
  source_->start(*this);
}

std::unique_ptr<core::Link> DpdkStack::connect(const core::SocketAddress& address, core::LinkId id, Ready& ready) {
  if (address.any.sa_family != AF_INET) throw std::system_error(EAFNOSUPPORT, std::generic_category());
  const StreamId stream =
      source_->connect({mx::proto::IpAddress::from_v4(address.v4.sin_addr.s_addr), ntohs(address.v4.sin_port)});
  auto link = std::make_unique<StreamLink>(*source_, stream, id, ready);
  links_.resize(std::max<std::size_t>(links_.size(), stream + 1));
  links_[stream] = link.get();
  return link;
}

void DpdkStack::on_open(StreamId stream, const mx::proto::SocketAddress& /*remote*/,
                        mx::dataplane::Listener /*listener*/) {
  links_[stream]->note_open();
}
void DpdkStack::on_data(StreamId stream, std::string_view bytes) { links_[stream]->note_input(bytes); }
void DpdkStack::on_end(StreamId stream, bool failed) { links_[stream]->note_end(failed); }
void DpdkStack::on_writable(StreamId stream) { links_[stream]->note_room(); }

}  // namespace multiplexer::detail
