// Bare payloads, for `mxbench relay`. Generator thread only.
#include <stdexcept>

#include "bench/drivers/driver.h"
#include "bench/servers.h"

namespace mxbench {
namespace {

class RelayDriver final : public Driver {
 public:
  explicit RelayDriver(std::size_t payload_bytes) : payload_bytes_(payload_bytes) {}

  std::string greeting(Peer peer) override {
    return {peer.role == Role::kProducer || peer.role == Role::kAsker ? kRelayFront : kRelayBack};
  }

  void append_event(std::string& out, std::string_view /*key*/, std::string_view payload) override {
    out.append(payload);
  }

  void append_request(std::string& out, std::uint32_t /*asker*/, std::string_view payload) override {
    out.append(payload);
  }

  void append_reply(std::string& out, std::uint32_t /*asker*/, std::string_view payload) override {
    out.append(payload);
  }

  Unit decode(std::string_view input) override {
    if (input.front() == kRelayWelcome) {  // No Mark starts with that byte.
      return {Unit::Kind::kWelcome, 1};
    }
    if (input.size() < payload_bytes_) {
      return {};
    }
    return {Unit::Kind::kMessage, payload_bytes_, input.substr(0, payload_bytes_)};
  }

 private:
  std::size_t payload_bytes_;
};

}  // namespace

std::unique_ptr<Driver> make_relay_driver(const Workload& workload) {
  if (workload.whom != Whom::kAll || workload.askers > 1 || workload.keyed() || workload.stalled.value_or(0) > 0 ||
      workload.idle > 0 || workload.spacers > 0 || workload.shape == Shape::kMixed) {
    throw std::runtime_error("the relay copies bytes and routes nothing: it runs a plain stream to all, or one asker");
  }
  return std::make_unique<RelayDriver>(workload.payload_bytes);
}

}  // namespace mxbench
