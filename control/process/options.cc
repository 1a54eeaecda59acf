#include "control/process/options.h"

#include <CLI/CLI.hpp>
#include <random>

#include "control/process/config_file.h"
#include "control/process/host.h"
#include "control/process/values.h"
#include "control/shared_memory.h"
#include "multiplexer/endpoint.h"
#include "proto/text.h"

namespace mx::control {
namespace {

constexpr std::uint16_t kDefaultPort = 1980;

unsigned threads_in_environment() {
  const char* const text = std::getenv("MX_SERVER_THREADS");
  try {
    return text == nullptr || *text == 0 ? 0 : parse_count(text, 0, dataplane::kMaxShards - 1);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(fmt::format("MX_SERVER_THREADS {}: {}", proto::in_quotes(text), error.what()));
  }
}

class ConfigFile final : public CLI::ConfigBase {
 public:
  explicit ConfigFile(const CLI::App& app) : app_(app) {}

 private:
  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    const auto is_flag = [this](const std::string& name) { return app_.get_option_no_throw("--" + name) != nullptr; };
    std::vector<CLI::ConfigItem> items;
    for (const auto& [name, value] : parse_config(std::string(std::istreambuf_iterator<char>(input), {}), is_flag)) {
      items.push_back({.name = name, .inputs = {value}});
    }
    return items;
  }

  const CLI::App& app_;
};

class Parser {
 public:
  Parser() : traditional_(std::getenv("MX_TRADITIONAL_DEFAULTS") != nullptr) {
    app_.option_defaults()->take_last();
    app_.set_version_flag("--version", "mxd " MX_VERSION);
    app_.set_config("--config", "", "Read flags from lines of `name = value`; the command line wins")
        ->type_name("FILE");
    app_.config_formatter(std::make_shared<ConfigFile>(app_));
    app_.allow_config_extras(CLI::config_extras_mode::error);
    app_.get_formatter()->column_width(38);
    declare_serving();
    declare_tls();
    declare_speed();
    declare_limits();
    declare_operating();
    declare_recording();
    declare_dpdk();
  }

  std::variant<Options, int> parse(int count, const char* const* arguments) {
    try {
      app_.parse(count, arguments);
      complete();
      return options_;
    } catch (const CLI::Success& done) {
      return app_.exit(done);
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "mxd: {}\nRun `mxd --help` for the flags.\n", proto::printable(error.what()));
      return 2;
    }
  }

 private:
  using Text = const std::string&;

  CLI::Option* flag(const char* name, const char* value_name, const std::string& help, std::function<void(Text)> take) {
    const auto checked = [name, take = std::move(take)](Text text) {
      try {
        take(text);
      } catch (const std::invalid_argument& error) {
        const std::string_view long_name = std::strstr(name, "--");
        throw std::runtime_error(
            fmt::format("{} {}: {}", long_name.substr(0, long_name.find(',')), proto::in_quotes(text), error.what()));
      }
    };
    return app_.add_option_function<std::string>(name, checked, help)->type_name(value_name)->group(group_);
  }

  template <typename String>
  CLI::Option* text(const char* name, const char* value_name, const std::string& help, String& target) {
    return flag(name, value_name, help, [this, &target, value_name = std::string_view(value_name)](Text text) {
      // An unset variable in a script must not switch a recording off unnoticed, though for the Multiplexer it does.
      if (text.empty() && traditional_ && (value_name == "PATH" || value_name == "DIR")) return;
      if (text.empty() && value_name == "PATH") throw std::invalid_argument("expected a path");
      target = text;
    });
  }

  template <typename Number>
  CLI::Option* count(const char* name, const std::string& help, Number& target, unsigned least, unsigned most) {
    return flag(name, "N", help, [&target, least, most](Text text) { target = parse_count(text, least, most); });
  }

  void seconds(const char* name, const std::string& help, dataplane::Duration& target) {
    flag(name, "SECONDS", fmt::format("{} ({})", help, dataplane::to_seconds(target)),
         [&target](Text text) { target = parse_seconds(text); });
  }

  template <typename Address>
  CLI::Option* address(const char* name, const std::string& help, Address& target, std::optional<std::uint16_t> port) {
    return flag(name, "HOST:PORT", help, [this, &target, port](Text text) {
      if (text.empty() && !port && traditional_) return;
      HostAndPort given = port ? multiplexer::parse_endpoint(text, *port) : multiplexer::parse_endpoint(text);
      if (given.first.empty()) given.first = default_host();
      target = given;
    });
  }

  const char* default_host() const { return traditional_ ? "0.0.0.0" : "127.0.0.1"; }

  void declare_serving() {
    group_ = "Serving";
    text("--rules", "FILE", "The rules file (multiplexer.rules)", options_.policy.rules_path);
    app_.add_flag("--check", options_.only_check, "Check the flags and the rules, and touch nothing")->group(group_);
    seconds("--rules-check-interval", "How often to look for a changed file; 0 never",
            options_.policy.rules_check_interval);
    address("-M,--address,address",
            fmt::format("Where to listen ({}:{}); port 0 picks one", default_host(), kDefaultPort),
            options_.listen.plain, kDefaultPort);
    text("--port-file", "PATH", "Write HOST:PORT here once serving", options_.port_file);
    seconds("--silence-timeout", "Close a peer that is silent this long, unless it is passive",
            options_.settings.silence_timeout);
    flag("--drain-seconds", "SECONDS", "The most that a stop may take (5, and up to 25 while queues make progress)",
         [this](Text text) { options_.policy.drain_time = options_.policy.extended_drain_time = parse_seconds(text); });
  }

  void declare_tls() {
    group_ = "TLS";
    TlsFiles& files = options_.tls_files;
    const auto file = [this](const char* name, const char* help, std::string& target) {
      return flag(name, "FILE", help, [&target](Text text) {
        if (text.empty()) throw std::invalid_argument("expected a file");  // or an unset variable would let anyone in
        target = text;
      });
    };
    tls_flags_ = {
        address("--tls-address", "Also listen here, for TLS 1.3; port 0 picks one", options_.listen.tls, {}),
        text("--tls-port-file", "PATH", "Write that HOST:PORT here, before --port-file", options_.tls_port_file),
        file("--tls-certificate", "The broker's certificate and then its chain, as PEM", files.certificate),
        file("--tls-key", "Its private key, as PEM", files.key),
        file("--tls-client-ca", "Demand of clients a certificate from these authorities", files.client_ca),
    };
  }

  void declare_speed() {
    group_ = "Speed";
    count("--threads",
          traditional_ ? "Shards (MX_SERVER_THREADS, else 1)"
                       : "Shards (one for each of --cpus, else the usable CPUs less one)",
          threads_, 0, dataplane::kMaxShards - 1);
    flag("--cpus", "LIST", "Pin the shards to these CPUs in turn, such as 2-5,8", [this](Text text) {
      options_.cpus = parse_cpus(text);
    })->join(',');
    flag("--transport", "NAME", "auto, io_uring, epoll, dpdk or xdp (auto)", [this](Text name) {
      uses_dpdk_ = name == "dpdk";
      uses_xdp_ = name == "xdp";
      if (name == "io_uring") {
        options_.kernel_transport = KernelTransport::kUring;
      } else if (name == "epoll") {
        options_.kernel_transport = KernelTransport::kEpoll;
      } else if (!uses_dpdk_ && !uses_xdp_ && name != "auto") {
        throw std::invalid_argument("expected auto, io_uring, epoll, dpdk or xdp");
      }
    });
    options_.settings.busy_poll = default_busy_poll(cgroup_);
    flag("--busy-poll", "MICROSECONDS|auto|always", "How long a shard spins before it sleeps; 0 never spins (auto)",
         [this](Text text) {
           if (text == "auto") {
             options_.settings.busy_poll = default_busy_poll(cgroup_);
             return;
           }
           const dataplane::Duration spin = text == "always"
                                                ? dataplane::Duration::max()
                                                : std::chrono::microseconds(parse_count(text, 0, 1'000'000'000));
           options_.settings.busy_poll = {spin, spin};
         });
    app_.add_flag("--no-shared-memory", options_.no_shared_memory, "Keep the SDK peers on this host on TCP")
        ->group(group_);
    flag("--shared-memory-socket", "PATH", "Where they ask for shared memory, if they share only a volume",
         [this](Text path) {
           SharedMemory::check_path(path);
           options_.shared_memory_socket = path;
         });
  }

  void declare_limits() {
    group_ = "Limits";
    options_.settings.max_memory_bytes = static_cast<std::int64_t>(default_max_memory_bytes(cgroup_));
    flag("--max-memory", "SIZE", "For queues, partial frames and filters (half of the host's or the cgroup's)",
         [this](Text text) {
           options_.settings.max_memory_bytes = static_cast<std::int64_t>(parse_size(text, proto::kMiB, 1ULL << 60));
         });
    count("--max-connections", fmt::format("Welcomed or not ({})", options_.policy.max_connections),
          options_.policy.max_connections, 1, 16'000'000);
    flag("--max-message-size", "SIZE", "The longest body of a frame (128MiB)",
         [this](Text text) { options_.settings.max_message_bytes = parse_size(text, 64, proto::kMaxMessageBytes); });
  }

  void declare_operating() {
    group_ = "Operating";
    CLI::Option* const monitor =
        address("--monitor-address", "Serve /healthz, /readyz, /metrics and /peers", options_.monitor_address, {});
    text("--monitor-port-file", "PATH", "Write the monitor's HOST:PORT here", options_.monitor_port_file)
        ->needs(monitor);
    text("--peers-file", "PATH", "Keep a list of the connected peers here", options_.policy.peers_file);
    text("--verbosity", "LEVEL", "error, warning, info or debug (MX_LOG_VERBOSITY, else info)", options_.log.verbosity);
    text("--log-format", "text|json", "The form of the log on standard error (text)", options_.log.format);
    text("--logging-file", "PATH", "Also append the log here, as a binary stream", options_.log.file);
    text("--logging-fd", "N", "Also write the binary stream to this open descriptor", options_.log.descriptor);
    count("--memory-log-every", "Log the memory in use after every N messages; 0 never (0)", options_.memory_log_every,
          0, UINT32_MAX);
  }

  void declare_recording() {
    group_ = "Recording";
    Policy& policy = options_.policy;
    text("--record", "PATH", "Append a record of all routing to this file", policy.record_path);
    count("--record-payload-bytes", "Keep this much of each payload; 0 keeps all (0)", policy.record_payload_bytes, 0,
          UINT32_MAX);
    CLI::Option* const folder =
        text("--recording-dir", "DIR", "Allow `mxcontrol recording start`, into this folder", policy.recording_folder);
    // The Multiplexer lets the folder be made later.
    if (!traditional_) folder->check(CLI::Validator(CLI::ExistingDirectory).description(""));
    app_.add_flag("--allow-tap", policy.allows_taps, "Allow `mxcontrol recording tap`")->group(group_);
  }

  void declare_dpdk() {
    group_ = "With --transport dpdk";
    dpdk_flags_ = {
        text("--dpdk-args", "'EAL ARGUMENTS'", "Passed to DPDK", dpdk_.eal_arguments),
        count("--dpdk-port", "The DPDK port, when there are several", dpdk_.port, 0, UINT16_MAX),
        count("--dpdk-prefix-length", "Of the network that --address is on (24)", dpdk_.prefix_length, 0, 32),
        text("--dpdk-gateway", "ADDRESS", "The router to other networks", dpdk_.gateway),
        count("--dpdk-mtu", "The largest IP packet (1500)", dpdk_.mtu, 576, 65'535),
        count("--dpdk-vlan", "Send and receive in this 802.1Q VLAN (untagged)", dpdk_.vlan, 1, 4094),
        app_.add_flag("--dpdk-capture", dpdk_.capture, "Let dpdk-dumpcap attach, at some cost in speed")->group(group_),
    };
    address("--kernel-address", "Also listen through the kernel, beside DPDK or XDP", options_.kernel_address,
            kDefaultPort);
    group_ = "With --transport xdp";
    text("--interface", "NAME", "The network interface that has --address", dpdk_.interface);
  }

  // The variable lets a container listen on every address, and yet not leave a plain port open beside TLS.
  HostAndPort default_address() const {
    const char* const host = std::getenv("MX_PLAIN_HOST");
    return {host == nullptr || *host == 0 || options_.listen.tls ? default_host() : host, kDefaultPort};
  }

  void complete() {
    log::check(options_.log);
    // DPDK has no loopback on which a plain port that nobody asked for would be safe.
    const bool takes_only_tls = options_.listen.tls && (uses_dpdk_ || uses_xdp_);
    if (!options_.listen.plain && !takes_only_tls) options_.listen.plain = default_address();
    if (options_.settings.silence_timeout == dataplane::Duration::zero()) {
      throw std::runtime_error("--silence-timeout must be above 0; `is_passive` in the rules exempts a peer type");
    }
    const dataplane::Duration interval = options_.policy.rules_check_interval;
    if (interval > dataplane::Duration::zero() && interval < std::chrono::milliseconds(1)) {
      throw std::runtime_error("--rules-check-interval is 0.001 or more, or 0 for never");
    }
    if (uses_dpdk_ || uses_xdp_) options_.dpdk = dpdk_;
    if (uses_xdp_ != dpdk_.interface.has_value()) {
      throw std::runtime_error(uses_xdp_ ? "--transport xdp needs --interface" : "--interface needs --transport xdp");
    }
    if (options_.kernel_address && !options_.dpdk)
      throw std::runtime_error("--kernel-address needs --transport dpdk or xdp");
    for (const CLI::Option* const option : dpdk_flags_) {
      if (!uses_dpdk_ && !option->empty()) throw std::runtime_error(option->get_name() + " needs --transport dpdk");
    }
    for (const CLI::Option* const option : tls_flags_) {
      if (!options_.listen.tls && !option->empty())
        throw std::runtime_error(option->get_name() + " needs --tls-address");
    }
    if (options_.listen.tls && (options_.tls_files.certificate.empty() || options_.tls_files.key.empty())) {
      throw std::runtime_error("--tls-address needs --tls-certificate and --tls-key");
    }
    if (threads_ == 0) threads_ = threads_in_environment();
    if (threads_ == 0) threads_ = std::min<std::size_t>(options_.cpus.size(), dataplane::kMaxShards - 1);
    if (threads_ == 0) threads_ = traditional_ ? 1 : default_shards(allowed_cpus().size(), cgroup_);
    options_.listen.shards = threads_;
    options_.settings.shards = threads_;
    std::random_device random;
    options_.settings.broker_id = std::uniform_int_distribution<std::uint64_t>(1)(random);
  }

  const bool traditional_;  // set by `mxcontrol run_multiplexer`
  const CgroupLimits cgroup_ = read_cgroup_limits();
  CLI::App app_{"A message broker that speaks the Multiplexer protocol.", "mxd"};
  const char* group_ = "";
  Options options_;
  unsigned threads_ = 0;
  bool uses_dpdk_ = false;
  bool uses_xdp_ = false;
  DpdkOptions dpdk_;
  std::vector<CLI::Option*> dpdk_flags_;
  std::vector<CLI::Option*> tls_flags_;
};

}  // namespace

std::variant<Options, int> parse_options(int count, const char* const* arguments) {
  return Parser().parse(count, arguments);
}

}  // namespace mx::control
