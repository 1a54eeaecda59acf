// Serves /healthz, /readyz, /metrics and /peers on a thread of its own, so that it answers when another has stalled.
#pragma once

#include <atomic>

#include "control/core/context.h"
#include "control/monitor/metrics.h"

namespace mx {
class HttpServer;
}

namespace mx::control {

class Monitor {
 public:
  struct Sources {
    Context& context;
    std::function<void(Task)> run_on_control_thread;
    std::function<NetworkFigures()> network;
  };

  // Throws std::runtime_error.
  Monitor(const HostAndPort& address, Sources sources);
  ~Monitor();

  // With the port that was picked.
  const std::string& address() const { return address_; }

 private:
  int answer(std::string_view path, std::string& body, std::string& content_type);
  int list_peers(std::string& body);

  Sources sources_;
  std::string address_;
  std::atomic<bool> closing_ = false;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace mx::control
