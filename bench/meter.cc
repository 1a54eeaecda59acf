// Reads the broker's CPU time, busy time and memory, between phases of a run. Generator thread only.
#include "bench/meter.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <ctime>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "bench/sockets.h"

namespace mxbench {
namespace {

std::size_t append_body(char* data, std::size_t size, std::size_t count, void* body) {
  static_cast<std::string*>(body)->append(data, size * count);
  return size * count;
}

std::string fetch(const std::string& url) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(), curl_easy_cleanup);
  std::string body;
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT, 10L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append_body);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &body);
  if (const CURLcode code = curl_easy_perform(curl.get()); code != CURLE_OK) {
    throw std::runtime_error(fmt::format("cannot read {}: {}", url, curl_easy_strerror(code)));
  }
  return body;
}

// Adds up the numbers that follow the first word of each line that starts with `prefix`.
double sum_lines(std::istream& text, std::string_view prefix, std::string_view source) {
  std::optional<double> sum;
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with(prefix)) {
      sum = sum.value_or(0) + std::stod(line.substr(line.find(' ')));
    }
  }
  if (!sum) {
    throw std::runtime_error(fmt::format("cannot read {} from {}", prefix, source));
  }
  return *sum;
}

std::optional<Seconds> difference(std::optional<Seconds> later, std::optional<Seconds> earlier) {
  return later && earlier ? std::optional(*later - *earlier) : std::nullopt;
}

}  // namespace

// The CPU clock is read inside the two scrapes, so that it does not count the broker's answers to them.
void Meter::start() {
  busy_at_start_ = busy_time();
  cpu_at_start_ = cpu_time();
}

void Meter::stop(Result& result) const {
  result.broker_cpu = difference(cpu_time(), cpu_at_start_);
  result.broker_busy = difference(busy_time(), busy_at_start_);
  result.broker_rss_bytes = rss_bytes();
}

std::optional<double> Meter::rss_bytes() const {
  if (!pid_) {
    return std::nullopt;
  }
  // Unlike statm and status, which are estimates, this walks the page tables.
  const std::string path = fmt::format("/proc/{}/smaps_rollup", *pid_);
  std::ifstream file(path);
  return 1024 * sum_lines(file, "Rss:", path);
}

std::optional<Seconds> Meter::cpu_time() const {
  if (!pid_) {
    return std::nullopt;
  }
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(*pid_, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    throw std::runtime_error(fmt::format("there is no process {} to read the CPU time of", *pid_));
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::optional<Seconds> Meter::busy_time() const {
  if (!monitor_) {
    return std::nullopt;
  }
  const std::string url = fmt::format("http://{}/metrics", to_string(*monitor_));
  std::istringstream metrics(fetch(url));
  return Seconds(sum_lines(metrics, "mx_shard_busy_seconds_total", url));
}

}  // namespace mxbench
