// A transport that costs nothing: it gives the input that it is handed, and takes all output.
#pragma once

#include <utility>

#include "dataplane/transport/transport.h"

namespace mxbench::micro {

class FreeTransport final : public mx::dataplane::Transport {
 public:
  void start(mx::dataplane::StreamEvents& given) override { events = &given; }
  bool poll(mx::dataplane::Instant) override {
    if (input.empty()) return false;
    events->on_data(0, std::exchange(input, {}));
    return true;
  }
  void send(std::span<mx::dataplane::Send> sends) override {
    for (mx::dataplane::Send& send : sends) sent_bytes += send.taken = send.bytes;
  }
  void wait(mx::dataplane::Duration) override {}
  void wake() override {}
  void stop_reading(mx::dataplane::StreamId) override {}
  void resume_reading(mx::dataplane::StreamId) override {}
  void shutdown_output(mx::dataplane::StreamId) override {}
  void close(mx::dataplane::StreamId) override {}
  std::size_t unacknowledged_bytes(mx::dataplane::StreamId) override { return 0; }
  bool is_dead(mx::dataplane::StreamId) override { return false; }
  void stop_accepting() override {}
  std::uint64_t accept_failures() const override { return 0; }

  mx::dataplane::StreamEvents* events = nullptr;
  std::string_view input;  // for stream 0
  mx::dataplane::StreamId streams = 0;
  std::uint64_t sent_bytes = 0;
};

}  // namespace mxbench::micro
