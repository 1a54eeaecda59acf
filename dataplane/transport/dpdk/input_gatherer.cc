#include "dataplane/transport/dpdk/input_gatherer.h"

#include <cstring>
#include <utility>

#include "proto/invariant.h"

namespace mx::dataplane::dpdk {

InputGatherer::InputGatherer(std::size_t capacity_bytes, Space space, Deliver deliver)
    : space_of_(std::move(space)),
      deliver_(std::move(deliver)),
      capacity_bytes_(capacity_bytes),
      buffer_(std::make_unique_for_overwrite<char[]>(capacity_bytes)) {}

void InputGatherer::add(StreamId stream, std::string_view bytes, bool lasting) {
  MX_INVARIANT(stream_.value_or(stream) == stream && size() + bytes.size() <= capacity_bytes_);
  if (!std::exchange(stream_, stream) && lasting) {
    gathered_ = bytes;
    return;
  }
  if (spare_space().size() < bytes.size()) move_to({buffer_.get(), capacity_bytes_});
  if (char* const end = space_.data() + size(); end != bytes.data()) std::memmove(end, bytes.data(), bytes.size());
  gathered_ = {space_.data(), size() + bytes.size()};
}

std::span<char> InputGatherer::spare_space() {
  if (space_.empty()) {
    const std::span<char> offered = space_of_(*stream_);
    move_to(offered.size() > size() ? offered : std::span(buffer_.get(), capacity_bytes_));
  }
  return space_.subspan(size());
}

void InputGatherer::move_to(std::span<char> space) {
  space_ = space;
  gathered_ = {space.data(), gathered_.copy(space.data(), size())};
}

void InputGatherer::deliver() {
  if (!stream_) return;
  const StreamId stream = *stream_;
  const std::string_view bytes = gathered_;
  discard(stream);
  deliver_(stream, bytes);
}

void InputGatherer::discard(StreamId stream) {
  if (stream_ != stream) return;
  stream_.reset();
  gathered_ = {};
  space_ = {};
}

}  // namespace mx::dataplane::dpdk
