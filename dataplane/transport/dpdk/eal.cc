// Starts and stops the EAL, and finds the port. Main thread.
#include "dataplane/transport/dpdk/eal.h"

#include <fmt/core.h>
#include <rte_bus.h>
#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_log.h>
#include <rte_pci.h>
#include <sched.h>
#include <wordexp.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>
#include <stdexcept>

#include "dataplane/transport/dpdk/bond.h"
#include "dataplane/transport/dpdk/threads.h"
#include "proto/text.h"

namespace mx::dataplane::dpdk {
namespace {

// Holds back what DPDK logs during a start, so that a failure is told once, as one message.
class StartLog {
 public:
  // It is never destroyed, since DPDK's own threads may log until the process ends.
  static StartLog& instance() {
    static auto* log = new StartLog;
    return *log;
  }

  // From now on lines go straight to standard error.
  std::string release() {
    const std::lock_guard lock(mutex_);
    holding_ = false;
    return held_;
  }

 private:
  StartLog() { rte_openlog_stream(fopencookie(this, "w", {nullptr, &StartLog::write, nullptr, nullptr})); }

  static ssize_t write(void* cookie, const char* bytes, std::size_t size) {
    auto& log = *static_cast<StartLog*>(cookie);
    const std::lock_guard lock(log.mutex_);
    if (log.holding_) {
      log.held_.append(bytes, size);
    } else {
      std::fwrite(bytes, 1, size, stderr);
    }
    return static_cast<ssize_t>(size);
  }

  std::mutex mutex_;
  bool holding_ = true;
  std::string held_;
};

bool has_option(const std::vector<std::string>& words, std::initializer_list<std::string_view> options) {
  return std::any_of(words.begin(), words.end(), [&](const std::string& word) {
    return std::any_of(options.begin(), options.end(), [&](auto option) { return word.starts_with(option); });
  });
}

void note_named_devices(Symptoms& symptoms) {
  rte_devargs* device = nullptr;
  RTE_EAL_DEVARGS_FOREACH("vdev", device) { symptoms.virtual_devices.emplace_back(device->name); }
  RTE_EAL_DEVARGS_FOREACH("pci", device) {
    if (rte_pci_addr address{}; device->policy == RTE_DEV_ALLOWED && rte_pci_addr_parse(device->name, &address) == 0) {
      std::array<char, PCI_PRI_STR_SIZE + 8> name{};
      rte_pci_device_name(&address, name.data(), name.size());
      symptoms.pci_devices.emplace_back(name.data());
    }
  }
}

}  // namespace

std::vector<std::string> split_arguments(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  wordexp_t split{};
  if (wordexp(text.c_str(), &split, WRDE_NOCMD | WRDE_UNDEF) != 0) {
    throw std::runtime_error(fmt::format(
        "--dpdk-args {} cannot be split into words: close its quotes, and put any of |&;<>(){{}}$` in single quotes",
        proto::in_quotes(text)));
  }
  std::vector<std::string> words(split.we_wordv, split.we_wordv + split.we_wordc);
  wordfree(&split);
  return words;
}

void check_for_capture(const std::vector<std::string>& words) {
  for (const char* const option : {"--in-memory", "--no-shconf", "--no-huge"}) {
    if (has_option(words, {option}))
      throw std::runtime_error(
          fmt::format("--dpdk-capture shares DPDK's hugepages: take {} out of --dpdk-args", option));
  }
}

Eal::Eal(const std::string& arguments, bool for_capture) : words_(split_arguments(arguments)) {
  cpu_set_t affinity;
  sched_getaffinity(0, sizeof affinity, &affinity);
  // The shards are our own threads. Left to itself the EAL would start an idle one for each core.
  if (!has_option(words_, {"-l", "-c", "--lcores"})) {
    words_.insert(words_.begin(), fmt::format("--lcores=0@{}", sched_getcpu()));
  }
  words_.insert(words_.begin(), {program_invocation_short_name, "--log-level=warning"});
  for (std::string& word : words_) argv_.push_back(word.data());
  argv_.push_back(nullptr);

  StartLog& log = StartLog::instance();
  const int parsed = rte_eal_init(static_cast<int>(words_.size()), argv_.data());
  symptoms_.error = parsed >= 0 ? 0 : (rte_errno != 0 ? rte_errno : EINVAL);
  symptoms_.log = log.release();
  symptoms_.uses_hugepages = !has_option(words_, {"--no-huge"});
  sched_setaffinity(0, sizeof affinity, &affinity);
  if (parsed < 0) {
    throw std::runtime_error(diagnose(symptoms_));
  }
  if (static_cast<std::size_t>(parsed) + 1 < words_.size()) {
    const std::string stray = argv_[parsed + 1];
    rte_eal_cleanup();
    throw std::runtime_error(fmt::format("--dpdk-args holds {}, which belongs to no option", proto::in_quotes(stray)));
  }
  if (for_capture) allow_capture();
  note_named_devices(symptoms_);
  if (rte_eth_dev_count_avail() > 0) {
    std::fputs(symptoms_.log.c_str(), stderr);
  }
}

Eal::~Eal() { rte_eal_cleanup(); }

std::uint16_t Eal::choose_port(std::optional<std::uint16_t> wanted) const {
  if (rte_eth_dev_count_avail() == 0) {
    throw std::runtime_error(diagnose(symptoms_));
  }
  std::string ports;
  std::uint16_t port = 0;
  RTE_ETH_FOREACH_DEV(port) {
    if (wanted ? port == *wanted : rte_eth_dev_count_avail() == 1 || is_bond(port)) return port;
    std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
    rte_eth_dev_get_name_by_port(port, name.data());
    ports += fmt::format("{}{} ({})", ports.empty() ? "" : ", ", port, proto::printable(name.data()));
  }
  const std::string trouble = wanted ? fmt::format("there is no DPDK port {}", *wanted) : "DPDK has several ports";
  throw std::runtime_error(fmt::format("{}: set --dpdk-port to one of {}", trouble, ports));
}

}  // namespace mx::dataplane::dpdk
