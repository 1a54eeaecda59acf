// The generator's connections: handshakes, unsent output, and input split into units. Generator thread only.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "bench/drivers/driver.h"
#include "bench/link.h"
#include "bench/meter.h"
#include "bench/workload.h"

namespace mxbench {

class Connections {
 public:
  // Called with a connection's input, never empty; returns how many bytes at its front it is done with.
  class Reader {
   public:
    virtual std::size_t read(Link::Id id, Peer peer, std::string_view input) = 0;

   protected:
    ~Reader() = default;
  };

  Connections(Link& link, Driver& driver, const Workload& workload)
      : link_(link), driver_(driver), workload_(workload) {}

  // Connects `count` peers and waits for their welcomes. Their ids are consecutive; returns the first.
  Link::Id open(Role role, std::uint32_t count);
  // Opens the workload's idle connections, and notes the time and the broker's memory that they took.
  void open_idle(const Meter& meter, Result& result);

  // Sends whole frames, keeping what the link has no room for.
  void send(Link::Id id, std::string_view frames);
  // Sends as many frames of `frame_bytes` each as the link has room for, and returns how many.
  std::size_t send_some(Link::Id id, std::string_view frames, std::size_t frame_bytes);

  // Writes kept output, and reads once from each connection that has input. Returns whether any came.
  bool turn(Reader& reader);

  // The driver's decode(), which also deals with welcomes and pings.
  Unit decode(Link::Id id, std::string_view input);

 private:
  struct Connection {
    Peer peer;
    std::string unread{};  // The start of a unit.
    std::string unsent{};
  };

  void receive(Link::Id id, Reader& reader);
  void keep(Link::Id id, std::string_view bytes);
  void await_welcomes(std::size_t may_remain);

  Link& link_;
  Driver& driver_;
  const Workload& workload_;
  std::vector<Connection> connections_;
  std::vector<Link::Id> blocked_;  // Those with unsent output.
  std::size_t welcomed_ = 0;
  std::uint32_t idle_opened_ = 0;
  std::vector<char> buffer_;  // Shared, so that it stays in the cache however many connections there are.
};

}  // namespace mxbench
