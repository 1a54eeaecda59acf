#include "control/shared_memory.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>

#include "control/process/host.h"
#include "dataplane/shard/shared_state.h"
#include "dataplane/transport/kernel/sockets.h"
#include "dataplane/transport/shared_memory/shared_memory_transport.h"
#include "proto/ring_memory.h"
#include "proto/text.h"

namespace mx::control {
namespace {

// Each takes a descriptor, and one of the 65,530 mappings that Linux allows a process by default.
std::size_t most_ring_peers(const dataplane::Settings& settings) {
  return std::min<std::uint64_t>(
      {16'384, raise_descriptor_limit() / 8,
       static_cast<std::uint64_t>(settings.max_memory_bytes / 8 / dataplane::RingAllowance::kBytesOfAPeer)});
}

// Not a stream: a peer connects where its broker says, and that must not reach some other server on its host.
Descriptor packet_socket() {
  Descriptor made(or_throw(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "a Unix socket"));
  // The reader of a packet closes the descriptors in it, and a close can be made to wait. Linux 6.16 can refuse them.
  constexpr int kPassRights = 83;  // SO_PASSRIGHTS
  constexpr int kOff = 0;
  setsockopt(made.get(), SOL_SOCKET, kPassRights, &kOff, sizeof kOff);
  return made;
}

bool is_left_by_a_dead_broker(const std::string& path, const proto::UnixAddress& address) {
  std::error_code ignored;
  return std::filesystem::is_socket(std::filesystem::symlink_status(path, ignored)) &&
         connect(packet_socket().get(), address.get(), address.size) != 0 && errno == ECONNREFUSED;
}

}  // namespace

void SharedMemory::check_path(const std::string& path) {
  constexpr std::size_t kMostPathBytes = sizeof(sockaddr_un::sun_path) - sizeof ".255";
  if (!path.starts_with('/')) throw std::invalid_argument("expected an absolute path, since peers are told it");
  if (path.size() > kMostPathBytes)
    throw std::invalid_argument(fmt::format("the path of a Unix socket has {} bytes at most", kMostPathBytes));
}

SharedMemory::SharedMemory(const std::string& path, dataplane::SharedState& shared)
    : allowance_(most_ring_peers(shared.settings), shared.settings.shards, shared.memory) {
  const std::string base = path.empty() ? '\0' + fmt::format("mxd-{}", shared.settings.broker_id) : path;
  for (unsigned shard = 0; shard < shared.settings.shards; ++shard)
    listen_at(shard == 0 ? base : base + '.' + std::to_string(shard));
}

// Every user may connect: what lets one in is the secret, which only an admitted peer has.
void SharedMemory::listen_at(const std::string& name) {
  const bool is_path = name.front() != '\0';
  const std::string failure =
      is_path ? "cannot listen on --shared-memory-socket " + proto::printable(name) : "cannot listen on a Unix socket";
  const proto::UnixAddress address = proto::unix_address(name).value();
  Descriptor listener = packet_socket();
  const auto binds = [&] {
    if (is_path && is_left_by_a_dead_broker(name, address)) unlink(name.c_str());
    return bind(listener.get(), address.get(), address.size) == 0;
  };
  or_throw(dataplane::bind_patiently(binds) ? 0 : -1, failure);
  names_.emplace_back(name);
  or_throw(listen(listener.get(), SOMAXCONN), failure);
  if (is_path) or_throw(chmod(name.c_str(), 0666), failure);
  listeners_.push_back(std::move(listener));
}

// By now a successor may listen there.
SharedMemory::Name::~Name() {
  try {
    if (text.front() != '\0' && is_left_by_a_dead_broker(text, proto::unix_address(text).value())) unlink(text.c_str());
  } catch (const std::exception&) {  // with no descriptor to be had, the next broker removes it
  }
}

std::unique_ptr<dataplane::Transport> SharedMemory::wrap(unsigned shard,
                                                         std::unique_ptr<dataplane::Transport> transport,
                                                         dataplane::SocketTransport& kernel) {
  kernel.accept_locally(std::move(listeners_.at(shard)));
  return dataplane::with_shared_memory(std::move(transport), names_.at(shard).text, allowance_);
}

void SharedMemory::add_metrics(std::vector<BackendMetric>& metrics) const {
  const auto add = [&](const char* name, const char* help, std::uint64_t value) {
    metrics.push_back({name, help, {}, static_cast<double>(value)});
  };
  add("mx_shared_memory_peers", "Peers that have rings in shared memory.", allowance_.peers());
  add("mx_shared_memory_peers_limit", "The most that may have.", allowance_.most_peers());
  add("mx_shared_memory_refusals_total", "Peers that stayed on TCP because no rings could be had.",
      allowance_.refusals);
}

}  // namespace mx::control
