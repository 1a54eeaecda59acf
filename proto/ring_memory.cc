#include "proto/ring_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace mx::proto {
namespace {

constexpr int kRingSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

// Its control data has room for one descriptor and no more, so the kernel closes any others.
struct DescriptorPacket {
  explicit DescriptorPacket(std::span<char> bytes) : part{bytes.data(), bytes.size()} {}
  DescriptorPacket(const DescriptorPacket&) = delete;

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  iovec part;
  msghdr message{
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

void UnmapRings::operator()(SharedRings* rings) const { munmap(rings, sizeof(SharedRings)); }

Descriptor make_ring_file() {
  Descriptor file(memfd_create("mxd-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool made =
      file && ftruncate(file.get(), sizeof(SharedRings)) == 0 && fcntl(file.get(), F_ADD_SEALS, kRingSeals) == 0;
  return made ? std::move(file) : Descriptor();
}

MappedRings map_rings(int file) {
  struct stat status {};
  const int seals = fcntl(file, F_GET_SEALS);
  if (seals < 0 || (seals & kRingSeals) != kRingSeals || fstat(file, &status) != 0 ||
      status.st_size != sizeof(SharedRings)) {
    return nullptr;
  }
  void* const memory = mmap(nullptr, sizeof(SharedRings), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return nullptr;
  MappedRings rings(static_cast<SharedRings*>(memory));
  return madvise(memory, sizeof(SharedRings), MADV_DONTFORK) == 0 ? std::move(rings) : nullptr;
}

std::optional<UnixAddress> unix_address(std::string_view name) {
  UnixAddress address{{.sun_family = AF_UNIX}, static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size())};
  if (name.empty() || name.size() >= sizeof address.storage.sun_path) return std::nullopt;
  name.copy(address.storage.sun_path, name.size());
  return address;
}

bool send_with_descriptor(int socket, std::string_view bytes, int descriptor) {
  DescriptorPacket packet({const_cast<char*>(bytes.data()), bytes.size()});
  cmsghdr* const header = CMSG_FIRSTHDR(&packet.message);
  header->cmsg_len = CMSG_LEN(sizeof descriptor);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  return sendmsg(socket, &packet.message, MSG_DONTWAIT | MSG_NOSIGNAL) == std::ssize(bytes);
}

ssize_t receive_with_descriptor(int socket, std::span<char> bytes, Descriptor& descriptor) {
  DescriptorPacket packet(bytes);
  const ssize_t result = recvmsg(socket, &packet.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  const cmsghdr* const header = result >= 0 ? CMSG_FIRSTHDR(&packet.message) : nullptr;
  if (int number = -1;
      header != nullptr && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof number)) {
    std::memcpy(&number, CMSG_DATA(header), sizeof number);
    descriptor = Descriptor(number);
  }
  return result;
}

}  // namespace mx::proto
