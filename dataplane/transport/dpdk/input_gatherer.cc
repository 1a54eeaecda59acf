#include "dataplane/transport/dpdk/input_gatherer.h"

#include <utility>

#include "proto/invariant.h"

namespace mx::dataplane::dpdk {

InputGatherer::InputGatherer(std::size_t capacity_bytes, Space space, Deliver deliver)
    : capacity_bytes_(capacity_bytes),
      space_(std::move(space)),
      deliver_(std::move(deliver)),
      buffer_(std::make_unique_for_overwrite<char[]>(capacity_bytes)) {}

InputGatherer::Gathered& InputGatherer::grow(StreamId stream, std::size_t bytes) {
  if (stream >= streams_.size()) streams_.resize(stream + 1);
  Gathered& gathered = streams_[stream];
  if (gathered.bytes == 0) waiting_.push_back(stream);
  gathered.bytes += bytes;
  MX_INVARIANT(gathered.bytes <= capacity_bytes_);
  return gathered;
}

std::size_t InputGatherer::add_lasting(StreamId stream, std::string_view bytes) {
  Gathered& gathered = grow(stream, bytes.size());
  const auto added = static_cast<std::uint32_t>(pieces_.size());
  pieces_.push_back({bytes});
  (gathered.first == kNone ? gathered.first : pieces_[gathered.last].next) = added;
  gathered.last = added;
  return gathered.bytes;
}

std::size_t InputGatherer::add_copy(StreamId stream, std::string_view bytes) {
  grow(stream, bytes.size());
  move_pieces_to_buffer(stream);
  return buffered_bytes_ += bytes.copy(&buffer_[buffered_bytes_], bytes.size());
}

std::size_t InputGatherer::move_pieces(StreamId stream, char* to) {
  std::size_t size = 0;
  for (std::uint32_t at = std::exchange(streams_[stream].first, kNone); at != kNone; at = pieces_[at].next) {
    size += pieces_[at].bytes.copy(to + size, pieces_[at].bytes.size());
  }
  return size;
}

void InputGatherer::move_pieces_to_buffer(StreamId stream) {
  MX_INVARIANT(buffered_stream_ == kNone || buffered_stream_ == stream);
  buffered_stream_ = stream;
  buffered_bytes_ += move_pieces(stream, buffer_.get() + buffered_bytes_);
}

void InputGatherer::make_room_for(StreamId stream) {
  if (buffered_stream_ != kNone && buffered_stream_ != stream) deliver(buffered_stream_);
}

void InputGatherer::deliver(StreamId stream) {
  make_room_for(stream);
  if (stream >= streams_.size() || streams_[stream].bytes == 0) return;
  const Gathered& gathered = streams_[stream];
  std::string_view bytes = gathered.first != kNone ? pieces_[gathered.first].bytes : std::string_view();
  if (bytes.size() < gathered.bytes) {
    const std::span<char> space = buffered_stream_ == stream ? std::span<char>() : space_(stream);
    if (space.size() >= gathered.bytes) {
      bytes = {space.data(), move_pieces(stream, space.data())};
    } else {
      move_pieces_to_buffer(stream);
      bytes = {buffer_.get(), buffered_bytes_};
    }
  }
  discard(stream);
  deliver_(stream, bytes);
}

void InputGatherer::deliver_all() {
  for (const StreamId stream : waiting_) deliver(stream);
  waiting_.clear();
  pieces_.clear();
}

void InputGatherer::discard(StreamId stream) {
  if (stream < streams_.size()) streams_[stream] = {};
  if (buffered_stream_ != stream) return;
  buffered_stream_ = kNone;
  buffered_bytes_ = 0;
}

}  // namespace mx::dataplane::dpdk
