// A client's settings, fixed when it is made, and how a message type is delivered. Times are seconds.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "multiplexer/defaults.h"

namespace multiplexer {

// TLS 1.3. The broker's certificate is always verified, and must name the host given to connect().
struct TlsOptions {
  std::string ca_file;           // PEM; empty for the system's authorities
  std::string certificate_file;  // PEM, with key_file: for a broker that asks for a client certificate
  std::string key_file;
  std::string server_name;  // the name to verify in place of the host
};

struct ClientOptions {
  std::string token;  // sent in each welcome, for a peer type with `token_sha256`
  std::optional<TlsOptions> tls;
  bool legacy_checksum = false;  // CRC-32, for Multiplexer brokers up to 3.0.0

  float busy_poll = 0;  // spin this long before each sleep; negative never sleeps

  // A bound on the bytes sent and not yet written or confirmed; 0 for none. At the bound a send waits, for its timeout
  // at most, and is then dropped as NO_ROOM. In a callback it never waits, and passes the bound.
  std::size_t max_held_bytes = DEFAULT_MAX_HELD_BYTES;
  bool wait_for_room = true;  // false drops at once

  // How long new traffic avoids a broker that came back while another is live, so that its consumers return first.
  float rejoin_delay = REJOIN_SECONDS;
  float connect_attempt = CONNECT_ATTEMPT_SECONDS;
  float heartbeat_interval = HEARTBEAT_SECONDS;
  float silence_timeout = SILENCE_SECONDS;

  // Replaces getaddrinfo(): a host name's IP addresses, in the order to try. Runs on a thread of its own.
  std::function<std::vector<std::string>(const std::string& host)> resolver;

  // What brokers call this peer in their logs and lists; empty for the program's name. At most 128 bytes, as is the
  // next.
  std::string name;
  // Stands for the instance id in OWNER, so that a peer which restarts under the same one gets the same partitions.
  std::string identity;

  bool shared_memory = true;  // false stays on TCP with a broker on this host too

  // As rejoin_delay, for a broker that is new in a dns+ name: the time that other clients get to learn of it.
  float join_delay = JOIN_SECONDS;
};

struct Delivery {
  bool batch = false;
  std::size_t max_records = DEFAULT_BATCH_MAX_RECORDS;
  std::size_t max_bytes = DEFAULT_BATCH_MAX_BYTES;
  float max_delay = 0;  // 0 waits only for an idle connection
  bool confirm = false;
  float retry_after = DEFAULT_RETRY_AFTER;
  float timeout = DEFAULT_TIMEOUT;  // from a batch's first message
};

}  // namespace multiplexer
