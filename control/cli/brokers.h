// The flags that say which brokers to reach and how: addresses, timeout, token and TLS. Main thread.
#pragma once

#include <set>

#include "control/cli/command.h"
#include "multiplexer/options.h"

namespace mx::cli {

using HostAndPort = std::pair<std::string, std::uint16_t>;

struct BrokerFlags {
  std::vector<std::string> addresses{"127.0.0.1:1980"};
  double timeout = 5;
  std::string token;
  std::optional<std::string> token_file;
  bool tls = false;
  multiplexer::TlsOptions tls_files;
  bool legacy_checksum = false;

  void declare(Command& command);

  // Both throw UsageError.
  std::vector<HostAndPort> endpoints() const;
  multiplexer::ClientOptions client_options() const;
};

// A host's addresses. A broker with one of each family must not be joined twice, so the families stand apart.
struct ResolvedHost {
  std::set<HostAndPort> v4;
  std::set<HostAndPort> v6;
  std::string error;  // when there are none
};

ResolvedHost resolve(const HostAndPort& endpoint);

std::string to_text(const HostAndPort& endpoint);

}  // namespace mx::cli
