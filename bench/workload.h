// What one run of mxbench does, and what it found. Plain data.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "bench/histogram.h"
#include "bench/link.h"

namespace mxbench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

enum class System { kMxd, kNats, kRedis, kZenoh, kZeromq, kRelay };
enum class Shape { kStream, kRoundTrip, kMixed, kQuotes };
enum class Fresh { kNo, kLatest, kRetain };
enum class SdkClient { kThreaded, kPolled, kSync };
enum class Whom { kAll, kAny, kOwner };

struct Workload {
  System system = System::kMxd;
  Shape shape = Shape::kStream;
  Address address;           // Where producers and askers connect.
  Address consumer_address;  // Where all others do: the same, but for a ZeroMQ proxy.
  std::size_t payload_bytes = 100;
  Seconds warmup{0.2};
  Seconds duration{2};
  Seconds patience{10};       // A run fails after this long without progress.
  std::uint32_t idle = 0;     // Connections that only complete their handshake.
  std::uint32_t spacers = 0;  // Idle connections opened between the senders and the receivers.
  bool library = false;       // Through the system's client library, not raw sockets.
  SdkClient client = SdkClient::kThreaded;
  bool shared_memory = true;  // The SDK may move to it.

  // Round trips.
  std::uint32_t askers = 1;

  // Streams.
  std::uint32_t consumers = 1;
  Whom whom = Whom::kAll;
  std::uint32_t window = 0;        // Most messages in flight; 0 derives it from their size.
  double rate = 0;                 // Messages offered each second; 0 is as many as are taken.
  bool stops_when_behind = false;  // A broker that cannot keep up with that shows in the rate.
  std::uint32_t keys = 0;          // Distinct keys that recur.
  bool new_keys = false;           // No key recurs.
  std::uint32_t patterns = 0;
  std::uint32_t types = 0;               // mxd's events take this many of the rules' extra types in turn.
  std::optional<std::uint32_t> stalled;  // Consumers that never read. When set, the broker may drop for them.
  std::uint32_t senders = 1;             // Threads that share the sending client.
  bool batch = false;
  bool confirm = false;
  bool whole_messages = false;  // The SDK sends and receives MultiplexerMessage objects, not views.

  Fresh fresh = Fresh::kNo;

  // Quotes.
  Seconds slow_work{200e-6};  // The slow consumer's for each quote. With 0 there is no such consumer.
  bool times_fast = false;    // The result is the fast consumer's.

  [[nodiscard]] bool keyed() const { return keys > 0 || new_keys; }
};

struct Result {
  std::uint64_t messages = 0;    // Events sent, or round trips completed.
  std::uint64_t deliveries = 0;  // Copies that arrived; a round trip has two.
  Seconds elapsed{};
  Seconds generator_busy{};
  Histogram latency_ns;
  std::optional<std::size_t> frame_bytes;  // Of each event of a stream, as it is sent.
  std::string tls_cipher;                  // By OpenSSL's name; empty without TLS.

  // Known only when the Meter can see the broker.
  std::optional<Seconds> broker_cpu;
  std::optional<Seconds> broker_busy;
  std::optional<double> broker_rss_bytes;
  std::optional<double> rss_bytes_per_idle_connection;

  std::optional<Seconds> idle_connect_time;

  // Whether the generator worked most of the time, and more than a broker that had time to spare (or may have had).
  [[nodiscard]] bool generator_was_limit() const {
    const Seconds broker = broker_busy.value_or(broker_cpu.value_or(Seconds{}));
    return generator_busy > 0.6 * elapsed && generator_busy > broker && broker < 0.9 * elapsed;
  }
};

}  // namespace mxbench
