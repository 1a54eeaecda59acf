// A transport over strings. It throws when a shard breaks the contract of transport.h.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <stdexcept>
#include <vector>

#include "dataplane/shard/counters.h"
#include "dataplane/transport/transport.h"

namespace mx::rig {

inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

struct Socket {
  // Set by the peer.
  proto::SocketAddress remote;
  std::string input;
  bool input_ended = false;
  bool reset = false;
  std::size_t room_bytes = SIZE_MAX;  // what it will still take
  bool tells_writable = true;
  std::size_t begins_on_bytes = 0;  // of what it does not take, as TLS does
  std::size_t unacknowledged_bytes = 0;
  int local_descriptor = -1;  // of the real socket, if it came by a LocalListener

  // Set by the transport.
  std::string output;
  std::string begun;
  std::size_t handed_bytes = 0;     // of `input`
  std::size_t discarded_bytes = 0;  // of those, as the shard counted them at the close
  unsigned late_reads = 0;          // that still come although it is paused
  bool paused = false;
  bool blocked = false;
  bool write_failed = false;
  bool end_told = false;
  bool output_ended = false;
  bool closed = false;
};

// How the network misbehaves. By default it does not.
struct Weather {
  // How much of what is there the next read brings; 0 leaves it for a later poll.
  std::function<std::size_t(std::size_t available_bytes)> read_size = std::identity();
  // Whether the next read goes to the shard's input_space().
  std::function<bool()> reads_in_place = [] { return true; };
  // Called in the middle of a shard's turn, where other threads would be running.
  std::function<void()> meanwhile = [] {};
  unsigned reads_after_pause = 0;
};

class FakeTransport final : public dataplane::Transport {
 public:
  FakeTransport(const Weather& weather, const dataplane::ShardCounters& counters)
      : weather_(weather), counters_(counters) {}

  void connect(Socket& socket);
  bool has_events() const;

  void start(dataplane::StreamEvents& events) override { events_ = &events; }
  bool poll(dataplane::Instant now) override;
  void wait(dataplane::Duration timeout) override { waits_until = polled_at_ + timeout; }
  void wake() override { woken = true; }
  void send(std::span<dataplane::Send> sends) override;
  void stop_reading(dataplane::StreamId stream) override;
  void resume_reading(dataplane::StreamId stream) override { open_socket(stream).paused = false; }
  void limit_reads(std::size_t max_bytes) override { read_limit_bytes_ = max_bytes; }
  void shutdown_output(dataplane::StreamId stream) override { open_socket(stream).output_ended = true; }
  void close(dataplane::StreamId stream) override;
  std::size_t unacknowledged_bytes(dataplane::StreamId stream) override {
    return open_socket(stream).unacknowledged_bytes;
  }
  bool is_dead(dataplane::StreamId stream) override;
  bool send_descriptor(dataplane::StreamId stream, std::string_view bytes, int descriptor) override;
  void stop_accepting() override { accepting_ = false; }
  std::uint64_t accept_failures() const override { return 0; }

  std::optional<dataplane::Instant> waits_until;  // wait() returns at once, and leaves the sleeping to the rig
  bool woken = false;

 private:
  Socket& open_socket(dataplane::StreamId stream);
  void accept(Socket& socket);
  void serve(dataplane::StreamId stream, Socket& socket);

  const Weather& weather_;
  const dataplane::ShardCounters& counters_;
  dataplane::StreamEvents* events_ = nullptr;
  std::deque<Socket*> arriving_;
  std::vector<Socket*> streams_;  // null where closed
  std::vector<char> buffer_ = std::vector<char>(dataplane::kReadBudgetBytes);
  std::size_t read_limit_bytes_ = SIZE_MAX;
  dataplane::Instant polled_at_;
  std::uint64_t discarded_bytes_ = 0;
  bool accepting_ = true;
};

}  // namespace mx::rig
