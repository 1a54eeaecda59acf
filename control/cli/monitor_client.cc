#include "control/cli/monitor_client.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <cmath>
#include <sstream>

#include "control/cli/command.h"
#include "multiplexer/endpoint.h"
#include "proto/bounds.h"

namespace mx::cli {
namespace {

constexpr std::uint16_t kDefaultMonitorPort = 1981;
constexpr std::size_t kMaxAnswerBytes = 256 * proto::kMiB;

std::size_t append_answer(char* bytes, std::size_t /*one*/, std::size_t count, void* answer) {
  return static_cast<std::string*>(answer)->append(bytes, count).size() <= kMaxAnswerBytes ? count : 0;
}

// Reads a label's value, from after its opening quote.
std::string read_label_value(std::istream& line) {
  std::string value;
  for (char byte = 0; line.get(byte) && byte != '"'; value += byte) {
    if (byte == '\\' && line.get(byte) && byte == 'n') byte = '\n';
  }
  return value;
}

// One line of Prometheus's text format: name{label="value",...} number
void add_sample(const std::string& text, Metrics& metrics) {
  const std::size_t name_end = text.find_first_of("{ ");
  if (text.starts_with('#') || name_end == std::string::npos) return;
  std::istringstream line(text.substr(name_end));
  Sample sample;
  for (int separator = line.get(); separator == '{' || separator == ','; separator = line.get()) {
    if (line.peek() == '}') continue;
    std::string label;
    std::getline(line, label, '=').ignore();
    sample.labels[label] = read_label_value(line);
  }
  if (line >> sample.value) metrics[text.substr(0, name_end)].push_back(std::move(sample));
}

}  // namespace

std::string holding_notice(const Json& peer) {
  const unsigned held = peer.value("held_senders", 0U);
  return fmt::format(
      "{} {} at {} reads too slowly, and {}", peer.value("type_name", ""), peer.value("id", ""),
      peer.value("monitor", ""),
      held == 0 ? "held senders back" : fmt::format("holds {} sender{} back", held, held == 1 ? "" : "s"));
}

std::vector<std::string> label_cells(const Json& peer) {
  const unsigned pid = peer.value("pid", 0U);
  std::vector<std::string> cells{peer.value("name", ""), peer.value("host", ""), pid != 0 ? std::to_string(pid) : "",
                                 peer.value("sdk_version", ""), peer.value("filters", "")};
  std::replace(cells.begin(), cells.end(), std::string(), std::string("-"));
  return cells;
}

MonitorClient::MonitorClient(const std::string& address, double timeout_seconds) : timeout_seconds_(timeout_seconds) {
  try {
    const auto [host, port] = multiplexer::parse_endpoint(address, kDefaultMonitorPort);
    address_ = multiplexer::format_endpoint(host.empty() ? "127.0.0.1" : host, port);
  } catch (const std::invalid_argument& error) {
    throw UsageError(std::string("--monitor-address: ") + error.what());
  }
}

std::string MonitorClient::get(const std::string& path) const {
  const std::string url = "http://" + address_ + path;
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), &curl_easy_cleanup);
  std::string answer;
  char cause[CURL_ERROR_SIZE] = "";
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");  // like -M, the address is reached directly
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, std::lround(std::clamp(timeout_seconds_ * 1000, 1.0, 2e9)));
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, cause);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append_answer);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &answer);
  if (const CURLcode result = curl_easy_perform(curl.get()); result != CURLE_OK) {
    throw std::runtime_error(fmt::format("{}: {}; is that the broker's --monitor-address?", url,
                                         *cause != 0 ? cause : curl_easy_strerror(result)));
  }
  return answer;
}

Json MonitorClient::peers() const {
  Json peers = Json::parse(get("/peers"), nullptr, false);
  const auto is_peer = [](const Json& peer) { return peer.contains("id") && peer.contains("type_name"); };
  if (!peers.is_array() || !std::all_of(peers.begin(), peers.end(), is_peer)) {
    throw std::runtime_error(address_ + " is no mxd monitor: its /peers is no list of peers");
  }
  return peers;
}

Metrics MonitorClient::metrics() const {
  Metrics metrics;
  std::istringstream text(get("/metrics"));
  for (std::string line; std::getline(text, line);) add_sample(line, metrics);
  if (!metrics.contains("mx_build_info")) {
    throw std::runtime_error(address_ + " is no mxd monitor: its /metrics has no mx_build_info");
  }
  return metrics;
}

}  // namespace mx::cli
