// Finds and drives devices through the brokers, as `mxcontrol device` does. One thread at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "multiplexer/device/properties.h"
#include "multiplexer/device/state.h"
#include "multiplexer/options.h"

namespace multiplexer {
class ThreadedClient;
}

namespace multiplexer::device {

// The peer type of a device's control connection and of its controllers. The rules file needs an entry for it.
inline constexpr std::uint32_t DEFAULT_CONTROL_PEER_TYPE = 120;

struct DeviceReport {
  std::string id;
  std::uint64_t instance_id = 0;  // of its control connection
  State state = State::IDLE;      // the last one known
  std::string host;
  std::uint32_t pid = 0;
  std::string error;  // why the last request failed; empty if it did not
};

class Fleet {
 public:
  explicit Fleet(std::uint32_t control_peer_type = DEFAULT_CONTROL_PEER_TYPE, const ClientOptions& options = {});
  ~Fleet();
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;

  // For the caller to connect to the devices' brokers.
  ThreadedClient& client();

  // The devices that answer within `timeout` seconds, by id. With `ids`, only those, and it returns once all answered.
  std::vector<DeviceReport> list(double timeout, const std::vector<std::string>& ids = {});

  // Sets `properties` on all of `devices` at once, then requests `transition` if there is one and waits for each to
  // come to rest. Brings the reports up to date, and returns whether all succeeded: ending in ERROR is no success.
  bool request(std::vector<DeviceReport>& devices, std::optional<Transition> transition,
               const Properties::Values& properties, double timeout);

 private:
  struct Answers;
  const std::uint32_t control_peer_type_;
  const std::shared_ptr<Answers> answers_;
  const std::unique_ptr<ThreadedClient> client_;
};

}  // namespace multiplexer::device
