#include "control/cli/brokers.h"

#include <netdb.h>

#include "control/cli/output.h"
#include "multiplexer/endpoint.h"

namespace mx::cli {
namespace {

constexpr std::uint16_t kDefaultBrokerPort = 1980;
constexpr std::size_t kMaxTokenFileBytes = 65536;

// What an editor adds is no part of the token.
std::string read_token(const std::string& path) {
  std::string token = read_whole(path, kMaxTokenFileBytes);
  if (token.starts_with("\xEF\xBB\xBF")) token.erase(0, 3);
  token.erase(token.find_last_not_of("\r\n") + 1);
  if (token.empty()) throw UsageError("--token-file: " + path + " is empty");
  return token;
}

}  // namespace

void BrokerFlags::declare(Command& command) {
  command.texts("-M,--multiplexer", "HOST:PORT", addresses, "A broker; repeatable. A name means all its addresses");
  command.timeout(timeout, "How long to wait for a connection, and for an answer");
  command.text("--token", "TEXT", token, "The peer type's token; other users can see arguments")
      .environment("MX_TOKEN");
  command.text("--token-file", "FILE", token_file, "A file that holds the token; overrides --token");
  command.toggle("--tls", tls, "Use TLS, and verify the host's name; implied by the flags below");
  command.text("--tls-ca", "FILE", tls_files.ca_file, "Trust these authorities in place of the system's");
  Flag certificate = command.text("--tls-certificate", "FILE", tls_files.certificate_file, "A client certificate");
  certificate.needs(command.text("--tls-key", "FILE", tls_files.key_file, "Its private key").needs(certificate));
  command.text("--tls-server-name", "NAME", tls_files.server_name, "The name to verify in place of the host's");
  command.toggle("--legacy-checksum", legacy_checksum, "For Multiplexer brokers up to 3.0.0");
}

std::vector<HostAndPort> BrokerFlags::endpoints() const {
  std::vector<HostAndPort> all;
  for (const std::string& address : addresses) {
    try {
      all.push_back(multiplexer::parse_endpoint(address, kDefaultBrokerPort));
    } catch (const std::invalid_argument& error) {
      throw UsageError(std::string("--multiplexer: ") + error.what());
    }
    if (all.back().first.empty()) all.back().first = "127.0.0.1";
  }
  return all;
}

multiplexer::ClientOptions BrokerFlags::client_options() const {
  multiplexer::ClientOptions options{.token = token_file ? read_token(*token_file) : token,
                                     .legacy_checksum = legacy_checksum};
  if (tls || !tls_files.ca_file.empty() || !tls_files.certificate_file.empty() || !tls_files.server_name.empty()) {
    options.tls = tls_files;
  }
  return options;
}

ResolvedHost resolve(const HostAndPort& endpoint) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(endpoint.first.c_str(), nullptr, &hints, &first); error != 0) {
    return {.error = ::gai_strerror(error)};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, &::freeaddrinfo);
  ResolvedHost host;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    char text[NI_MAXHOST];
    if (::getnameinfo(each->ai_addr, each->ai_addrlen, text, sizeof text, nullptr, 0, NI_NUMERICHOST) != 0) continue;
    (each->ai_family == AF_INET ? host.v4 : host.v6).emplace(text, endpoint.second);
  }
  return host;
}

std::string to_text(const HostAndPort& endpoint) {
  return multiplexer::format_endpoint(endpoint.first, endpoint.second);
}

}  // namespace mx::cli
