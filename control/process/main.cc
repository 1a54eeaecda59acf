// mxd.
#include "control/core/access.h"
#include "control/core/rules_keeper.h"
#include "control/process/broker.h"
#include "control/process/event_loop.h"
#include "control/process/host.h"
#include "control/process/network.h"
#include "control/process/parent_pipe.h"
#include "dataplane/memory/heap.h"
#include "proto/text.h"

namespace mx::control {
namespace {

// Every thread but the shards starts from here and inherits this.
void keep_off(const std::vector<unsigned>& shard_cpus) {
  if (shard_cpus.empty()) return;
  std::vector<unsigned> others = allowed_cpus();
  const std::vector<unsigned> all = others;
  for (const unsigned cpu : shard_cpus) {
    run_only_on({cpu});  // the only true test: an isolated CPU is outside the mask, but may be asked for
    std::erase(others, cpu);
  }
  run_only_on(others.empty() ? all : others);
}

int run(const Options& options) {
  const std::string& path = options.policy.rules_path;
  const std::shared_ptr<const LoadedRules> rules = load_rules(proto::read_rules_bytes(path), path);
  keep_off(options.cpus);
  if (options.only_check) {
    Network::check(options);
    if (options.listen.tls) fmt::print("the TLS files hold {}\n", load_certificates(options.tls_files).summary);
    fmt::print("{} is valid: {} message types, {} peer types, fingerprint {}\n", proto::printable(path),
               rules->file.rules.type_size(), rules->file.rules.peer_size(), rules->file.fingerprint);
    for (const std::string& line : describe_open_access(*rules->table)) fmt::print("{}\n", line);
    for (const std::string& warning : rules->file.warnings) fmt::print(stderr, "mxd: warning: {}\n", warning);
    return 0;
  }
  dataplane::make_heap_return_pages();
  EventLoop::block_signals();
  end_with_parent_test();
  const log::Session session("mxd", options.log);
  // libprotobuf would write to standard error by itself, on a shard's thread too, whenever a peer gave it cause.
  google::protobuf::SetLogHandler(nullptr);
  try {
    return run_broker(options, rules);
  } catch (const std::runtime_error& error) {
    log::error("{}", error.what());
    return 1;
  }
}

}  // namespace
}  // namespace mx::control

int main(int count, char** arguments) {
  const auto parsed = mx::control::parse_options(count, arguments);
  if (const int* const status = std::get_if<int>(&parsed)) return *status;
  try {
    return mx::control::run(std::get<mx::control::Options>(parsed));
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "mxd: {}\n", mx::proto::printable(error.what()));
    return 1;
  }
}
