// The broker's side of TLS: reloads the certificates, logs failures and reports figures. Control thread, unless stated.
#pragma once

#include "control/backend.h"
#include "control/core/scheduler.h"
#include "control/tls/certificates.h"
#include "dataplane/shard/shared_state.h"
#include "dataplane/transport/tls/tls_transport.h"

namespace mx::control {

class TlsKeeper {
 public:
  // Throws std::runtime_error.
  TlsKeeper(const TlsFiles& files, dataplane::SharedState& shared);

  std::unique_ptr<dataplane::Transport> wrap(std::unique_ptr<dataplane::Transport> inner, dataplane::BlockPool& pool) {
    return dataplane::tls::wrap(std::move(inner), service_, pool);
  }

  // Files that cannot be used leave the old ones in use.
  void reload(Scheduler& scheduler);
  // Reloads them when they have changed, and then stayed so from one call to the next.
  void watch(Scheduler& scheduler);
  // One line for each kind of failure since the last call.
  void log_failures();

  // Any thread.
  void add_metrics(std::vector<BackendMetric>& metrics) const;

 private:
  dataplane::tls::Credentials load_at_start();
  dataplane::tls::Credentials load(const char* verb);
  void replace();

  const TlsFiles files_;
  bool is_watching_ = false;
  // Of the files, when they were last read and last looked at. The files lane's, once the broker serves.
  std::string read_version_;
  std::string seen_version_;
  std::atomic<std::time_t> expires_{0};
  std::atomic<bool> files_failing_{false};
  dataplane::tls::Service service_;
};

}  // namespace mx::control
