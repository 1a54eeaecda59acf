// What the core needs of a network: byte streams to brokers, and the addresses of names. No call waits, and all come
// from the thread that is in the core.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/core/address.h"

namespace multiplexer::core {

using LinkId = std::uint64_t;  // never 0

// Says that a link which answered kWait, or a look-up, may be able to go on. One too many does no harm.
struct Readiness {
  LinkId link = 0;
  bool readable = false;
  bool writable = false;
  bool hung_up = false;  // the end of the stream lies behind what is still to be read
  bool of_bell = false;  // it is about the socket that wakes a link in shared memory
};

struct Transfer {
  enum Status { kDone, kWait, kEnded };

  Status status = kDone;  // kDone: another call may move more at once
  std::size_t bytes = 0;  // moved, whatever the status
};

class Link {
 public:
  // A read is given this much room at least.
  static constexpr std::size_t kLeastReadBytes = 16 * 1024;

  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  // Called after each Readiness until it is kDone or kEnded.
  virtual Transfer::Status establish() = 0;
  virtual Transfer read(std::span<char> room) = 0;
  // The next call begins with the bytes that this one did not take.
  virtual Transfer write(std::span<iovec> pieces) = 0;
  virtual void end_output() = 0;
  // How many of the last bytes written the broker's host does not have yet. Too many is better than too few.
  virtual std::size_t unacknowledged_bytes() = 0;
  // Makes the link's end discard those bytes.
  virtual void abort() = 0;

  // A link that can move to shared memory does so, by and by, and its bytes stay in order.
  virtual void take_offer(std::string_view /*socket*/, std::string_view /*secret*/, std::string_view /*proof*/) {}
  // Gets each Readiness first, and returns what it means for the stream.
  virtual Readiness take_readiness(const Readiness& readiness) { return readiness; }

  // Why it is kEnded.
  const std::string& error() const { return error_; }

 protected:
  Transfer fail(std::string why) {
    if (error_.empty()) error_ = std::move(why);
    return {Transfer::kEnded};
  }

 private:
  std::string error_;
};

// Destroying it abandons the look-up, without waiting.
class Lookup {
 public:
  struct Result {
    std::vector<SocketAddress> addresses;
    std::string error = "it has no address";  // when there is none
  };

  virtual ~Lookup() = default;
  // Null until it has ended.
  virtual const Result* result() = 0;
};

// Where a client runs, as brokers are told.
struct Process {
  std::string program;
  std::string host;
  std::uint32_t pid = 0;
};

// Whoever drives the core gets Readiness from the network, in that network's own way, and gives it to each turn. The
// end of a look-up only has to cause a turn. Both calls throw std::runtime_error with the cause.
class Network {
 public:
  virtual ~Network() = default;
  virtual Process process() const = 0;
  virtual std::unique_ptr<Lookup> look_up(const HostAndPort& target) = 0;
  virtual std::unique_ptr<Link> connect(const SocketAddress& address, const std::string& host, LinkId id) = 0;
};

}  // namespace multiplexer::core
