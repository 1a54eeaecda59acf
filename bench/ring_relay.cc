// Bare rings through a relay, the least that a broker in shared memory can cost: the relay, and the generator's Link to
// it. Neither ever sleeps, frames, sums or routes. Each on its main thread.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>

#include <deque>
#include <vector>

#include "bench/servers.h"
#include "bench/sockets.h"
#include "proto/ring_memory.h"

namespace mxbench {
namespace {

struct RingEnd {
  RingEnd(const Descriptor& file, bool is_relays) : memory(mapped(file)), is_relays(is_relays) {}

  static mx::proto::MappedRings mapped(const Descriptor& file) {
    mx::proto::MappedRings rings = mx::proto::map_rings(file.get());
    if (rings == nullptr)
      throw std::runtime_error("cannot map the relay's rings: is it `relay --rings`, on this host?");
    return rings;
  }
  std::size_t send(std::string_view bytes) {
    const iovec part{const_cast<char*>(bytes.data()), bytes.size()};
    return output.write({&part, 1}, bytes.size()).value();
  }
  std::size_t receive(std::span<char> room) { return input.unread().value() != 0 ? input.read(room) : 0; }

  const mx::proto::MappedRings memory;
  const bool is_relays;
  mx::proto::RingReader input{is_relays ? memory->to_broker : memory->to_peer,
                              is_relays ? memory->to_broker_data : memory->to_peer_data};
  mx::proto::RingWriter output{is_relays ? memory->to_peer : memory->to_broker,
                               is_relays ? memory->to_peer_data : memory->to_broker_data};
  char side = 0;
};

class RingsLink final : public Link {
 public:
  // The relay answers a connection with a path to a new pair of rings.
  Id connect(const Address& address) override {
    const Descriptor socket = connect_to(address);
    std::array<char, 64> path{};
    send_all(socket, "?");
    if (recv(socket.get(), path.data(), path.size() - 1, MSG_WAITALL) < 0) throw_errno("the relay's answer");
    ends_.emplace_back(Descriptor(open(path.data(), O_RDWR | O_CLOEXEC)), false);
    return static_cast<Id>(ends_.size() - 1);
  }
  std::size_t send(Id id, std::string_view bytes) override { return ends_[id].send(bytes); }
  std::size_t receive(Id id, std::span<char> buffer) override { return ends_[id].receive(buffer); }
  std::span<const Id> poll() override {
    readable_.clear();
    for (Id id = 0; id < ends_.size(); ++id) {
      if (ends_[id].input.unread() != 0) readable_.push_back(id);
    }
    return readable_;
  }
  void mute(Id /*id*/) override { throw std::runtime_error("bare rings have no stalled consumers"); }

 private:
  static void send_all(const Descriptor& socket, std::string_view bytes) {
    if (::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) throw_errno("the relay");
  }

  std::deque<RingEnd> ends_;
  std::vector<Id> readable_;
};

}  // namespace

std::unique_ptr<Link> make_rings_link() { return std::make_unique<RingsLink>(); }

void serve_ring_relay(const Address& address, std::size_t buffer_bytes) {
  const Descriptor listener = listen_on(address);
  std::vector<Descriptor> files;
  std::deque<RingEnd> ends;
  while (ends.size() < 2) {
    const Descriptor socket(mx::or_throw(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
    if (char asked = 0; recv(socket.get(), &asked, 1, 0) != 1) continue;
    RingEnd& end = ends.emplace_back(files.emplace_back(mx::proto::make_ring_file()), true);
    const std::string path = fmt::format("/proc/{}/fd/{}", getpid(), files.back().get());
    send(socket.get(), path.data(), path.size(), MSG_NOSIGNAL);
    end.send({&kRelayWelcome, 1});
  }
  std::vector<char> buffer(buffer_bytes);
  for (std::size_t turn = 0;; ++turn) {
    RingEnd& from = ends[turn % 2];
    std::string_view bytes(buffer.data(), from.receive(buffer));
    if (!bytes.empty() && from.side == 0) {
      from.side = bytes.front();
      bytes.remove_prefix(1);
    }
    while (!bytes.empty()) bytes.remove_prefix(ends[1 - turn % 2].send(bytes));
  }
}

}  // namespace mxbench
