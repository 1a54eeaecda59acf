// Points one SDK client at the brokers that the properties name. The device's thread.
#include "client/libraries/device/link.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/libraries/flow/routing.h"
#include "multiplexer/endpoint.h"

namespace multiplexer::device {

Link::Link(const LinkSettings& settings, ThreadedClient::MessageSink sink)
    : client_(settings.peer_type, std::move(sink), settings.client_options) {
  client_.set_routing(flow::rule_routing(false));
}

bool Link::reach(const Addresses& addresses) {
  for (const auto& address : addresses_) {
    if (std::find(addresses.begin(), addresses.end(), address) == addresses.end()) {
      client_.disconnect(address.first, address.second);
    }
  }
  addresses_ = addresses;
  return client_.connect_all(addresses, static_cast<float>(CONNECT_RETRY_INTERVAL.count())) > 0;
}

std::string Link::trouble() const {
  std::vector<std::string> causes;
  for (const auto& [host, port] : addresses_) {
    const std::string cause = client_.connection_error(host, port);
    causes.push_back(fmt::format("{} ({})", format_endpoint(host, port), cause.empty() ? "no answer yet" : cause));
  }
  return causes.empty() ? "has no address" : fmt::format("has no broker at {}", fmt::join(causes, " or "));
}

}  // namespace multiplexer::device
