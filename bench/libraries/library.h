// Two clients of one system, built on its own library: a sender, and a receiver that takes events or echoes requests.
// Called on the generator thread; the receiver runs on the library's threads, or in poll().
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "bench/workload.h"

namespace multiplexer {
class PolledClient;
}

namespace mxbench {

// Connected, and known to the broker, once constructed. Failures are exceptions.
class Library {
 public:
  // Runs on one thread of the library's, for each event's payload. Does not throw.
  using EventHandler = std::function<void(std::string_view payload)>;

  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  virtual void publish(std::string_view payload) = 0;
  // Writes and reads what it can, without waiting. False for a library whose own threads do that.
  virtual bool poll() { return false; }
  // Returns once all that was published has left the sender, and is confirmed if the workload asks for that.
  virtual void flush() = 0;
  // Returns the reply's payload.
  virtual std::string request(std::string_view payload) = 0;
};

using PolledClientMaker = std::function<multiplexer::PolledClient(std::uint32_t peer_type)>;
// Defined only in builds with DPDK.
PolledClientMaker make_dpdk_clients(const DpdkOptions& options);

std::unique_ptr<Library> make_mxd_library(const Workload& workload, Library::EventHandler on_event);
// `make_polled` is empty for clients on the kernel's sockets.
std::unique_ptr<Library> make_polling_mxd_library(const Workload& workload, Library::EventHandler on_event,
                                                  const PolledClientMaker& make_polled);
std::unique_ptr<Library> make_nats_library(const Workload& workload, Library::EventHandler on_event);

}  // namespace mxbench
