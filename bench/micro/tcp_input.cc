// The user-space TCP's input: segments in order on an established connection, checksums verified in software.
#include <benchmark/benchmark.h>

#include "dataplane/tcp/frame_cutter.h"
#include "dataplane/tcp/stack.h"

namespace mxbench::micro {
namespace {

using namespace mx::tcp;

class End final : public Link, public Application {
 public:
  explicit End(std::uint8_t host)
      : stack({.mac = {2, 0, 0, 0, 0, host}, .address = 0x0A000000U + host}, *this, *this, counters_) {}

  bool send(const OutgoingFrame& frame) override {
    sent.push_back(FrameCutter(frame).take_frame());
    return true;
  }
  void on_open(Connection& opened) override { connection = &opened; }
  void on_data(Connection&, std::string_view bytes) override { received_bytes += std::ssize(bytes); }
  void on_end_of_stream(Connection&) override {}
  void on_writable(Connection&) override {}
  void on_failure(Connection&, Failure) override {}

  void pass_to(End& other, Time now) {
    stack.advance(now);
    stack.flush(now);
    for (const std::string& frame : std::exchange(sent, {})) other.stack.receive(frame, now);
  }

 private:
  Counters counters_;

 public:
  Stack stack;
  Connection* connection = nullptr;
  std::vector<std::string> sent;
  std::int64_t received_bytes = 0;
};

// An iteration is one segment with this much payload.
void tcp_input(benchmark::State& state) {
  constexpr int kSegmentsPerTurn = 8;
  End client(1);
  End server(2);
  Time now{};
  const auto exchange = [&] {
    now += std::chrono::milliseconds(1);
    server.pass_to(client, now);
    client.pass_to(server, now);
  };
  server.stack.listen(1980);
  client.stack.connect({0x0A000002, 1980}, now);
  for (int turn = 0; turn < 10; ++turn) exchange();
  if (client.connection == nullptr) return state.SkipWithError("no connection");

  const std::string payload(state.range(), 'x');
  while (state.KeepRunningBatch(kSegmentsPerTurn)) {
    for (int segment = 0; segment < kSegmentsPerTurn; ++segment) {
      client.connection->send(payload);
      client.stack.flush(now);
    }
    const auto start = std::chrono::steady_clock::now();
    for (const std::string& frame : client.sent) server.stack.receive(frame, now);
    server.stack.flush(now);
    state.SetIterationTime(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    client.sent.clear();
    exchange();
  }
  if (server.received_bytes < state.iterations() * state.range()) state.SkipWithError("not every byte arrived");
}
BENCHMARK(tcp_input)->Arg(136)->Arg(1448)->UseManualTime();

}  // namespace
}  // namespace mxbench::micro
