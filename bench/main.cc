// mxbench's command line. The main thread is the generator thread.
#include <fmt/core.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <map>

#include "bench/feed.h"
#include "bench/memif_forwarder.h"
#include "bench/report.h"
#include "bench/rules.h"
#include "bench/runs.h"
#include "bench/servers.h"
#include "multiplexer/endpoint.h"
#include "proto/text.h"

namespace mxbench {
namespace {

#ifdef MXBENCH_DPDK
constexpr const char* kVersion = "mxbench " MX_VERSION ", with DPDK";
#else
constexpr const char* kVersion = "mxbench " MX_VERSION;
constexpr const char* kNoDpdk = "this mxbench was built without DPDK";
#endif

struct Flags {
  Workload workload;
  std::string address = "127.0.0.1";
  std::string consumer_address;
  std::string monitor_address;
  std::optional<pid_t> broker_pid;
  std::string transport = "kernel";
  DpdkOptions dpdk;
  std::string tls_ca;
  bool json = false;
  std::uint32_t extra_types = 0;
  bool spin = false;
  bool rings = false;
  std::uint32_t relay_buffer_bytes = 256 * 1024;
  ProxyKind proxy_kind = ProxyKind::kAll;
  ForwarderPlan forwarder;
};

template <typename Value>
CLI::Option* add_choice(CLI::App& command, const std::string& name, Value& value, const std::string& help,
                        const std::map<std::string, Value>& choices) {
  const auto store = [&value, choices](const std::string& text) { value = choices.at(text); };
  return command.add_option_function<std::string>(name, store, help)->check(CLI::IsMember(choices));
}

CLI::Option* add_count(CLI::App& command, const std::string& name, std::uint32_t& value, const std::string& help,
                       std::uint32_t least, std::uint32_t most) {
  return command.add_option(name, value, help)->check(CLI::Range(least, most));
}

// CLI::Range lets NaN through.
CLI::Validator between(double least, double most) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    const bool valid = CLI::detail::lexical_cast(text, value) && value >= least && value <= most;
    return valid ? std::string() : fmt::format("{} is not a number from {} to {}", text, least, most);
  };
  return {check, fmt::format("in [{} - {}]", least, most)};
}

void add_seconds(CLI::App& command, const std::string& name, Seconds& value, const std::string& help, double least) {
  command
      .add_option_function<double>(
          name, [&value](double seconds) { value = Seconds(seconds); }, fmt::format("{} ({})", help, value.count()))
      ->check(between(least, 86'400));
}

CLI::App& add_run_command(CLI::App& app, const std::string& name, const std::string& help, Flags& flags) {
  CLI::App& command = *app.add_subcommand(name, help);
  Workload& workload = flags.workload;
  add_choice(command, "--system", workload.system, "What listens at the address (mxd)",
             {{"mxd", System::kMxd},
              {"nats", System::kNats},
              {"redis", System::kRedis},
              {"valkey", System::kRedis},
              {"zenoh", System::kZenoh},
              {"zeromq", System::kZeromq},
              {"relay", System::kRelay}});
  command.add_option("-M,--address", flags.address, "HOST:PORT (127.0.0.1, and the system's usual port)");
  command.add_option("--consumer-address", flags.consumer_address, "Where receivers connect, if elsewhere");
  command.add_option("--size", workload.payload_bytes, "Bytes of payload (100)")->check(CLI::Range(16, 64 << 20));
  add_seconds(command, "--seconds", workload.duration, "How long to measure", 0.001);
  add_seconds(command, "--warmup", workload.warmup, "Seconds to run before measuring", 0);
  add_seconds(command, "--patience", workload.patience, "Seconds without progress after which the run fails", 0.001);
  auto* library = command.add_flag("--library", workload.library, "Use the SDK, or libnats, instead of raw sockets");
  add_choice(command, "--client", workload.client, "The SDK's class (threaded); the other two poll on one thread",
             {{"threaded", SdkClient::kThreaded}, {"polled", SdkClient::kPolled}, {"sync", SdkClient::kSync}})
      ->needs(library);
  add_count(command, "--idle", workload.idle, "Connections that stay idle meanwhile", 0, 1'000'000);
  command.add_flag("--no-shared-memory{false}", workload.shared_memory,
                   "Keep the SDK on TCP with a broker on this host");
  command.add_flag("--rings", flags.rings, "Reach `relay --rings` through bare rings")->excludes(library);
  add_count(command, "--spacers", workload.spacers, "Idle connections between senders and receivers, to pick shards", 0,
            1024)
      ->excludes(library);
  command.add_option("--broker-pid", flags.broker_pid, "Report the CPU time and memory of this local process")
      ->check(CLI::Range(1, std::numeric_limits<pid_t>::max()));
  command.add_option("--monitor-address", flags.monitor_address, "Report busy time from this mxd monitor, HOST:PORT");
  command.add_option("--tls-ca", flags.tls_ca, "Speak TLS and trust this PEM file")->excludes(library);
  command.add_option("--transport", flags.transport, "The generator's own TCP (kernel)")
      ->check(CLI::IsMember({"kernel", "dpdk"}));
  command.add_option("--dpdk-args", flags.dpdk.eal_arguments, "EAL arguments");
  command.add_option("--dpdk-address", flags.dpdk.local_address, "The IPv4 address that the generator's stack owns");
  command.add_option("--dpdk-prefix-length", flags.dpdk.prefix_length, "Of its subnet (24)")->check(CLI::Range(0, 32));
  command.add_flag("--json", flags.json, "Print the result as JSON");
  return command;
}

void add_stream_options(CLI::App& command, Workload& workload) {
  auto* library = command.get_option("--library");
  command.add_flag("--batch", workload.batch, "Let the SDK batch")->needs(library);
  command.add_flag("--whole-messages", workload.whole_messages, "Use the SDK's message objects, not its views")
      ->needs(library);
  command.add_flag("--confirm", workload.confirm, "Use the SDK's confirmed sends")->needs(library);
  add_count(command, "--senders", workload.senders, "Threads that share the sending client (1)", 1, 64)->needs(library);
  add_count(command, "--window", workload.window, "Most events in flight (512 KiB of payload)", 1, 1 << 22);
  auto* keys = add_count(command, "--keys", workload.keys, "Give the events keys: this many, recurring", 1, 1 << 22);
  auto* whom = add_choice(command, "--whom", workload.whom, "Which consumers get each event (all)",
                          {{"all", Whom::kAll}, {"any", Whom::kAny}, {"owner", Whom::kOwner}});
  for (auto* raw_only : {
           keys,
           whom,
           add_count(command, "--consumers", workload.consumers, "Consumers that read (1)", 1, 10'000),
           command.add_option("--rate", workload.rate, "Offer this many events a second, and report their latency")
               ->check(between(1, 1e9)),
           command.add_flag("--new-keys", workload.new_keys, "Give each event a key of its own")->excludes(keys),
           add_count(command, "--patterns", workload.patterns, "Key patterns of each consumer", 1, 1'000'000),
           command.add_option("--stalled", workload.stalled, "Further consumers that never read")
               ->check(CLI::Range(0, 10'000))
               ->excludes(whom),
       }) {
    raw_only->excludes(library);
  }
  command.add_flag("--stop-when-behind", workload.stops_when_behind, "End after twice --seconds, whatever is unsent")
      ->needs("--rate");
  add_choice(command, "--fresh", workload.fresh, "Send a type with this setting; give it more keys than fit the window",
             {{"latest", Fresh::kLatest}, {"retain", Fresh::kRetain}})
      ->needs(keys)
      ->excludes(whom);
  add_count(command, "--types", workload.types, "Send this many of `rules --extra-types` in turn", 1, 100'000)
      ->excludes(library, "--consumers", "--patterns", "--stalled");
}

CLI::App& add_quotes_command(CLI::App& app, Flags& flags) {
  CLI::App& command =
      add_run_command(app, "quotes", "Send quotes under `latest` to a slow and a fast SDK consumer", flags);
  for (const char* unused : {"--client", "--rings", "--spacers", "--tls-ca", "--library", "--idle", "--transport",
                             "--dpdk-args", "--dpdk-address", "--dpdk-prefix-length"}) {
    command.remove_option(command.get_option(unused));
  }
  Workload& workload = flags.workload;
  command.add_option("--rate", workload.rate, "Quotes a second (200000)")->check(between(1, 1e9));
  add_count(command, "--keys", workload.keys, "Keys, taken in turn (100)", 1, 1 << 22);
  add_seconds(command, "--work", workload.slow_work, "The slow consumer's seconds for each quote; 0 leaves it out", 0);
  command.add_flag("--fast", workload.times_fast, "Report the age of the fast consumer's quotes, not the slow one's");
  command.preparse_callback([&workload](std::size_t) {
    workload.rate = 200'000;
    workload.keys = 100;
  });
  return command;
}

CLI::App& add_forwarder_command(CLI::App& app, Flags& flags) {
  CLI::App& command =
      *app.add_subcommand("memif-forwarder", "Measure a bare forwarder, the limit for any broker on memif");
  add_count(command, "--cpu", flags.forwarder.forwarder_cpu, "The forwarder's CPU", 0, CPU_SETSIZE - 1)->required();
  command.add_option("--size", flags.workload.payload_bytes, "Bytes of a message, with its envelope (100)")
      ->check(CLI::Range(1, 1448));
  command.add_flag("--round-trips", flags.forwarder.round_trips, "Pass one message at a time, twice");
  add_seconds(command, "--seconds", flags.workload.duration, "How long to measure", 0.001);
  add_seconds(command, "--warmup", flags.workload.warmup, "Seconds to run before measuring", 0);
  command.add_flag("--json", flags.json, "Print the result as JSON");
  return command;
}

Result run_forwarder([[maybe_unused]] const Flags& flags) {
#ifdef MXBENCH_DPDK
  return run_memif_forwarder(flags.forwarder, flags.workload);
#else
  throw std::runtime_error(kNoDpdk);
#endif
}

Address to_address(const std::string& text, std::uint16_t default_port) {
  const auto endpoint = multiplexer::parse_endpoint(text, default_port);
  return {endpoint.first.empty() ? "127.0.0.1" : endpoint.first, endpoint.second};
}

void resolve_addresses(Flags& flags) {
  static const std::map<System, std::uint16_t> usual_ports = {{System::kMxd, 1980},    {System::kNats, 4222},
                                                              {System::kRedis, 6379},  {System::kZenoh, 7447},
                                                              {System::kZeromq, 5559}, {System::kRelay, 1990}};
  Workload& workload = flags.workload;
  workload.address = to_address(flags.address, usual_ports.at(workload.system));
  workload.consumer_address = workload.address;
  if (workload.system == System::kZeromq) {
    ++workload.consumer_address.port;
  }
  if (!flags.consumer_address.empty()) {
    workload.consumer_address = to_address(flags.consumer_address, workload.consumer_address.port);
  }
}

std::unique_ptr<Link> make_plain_link(const Flags& flags) {
  if (flags.rings) {
    return make_rings_link();
  }
  if (flags.transport == "kernel") {
    return make_socket_link();
  }
#ifdef MXBENCH_DPDK
  return make_dpdk_link(flags.dpdk);
#else
  throw std::runtime_error(kNoDpdk);
#endif
}

PolledClientMaker clients_on_dpdk(const Flags& flags) {
  if (flags.workload.client != SdkClient::kPolled) {
    throw std::runtime_error("--library over --transport dpdk needs --client polled");
  }
#ifdef MXBENCH_DPDK
  return make_dpdk_clients(flags.dpdk);
#else
  throw std::runtime_error(kNoDpdk);
#endif
}

Result run_workload(const Flags& flags) {
  const Workload& workload = flags.workload;
  if ((workload.patterns > 0 || workload.whom == Whom::kOwner) && !workload.keyed()) {
    throw std::runtime_error("--patterns and --whom owner need --keys or --new-keys");
  }
  if ((workload.types > 0 || workload.fresh != Fresh::kNo || workload.shape == Shape::kQuotes) &&
      workload.system != System::kMxd) {
    throw std::runtime_error("quotes, --types and --fresh are for mxd");
  }
  std::optional<Address> monitor;
  if (!flags.monitor_address.empty()) {
    const auto endpoint = multiplexer::parse_endpoint(flags.monitor_address);
    monitor = to_address(flags.monitor_address, endpoint.second);
  }
  Meter meter(flags.broker_pid, monitor);
  if (workload.shape == Shape::kQuotes) {
    return run_quotes(workload, meter);
  }
  if (workload.library && flags.transport == "dpdk") {
    return run_through_library(workload, meter, clients_on_dpdk(flags));
  }
  if (workload.library) {
    return run_through_library(workload, meter);
  }
  auto link = make_plain_link(flags);
  if (!flags.tls_ca.empty()) link = make_tls_link(std::move(link), flags.tls_ca);
  if (workload.system == System::kZenoh) link = make_zenoh_link(std::move(link));
  const auto run = workload.shape == Shape::kStream  ? run_stream
                   : workload.shape == Shape::kMixed ? run_mixed
                                                     : run_round_trips;
  Result result = run(workload, *link, meter);
  result.tls_cipher = link->cipher();
  return result;
}

void lift_descriptor_limit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

int run_command_line(int argc, char** argv) {
  Flags flags;
  CLI::App app(
      "Measures a running broker, and checks that all it was sent arrives. scripts/bench runs the whole suite.",
      "mxbench");
  app.set_version_flag("--version", kVersion);
  app.require_subcommand(1);
  add_stream_options(add_run_command(app, "stream", "Send events from one producer to its consumers", flags),
                     flags.workload);
  auto& round_trip = add_run_command(app, "round-trip", "Send requests to one answerer and time the replies", flags);
  add_count(round_trip, "--askers", flags.workload.askers, "Each keeps one request in flight (1)", 1, 10'000)
      ->excludes("--library");
  round_trip.add_option("--rate", flags.workload.rate, "Ask this many times a second")
      ->check(between(1, 1e9))
      ->needs("--library");
  auto& mixed =
      add_run_command(app, "mixed", "Send a feed of many types, sizes and keys to filtering consumers", flags);
  for (const char* unused : {"--size", "--library"}) {
    mixed.remove_option(mixed.get_option(unused));
  }
  add_count(mixed, "--window", flags.workload.window, "Most events in flight (1024)", Feed::kBurstEvents,
            Feed::kEvents / 2);
  auto& quotes = add_quotes_command(app, flags);
  auto& rules = *app.add_subcommand("rules", "Print the rules that an mxd needs for mxbench");
  add_count(rules, "--extra-types", flags.extra_types, "Add this many types, for stream --types", 0, 100'000);
  auto& relay = *app.add_subcommand("relay", "Serve a bare byte relay, the limit for any broker on kernel sockets");
  relay.add_option("--address", flags.address, "HOST:PORT (127.0.0.1:1990)");
  add_count(relay, "--buffer", flags.relay_buffer_bytes, "Bytes to read at a time (262144)", 1024, 64 << 20);
  relay.add_flag("--spin", flags.spin, "Poll instead of sleeping");
  relay.add_flag("--rings", flags.rings, "Relay between bare rings in shared memory, for one run");
  auto& proxy = *app.add_subcommand("zeromq-proxy", "Serve a ZeroMQ proxy");
  proxy.add_option("--address", flags.address, "HOST:PORT for senders (127.0.0.1:5559)");
  proxy.add_option("--consumer-address", flags.consumer_address, "HOST:PORT for receivers (the next port)");
  add_choice(proxy, "--for", flags.proxy_kind, "The workload that it will carry (all)",
             {{"all", ProxyKind::kAll}, {"any", ProxyKind::kAny}, {"round-trip", ProxyKind::kRoundTrip}});
  auto& forwarder = add_forwarder_command(app, flags);
  CLI11_PARSE(app, argc, argv);

  if (rules) {
    fmt::print("{}", make_rules(flags.extra_types));
    return 0;
  }
  if (relay || proxy) {
    flags.workload.system = relay ? System::kRelay : System::kZeromq;
  }
  resolve_addresses(flags);
  lift_descriptor_limit();
  if (relay && flags.rings) {
    serve_ring_relay(flags.workload.address, flags.relay_buffer_bytes);
  }
  if (relay) {
    serve_relay(flags.workload.address, flags.relay_buffer_bytes, flags.spin);
  }
  if (proxy) {
    serve_zeromq_proxy(flags.proxy_kind, flags.workload.address, flags.workload.consumer_address);
  }
  flags.workload.shape = round_trip || flags.forwarder.round_trips ? Shape::kRoundTrip
                         : mixed                                   ? Shape::kMixed
                         : quotes                                  ? Shape::kQuotes
                                                                   : Shape::kStream;
  const Result result = forwarder ? run_forwarder(flags) : run_workload(flags);
  fmt::print("{}\n", flags.json ? to_json(result) : to_text(flags.workload, result));
  return 0;
}

}  // namespace
}  // namespace mxbench

int main(int argc, char** argv) {
  try {
    return mxbench::run_command_line(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "mxbench: {}\n", mx::proto::printable(error.what()));
    return 1;
  }
}
