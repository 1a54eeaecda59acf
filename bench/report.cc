// A run's result, for people and for scripts. Main thread.
#include "bench/report.h"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "bench/feed.h"

namespace mxbench {
namespace {

constexpr std::array kPercentiles = {50.0, 90.0, 99.0, 99.9, 99.99, 100.0};

double per_second(std::uint64_t count, const Result& result) {
  return static_cast<double>(count) / result.elapsed.count();
}

double nanoseconds_per_message(Seconds time, const Result& result) {
  return 1e9 * time.count() / static_cast<double>(result.messages);
}

double latency_us(double percent, const Result& result) {
  return static_cast<double>(result.latency_ns.percentile(percent)) / 1e3;
}

std::string percentile_name(double percent) { return percent < 100 ? fmt::format("p{}", percent) : "max"; }

std::string rate_text(double rate) {
  return rate >= 1e6 ? fmt::format("{:.2f} million", rate / 1e6) : fmt::format("{:.0f}", rate);
}

}  // namespace

std::string to_text(const Workload& workload, const Result& result) {
  const bool is_stream = workload.shape != Shape::kRoundTrip;
  const std::string_view unit = is_stream ? "event" : "round trip";
  const std::string size = workload.shape == Shape::kMixed
                               ? fmt::format("{} to {}", Feed::kLeastBytes, Feed::kMostBytes)
                               : std::to_string(workload.payload_bytes);
  std::string text = fmt::format("rate       {} {}s a second, of {} bytes",
                                 rate_text(per_second(result.messages, result)), unit, size);
  if (is_stream && result.deliveries != result.messages) {
    text += fmt::format("; {} deliveries a second", rate_text(per_second(result.deliveries, result)));
  }
  if (result.latency_ns.count() > 0) {
    text += "\nlatency    ";
    for (const double percent : kPercentiles) {
      text += fmt::format("{} {:.1f}{}", percentile_name(percent), latency_us(percent, result),
                          percent < 100 ? ", " : " µs");
    }
  }
  text += fmt::format("\nchecked    {} {}s in {:.2f} s; {}", result.messages, unit, result.elapsed.count(),
                      workload.shape == Shape::kQuotes
                          ? fmt::format("{} came, in order and with each key's last", result.deliveries)
                          : "none lost, repeated or reordered");
  if (!result.tls_cipher.empty()) {
    text += "\ncipher     " + result.tls_cipher;
  }
  if (result.broker_cpu && result.broker_rss_bytes) {
    text += fmt::format("\nbroker     {:.0f} ns of CPU for each {}, {:.1f} MiB resident",
                        nanoseconds_per_message(*result.broker_cpu, result), unit, *result.broker_rss_bytes / 0x1p20);
  }
  if (result.broker_busy) {
    text += fmt::format("\nshards     busy {:.0f} ns for each {}", nanoseconds_per_message(*result.broker_busy, result),
                        unit);
  }
  if (result.idle_connect_time) {
    text += fmt::format("\nidle       {} connected in {:.2f} s", workload.idle, result.idle_connect_time->count());
  }
  if (result.rss_bytes_per_idle_connection) {
    text += fmt::format(", {:.0f} resident bytes each", *result.rss_bytes_per_idle_connection);
  }
  text += fmt::format("\ngenerator  busy {:.0f}% of the time", 100 * (result.generator_busy / result.elapsed));
  if (result.generator_was_limit()) {
    text += result.broker_cpu || result.broker_busy ? ": it was the limit" : ": it may have been the limit";
  } else if (result.generator_busy > 0.9 * result.elapsed) {
    text += ": it may have been the limit";  // The broker's time may be that of several threads.
  }
  return text;
}

std::string to_json(const Result& result) {
  nlohmann::ordered_json json;
  json["messages"] = result.messages;
  json["deliveries"] = result.deliveries;
  json["seconds"] = result.elapsed.count();
  json["messages_per_second"] = per_second(result.messages, result);
  json["deliveries_per_second"] = per_second(result.deliveries, result);
  json["generator_busy_share"] = result.generator_busy / result.elapsed;
  json["generator_was_limit"] = result.generator_was_limit();
  if (result.latency_ns.count() > 0) {
    for (const double percent : kPercentiles) {
      json[percentile_name(percent) + "_us"] = latency_us(percent, result);
    }
  }
  if (result.broker_cpu) {
    json["broker_cpu_ns_per_message"] = nanoseconds_per_message(*result.broker_cpu, result);
  }
  if (result.broker_busy) {
    json["broker_busy_ns_per_message"] = nanoseconds_per_message(*result.broker_busy, result);
  }
  if (result.broker_rss_bytes) {
    json["broker_rss_bytes"] = *result.broker_rss_bytes;
  }
  if (result.idle_connect_time) {
    json["idle_connect_seconds"] = result.idle_connect_time->count();
  }
  if (result.rss_bytes_per_idle_connection) {
    json["rss_bytes_per_idle_connection"] = *result.rss_bytes_per_idle_connection;
  }
  if (result.frame_bytes) {
    json["frame_bytes"] = *result.frame_bytes;
  }
  if (!result.tls_cipher.empty()) {
    json["tls_cipher"] = result.tls_cipher;
  }
  return json.dump();
}

}  // namespace mxbench
