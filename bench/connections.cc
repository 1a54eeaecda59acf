// The generator's connections: handshakes, unsent output, and input split into units. Generator thread only.
#include "bench/connections.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace mxbench {
namespace {

constexpr std::size_t kReadBytes = std::size_t{256} * 1024;
// Well under any listen backlog, since an overflow costs a second's wait for the SYN's retransmission.
constexpr std::size_t kMaxUnwelcomed = 100;

class HandshakeReader final : public Connections::Reader {
 public:
  explicit HandshakeReader(Connections& connections) : connections_(connections) {}

  std::size_t read(Link::Id id, Peer /*peer*/, std::string_view input) override {
    return connections_.decode(id, input).size;
  }

 private:
  Connections& connections_;
};

}  // namespace

Link::Id Connections::open(Role role, std::uint32_t count) {
  const auto first = static_cast<Link::Id>(connections_.size());
  const bool is_front = role == Role::kProducer || role == Role::kAsker;
  for (std::uint32_t index = 0; index < count; ++index) {
    const Peer peer{role, role == Role::kIdle ? idle_opened_++ : index};
    const Link::Id id = link_.connect(is_front ? workload_.address : workload_.consumer_address);
    connections_.push_back({peer});
    send(id, driver_.greeting(peer));
    await_welcomes(kMaxUnwelcomed);
  }
  await_welcomes(0);
  return first;
}

void Connections::open_idle(const Meter& meter, Result& result) {
  if (workload_.idle == 0) {
    return;
  }
  const auto rss_before = meter.rss_bytes();
  const auto start = Clock::now();
  open(Role::kIdle, workload_.idle);
  result.idle_connect_time = Clock::now() - start;
  if (const auto rss_after = meter.rss_bytes(); rss_before && rss_after) {
    result.rss_bytes_per_idle_connection = (*rss_after - *rss_before) / workload_.idle;
  }
}

void Connections::await_welcomes(std::size_t may_remain) {
  HandshakeReader reader(*this);
  auto last_input = Clock::now();
  while (connections_.size() - welcomed_ > may_remain) {
    try {
      if (turn(reader)) {
        last_input = Clock::now();
      } else if (Clock::now() - last_input > workload_.patience) {
        throw std::runtime_error(fmt::format("no welcome came in {} s", workload_.patience.count()));
      }
    } catch (const std::runtime_error& error) {
      const char* hint = workload_.system == System::kMxd ? "is it an mxd whose rules include `mxbench rules`?"
                                                          : "is it the system that --system names?";
      throw std::runtime_error(fmt::format("the handshake failed: {}; {}", error.what(), hint));
    }
  }
}

void Connections::send(Link::Id id, std::string_view frames) {
  if (!frames.empty()) {
    keep(id, frames.substr(connections_[id].unsent.empty() ? link_.send(id, frames) : 0));
  }
}

std::size_t Connections::send_some(Link::Id id, std::string_view frames, std::size_t frame_bytes) {
  if (!connections_[id].unsent.empty()) {
    return 0;
  }
  const std::size_t taken = link_.send(id, frames);
  const std::size_t begun = (taken + frame_bytes - 1) / frame_bytes;
  keep(id, frames.substr(taken, begun * frame_bytes - taken));
  return begun;
}

void Connections::keep(Link::Id id, std::string_view bytes) {
  std::string& unsent = connections_[id].unsent;
  if (unsent.empty() && !bytes.empty()) {
    blocked_.push_back(id);
  }
  unsent.append(bytes);
}

bool Connections::turn(Reader& reader) {
  std::erase_if(blocked_, [this](Link::Id id) {
    std::string& unsent = connections_[id].unsent;
    return unsent.erase(0, link_.send(id, unsent)).empty();
  });
  const auto readable = link_.poll();
  for (const Link::Id id : readable) {
    receive(id, reader);
  }
  return !readable.empty();
}

void Connections::receive(Link::Id id, Reader& reader) {
  Connection& connection = connections_[id];
  const std::size_t kept = connection.unread.size();
  // Reading as much again as is kept makes the copying of a huge unit linear in its size.
  const std::size_t wanted = std::max(kReadBytes, kept);
  buffer_.resize(std::max(buffer_.size(), kept + wanted));
  const std::size_t received = link_.receive(id, std::span(buffer_).subspan(kept, wanted));
  if (received == 0) {
    return;
  }
  std::copy(connection.unread.begin(), connection.unread.end(), buffer_.begin());
  std::string_view input(buffer_.data(), kept + received);
  for (std::size_t done = 1; done > 0 && !input.empty(); input.remove_prefix(done)) {
    done = reader.read(id, connection.peer, input);
  }
  connection.unread.assign(input);
}

Unit Connections::decode(Link::Id id, std::string_view input) {
  const Unit unit = driver_.decode(input);
  if (unit.kind == Unit::Kind::kWelcome) {
    ++welcomed_;
    send(id, driver_.after_welcome(connections_[id].peer));
  } else if (unit.kind == Unit::Kind::kPing) {
    send(id, unit.bytes);
  }
  return unit;
}

}  // namespace mxbench
