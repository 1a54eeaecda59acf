#include "control/monitor/monitor.h"

#include <fmt/core.h>

#include <asio/io_context.hpp>
#include <future>

#include "control/monitor/consumers.h"
#include "control/monitor/health.h"
#include "lib/http_server.h"
#include "multiplexer/endpoint.h"
#include "proto/text.h"

namespace mx::control {
namespace {

// Every node of a load balancer probes by itself, and some keep connections open ahead of need.
constexpr std::size_t kMaxMonitorConnections = 128;

// A target may be a whole URL (RFC 9112, 3.2.2), and `OPTIONS *` asks about the server as a whole.
std::string_view path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  const std::size_t scheme_end = target.starts_with('/') ? std::string_view::npos : target.find("://");
  if (scheme_end != std::string_view::npos)
    target.remove_prefix(std::min(target.find('/', scheme_end + 3), target.size()));
  return target.empty() || target == "*" ? "/" : target;
}

struct PeerRow {
  dataplane::PeerDescription peer;
  proto::SocketAddress address;
  dataplane::ConnectionReport figures;
  Dispatcher::Holds holds;
  PeerLabel label;
};

std::vector<PeerRow> match_with_peers(Registry& registry, const Dispatcher::Reports& reports) {
  std::vector<PeerRow> rows;
  for (const dataplane::ConnectionReport& report : reports.connections) {
    const Member* const member = registry.find(report.connection);
    if (member == nullptr || !member->registered) continue;
    const auto holds = reports.holds.find(report.connection.key());
    rows.push_back({member->peer,
                    {member->credentials.address, member->remote_port},
                    report,
                    holds != reports.holds.end() ? holds->second : Dispatcher::Holds(),
                    member->label()});
  }
  return rows;
}

// The id is a string, since JSON's numbers lose the low digits of one.
std::string to_json(const PeerRow& row, const dataplane::PeerType& type, bool is_consumer) {
  const auto& [peer, address, figures, holds, label] = row;
  return fmt::format(
      R"({{"id":"{}","type":{},"type_name":"{}","address":"{}","shard":{},)"
      R"("routing":{{"any":{},"all":{},"last_resort":{}}},"queued_messages":{},"queued_bytes":{},)"
      R"("received_messages":{},"received_bytes":{},"sent_messages":{},"sent_bytes":{},"dropped_messages":{},)"
      R"("held_senders":{},"held_seconds":{:.3f},"is_consumer":{},"shared_memory":{},{}}})",
      peer.id, type.number, proto::escaped(type.name), address.to_string(), unsigned{peer.connection.shard},
      peer.paths.any, peer.paths.all, peer.paths.last_resort, figures.queued_messages, figures.queued_bytes,
      figures.received_messages, figures.received_bytes, figures.sent_messages, figures.sent_bytes,
      figures.dropped_messages, holds.senders, dataplane::to_seconds(holds.time), is_consumer, figures.uses_rings,
      label.to_json());
}

}  // namespace

Monitor::Monitor(const HostAndPort& address, Sources sources) : sources_(std::move(sources)) {
  try {
    asio::io_context io;
    const asio::ip::tcp::endpoint endpoint =
        *asio::ip::tcp::resolver(io).resolve(address.first, std::to_string(address.second)).begin();
    server_ = std::make_unique<HttpServer>(
        endpoint, HttpTypedHandler([this](std::string_view target, std::string& body, std::string& content_type) {
          return answer(path_of(target), body, content_type);
        }),
        HttpServer::kDefaultTimeoutSeconds, kMaxMonitorConnections);
    address_ = multiplexer::format_endpoint(endpoint.address().to_string(), server_->port());
  } catch (const std::system_error& error) {
    throw std::runtime_error(fmt::format("cannot listen on --monitor-address {}: {}",
                                         multiplexer::format_endpoint(address.first, address.second),
                                         error.code().message()));
  }
}

Monitor::~Monitor() { closing_ = true; }

int Monitor::answer(std::string_view path, std::string& body, std::string& content_type) {
  const dataplane::SharedState& shared = sources_.context.shared;
  if (path == "/metrics") {
    content_type = "text/plain; version=0.0.4; charset=utf-8";
    body = render_metrics(shared, sources_.context.status.read(), sources_.network());
    return 200;
  }
  if (path == "/peers") {
    const int code = list_peers(body);
    if (code == 200) content_type = "application/json";
    return code;
  }
  if (path == "/") path = "/readyz";  // what most load balancers ask for unless they are told
  if (path != "/healthz" && path != "/readyz") {
    body = "try /healthz, /readyz, /metrics or /peers\n";
    return 404;
  }
  const Status status = sources_.context.status.read();
  if (lag_behind(shared, status.next_turn_due) >= kStalledAfter) {
    body = "the control thread has stalled\n";
  } else if (!shards_are_turning(shared, kStalledAfter)) {
    body = "a shard has stalled\n";
  } else if (path == "/readyz" && status.stopping) {
    body = "the multiplexer is stopping\n";
  } else {
    body = "ok\n";
    return 200;
  }
  return 503;
}

int Monitor::list_peers(std::string& body) {
  Context& context = sources_.context;
  const auto promise = std::make_shared<std::promise<std::vector<PeerRow>>>();
  std::future<std::vector<PeerRow>> future = promise->get_future();
  sources_.run_on_control_thread([&context, promise] {
    context.shards.survey_all([&context, promise](const Dispatcher::Reports& reports) {
      promise->set_value(match_with_peers(context.registry, reports));
    });
  });
  const auto deadline = std::chrono::steady_clock::now() + kStalledAfter;
  while (future.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    if (!closing_ && std::chrono::steady_clock::now() < deadline) continue;
    body = closing_ ? "the multiplexer is stopping\n" : "a thread has stalled\n";
    return 503;
  }
  std::vector<PeerRow> rows = future.get();
  std::sort(rows.begin(), rows.end(), [](const PeerRow& a, const PeerRow& b) { return a.peer.id < b.peer.id; });
  const std::shared_ptr<const dataplane::RulesTable> rules = context.status.read().rules;
  const std::vector<bool> routed_to = types_routed_to(*rules);
  body = "[";
  for (const PeerRow& row : rows) {
    body.append(body.size() > 1 ? ",\n" : "")
        .append(to_json(row, rules->peer_types()[row.peer.type], routed_to[row.peer.type]));
  }
  body += "]\n";
  return 200;
}

}  // namespace mx::control
