// The envelope scan against libprotobuf, and the two checksums.
#include <benchmark/benchmark.h>

#include "bench/micro/events.h"
#include "proto/checksum.h"
#include "proto/envelope.h"

namespace mxbench::micro {
namespace {

void scan(benchmark::State& state) {
  const std::string body = event_body(100);
  for (auto _ : state) {
    mx::proto::Envelope envelope;
    benchmark::DoNotOptimize(mx::proto::scan_envelope(body, envelope));
    benchmark::DoNotOptimize(&envelope);
  }
}
BENCHMARK(scan);

void parse_with_libprotobuf(benchmark::State& state) {
  const std::string body = event_body(100);
  multiplexer::MultiplexerMessage message;
  for (auto _ : state) benchmark::DoNotOptimize(message.ParseFromString(body));
}
BENCHMARK(parse_with_libprotobuf);

void checksum(benchmark::State& state, mx::proto::Dialect dialect) {
  const std::string body = event_body(state.range());
  for (auto _ : state) benchmark::DoNotOptimize(mx::proto::checksum(dialect, body));
  state.SetBytesProcessed(state.iterations() * std::ssize(body));
}
BENCHMARK_CAPTURE(checksum, xxh3, mx::proto::Dialect::kCurrent)->Arg(100)->Arg(120)->Arg(1024)->Arg(65536);
BENCHMARK_CAPTURE(checksum, crc32, mx::proto::Dialect::kLegacy)->Arg(100)->Arg(1024)->Arg(65536);

}  // namespace
}  // namespace mxbench::micro
