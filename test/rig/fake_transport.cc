#include "test/rig/fake_transport.h"

#include <algorithm>
#include <cstring>

#include "proto/ring_memory.h"

namespace mx::rig {
namespace {

using dataplane::StreamId;

bool is_writable(const Socket& socket) {
  return socket.blocked && (socket.reset || (socket.room_bytes > 0 && socket.tells_writable));
}

bool has_data(const Socket& socket) {
  return socket.handed_bytes < socket.input.size() && (!socket.paused || socket.late_reads > 0);
}

bool has_end(const Socket& socket) {
  return (socket.input_ended || socket.reset) && socket.handed_bytes == socket.input.size() && !socket.paused &&
         !socket.end_told;
}

std::size_t write_to(Socket& socket, std::span<const iovec> parts) {
  std::size_t taken = 0;
  for (const iovec& part : parts) {
    const std::size_t size = socket.reset ? 0 : std::min(part.iov_len, socket.room_bytes);
    socket.output.append(static_cast<const char*>(part.iov_base), size);
    socket.room_bytes -= size;
    taken += size;
  }
  return taken;
}

}  // namespace

void FakeTransport::connect(Socket& socket) {
  if (accepting_) {
    arriving_.push_back(&socket);
  } else {
    socket.closed = true;
  }
}

bool FakeTransport::has_events() const {
  for (const Socket* const socket : streams_) {
    if (socket != nullptr && (is_writable(*socket) || has_data(*socket) || has_end(*socket))) return true;
  }
  return !arriving_.empty();
}

bool FakeTransport::poll(dataplane::Instant now) {
  polled_at_ = now;
  weather_.meanwhile();
  if (!has_events()) return false;
  for (; !arriving_.empty(); arriving_.pop_front()) accept(*arriving_.front());
  for (StreamId stream = 0; stream < streams_.size(); ++stream) {
    if (streams_[stream] != nullptr) serve(stream, *streams_[stream]);
  }
  weather_.meanwhile();
  return true;
}

// The lowest free number, so that stale handles soon meet another connection.
void FakeTransport::accept(Socket& socket) {
  const StreamId stream = std::find(streams_.begin(), streams_.end(), nullptr) - streams_.begin();
  if (stream == streams_.size()) streams_.emplace_back();
  streams_[stream] = &socket;
  events_->on_open(stream, socket.remote,
                   socket.local_descriptor < 0 ? dataplane::Listener::kPlain : dataplane::Listener::kLocal);
}

void FakeTransport::serve(StreamId stream, Socket& socket) {
  if (is_writable(socket)) {
    socket.blocked = false;
    events_->on_writable(stream);
  }
  for (std::size_t budget = dataplane::kReadBudgetBytes; budget > 0 && !socket.closed && has_data(socket);) {
    const std::span<char> space = weather_.reads_in_place() ? events_->input_space(stream) : std::span(buffer_);
    const std::size_t size = weather_.read_size(
        std::min({budget, socket.input.size() - socket.handed_bytes, space.size(), read_limit_bytes_}));
    if (size == 0) break;
    if (socket.paused) --socket.late_reads;
    socket.handed_bytes += socket.input.copy(space.data(), size, socket.handed_bytes);
    budget -= size;
    events_->on_data(stream, {space.data(), size});
    if (space.data() == buffer_.data()) std::memset(space.data(), '?', size);  // ours are valid during the call only
  }
  if (socket.closed || !has_end(socket)) return;
  socket.end_told = true;
  events_->on_end(stream, socket.reset);
}

void FakeTransport::send(std::span<dataplane::Send> sends) {
  weather_.meanwhile();
  for (dataplane::Send& send : sends) {
    Socket& socket = open_socket(send.stream);
    require(!socket.output_ended && !socket.write_failed, "a shard wrote to a stream whose output had ended");
    send.failed = socket.write_failed = socket.reset;
    send.taken = write_to(socket, send.parts);
    socket.blocked = !send.failed && send.taken < send.bytes;
    if (socket.begins_on_bytes == 0) continue;
    std::string offered;
    for (const iovec& part : send.parts) offered.append(static_cast<const char*>(part.iov_base), part.iov_len);
    require(offered.starts_with(socket.begun), "a shard did not offer again what the transport had begun on");
    send.begun = (socket.begun = offered.substr(send.taken, socket.begins_on_bytes)).size();
  }
}

void FakeTransport::stop_reading(StreamId stream) {
  Socket& socket = open_socket(stream);
  socket.paused = true;
  socket.late_reads = weather_.reads_after_pause;
}

void FakeTransport::close(StreamId stream) {
  Socket& socket = open_socket(stream);
  socket.closed = true;
  const std::uint64_t discarded_bytes = counters_.discarded_input_bytes.get();
  socket.discarded_bytes = discarded_bytes - std::exchange(discarded_bytes_, discarded_bytes);
  streams_[stream] = nullptr;
}

bool FakeTransport::send_descriptor(StreamId stream, std::string_view bytes, int descriptor) {
  return proto::send_with_descriptor(open_socket(stream).local_descriptor, bytes, descriptor);
}

bool FakeTransport::is_dead(StreamId stream) {
  const Socket& socket = open_socket(stream);
  return socket.input_ended || socket.reset;
}

Socket& FakeTransport::open_socket(StreamId stream) {
  require(stream < streams_.size() && streams_[stream] != nullptr, "a shard used a stream that is closed");
  return *streams_[stream];
}

}  // namespace mx::rig
