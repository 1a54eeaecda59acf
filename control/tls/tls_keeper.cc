#include "control/tls/tls_keeper.h"

#include <sys/stat.h>

#include "control/log/log.h"
#include "control/log/open_output.h"

namespace mx::control {
namespace {

namespace tls = dataplane::tls;

// All handshakes together stay within a quarter of --max-memory, or within half of a small one.
tls::Limits limits_for(const dataplane::Settings& settings) {
  tls::Limits limits;
  const std::size_t quarter = settings.max_memory_bytes / 4 / tls::Handshake::kMemoryBytes / settings.shards;
  limits.handshakes_per_shard = std::max({quarter, std::min(2 * quarter, limits.handshakes_per_shard), std::size_t{1}});
  return limits;
}

// A pipe has none, since reading it again would wait.
std::string version_of(const TlsFiles& files) {
  std::string version;
  for (const std::string& path : {files.certificate, files.key, files.client_ca}) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    version += fmt::format("{} {}.{} ", status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return version;
}

}  // namespace

TlsKeeper::TlsKeeper(const TlsFiles& files, dataplane::SharedState& shared)
    : files_(files), service_(load_at_start(), limits_for(shared.settings), shared.memory) {}

tls::Credentials TlsKeeper::load_at_start() {
  const log::StoppableWait stoppable;
  return load("loaded");
}

tls::Credentials TlsKeeper::load(const char* verb) {
  read_version_ = version_of(files_);
  const Certificates loaded = load_certificates(files_);
  expires_ = loaded.expires;
  log::write(loaded.expires < std::time(nullptr) ? log::Level::kWarning : log::Level::kInfo,
             fmt::format("TLS files {}: {}", verb, loaded.summary));
  return loaded.credentials;
}

void TlsKeeper::replace() {
  try {
    service_.replace_credentials(load("reloaded"));
    files_failing_ = false;
  } catch (const std::runtime_error& error) {
    files_failing_ = true;
    log::error("the old TLS files stay in use: {}", error.what());
  }
}

void TlsKeeper::reload(Scheduler& scheduler) {
  scheduler.offload(Lane::kFiles, [this] {
    replace();
    return Task();
  });
}

void TlsKeeper::watch(Scheduler& scheduler) {
  if (std::exchange(is_watching_, true)) return;
  scheduler.offload(Lane::kFiles, [this]() -> Task {
    const std::string version = version_of(files_);
    if (std::exchange(seen_version_, version) == version && version != read_version_) replace();
    return [this] { is_watching_ = false; };
  });
}

void TlsKeeper::log_failures() {
  service_.failures.take_news([](const tls::Failures::Example& example, std::uint64_t count) {
    log::warning("closed {} TLS connection{} ({}), such as from {}: {}", count, count == 1 ? "" : "s",
                 tls::kFailureNames[example.kind], example.remote.to_string(), example.cause);
  });
}

void TlsKeeper::add_metrics(std::vector<BackendMetric>& metrics) const {
  const auto add = [&](const char* name, const char* help, auto value) -> BackendMetric& {
    return metrics.emplace_back(BackendMetric{name, help, {}, static_cast<double>(value)});
  };
  add("mx_tls_handshakes_total", "TLS handshakes that were completed.", service_.handshakes.get());
  for (std::size_t kind = 0; kind < tls::kFailureNames.size(); ++kind) {
    add("mx_tls_failures_total", "Connections that TLS ended.", service_.failures.count(kind))
        .labels.emplace_back("reason", tls::kFailureNames[kind]);
  }
  add("mx_tls_certificate_expiry_seconds", "When the certificate in use expires, since 1970.", expires_.load());
  add("mx_tls_files_failing", "Whether the last reload of the TLS files failed.", files_failing_.load());
}

}  // namespace mx::control
