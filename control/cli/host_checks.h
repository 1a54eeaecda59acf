// What this host offers a broker, and what to change. It only reads. Main thread.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace mx::cli {

struct Finding {
  enum class Verdict { kOk, kNote, kWarning, kFailure };
  std::string check;
  Verdict verdict;
  std::string found;
  std::string advice;
};

struct HostQuestion {
  std::filesystem::path root;  // where /proc and /sys are
  bool for_dpdk;               // what DPDK lacks is a failure, not a note
  std::uint32_t connections;
};

std::vector<Finding> check_host(const HostQuestion& question);

}  // namespace mx::cli
