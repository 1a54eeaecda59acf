#include "dataplane/transport/shared_memory/peer_rings.h"

#include <sys/mman.h>

namespace mx::dataplane {
namespace {

void remove_whole_pages(char* begin, std::size_t bytes) {
  static const std::size_t page_bytes = sysconf(_SC_PAGESIZE);
  void* first = begin;
  if (std::align(page_bytes, page_bytes, first, bytes) != nullptr)
    madvise(first, bytes - bytes % page_bytes, MADV_REMOVE);
}

void remove_free_pages(proto::RingData& data, std::uint64_t written, std::size_t free_bytes) {
  const std::size_t offset = written % data.size();
  const std::size_t first = std::min(free_bytes, data.size() - offset);
  remove_whole_pages(&data[offset], first);
  remove_whole_pages(data.data(), free_bytes - first);
}

}  // namespace

// A peer that ignores the lock loses its own bytes.
bool PeerRings::give_up_pages() {
  const std::size_t output_room = output.room().value_or(0);
  remove_free_pages(memory_->to_peer_data, output.position(), output_room);
  proto::RingHeader& header = memory_->to_broker;
  if (header.pages_lock.exchange(1) != 0) return false;
  const std::size_t unread = input.unread().value_or(proto::kRingBytes);
  remove_free_pages(memory_->to_broker_data, input.position() + unread, proto::kRingBytes - unread);
  if (proto::kRingBytes - output_room + unread < kKeptBytes) moved_when_trimmed_ = moved_bytes();
  header.pages_lock.store(0);
  return proto::take_flag(header.writer_waits);
}

}  // namespace mx::dataplane
