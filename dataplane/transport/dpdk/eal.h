// DPDK's environment abstraction layer, which a process can start once. Main thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/transport/dpdk/diagnosis.h"

namespace mx::dataplane::dpdk {

// Splits as a shell would, quotes included. Throws std::runtime_error.
std::vector<std::string> split_arguments(std::string text);

// Throws likewise for arguments with which no other process can attach.
void check_for_capture(const std::vector<std::string>& words);

class Eal {
 public:
  // Leaves the thread's CPU affinity as it was. Throws std::runtime_error with a text that says what to do.
  explicit Eal(const std::string& arguments, bool for_capture = false);
  Eal(const Eal&) = delete;
  Eal& operator=(const Eal&) = delete;
  ~Eal();

  // The wanted port, or else the first bond or the only port. Throws likewise.
  std::uint16_t choose_port(std::optional<std::uint16_t> wanted) const;

 private:
  // The EAL keeps pointers into these.
  std::vector<std::string> words_;
  std::vector<char*> argv_;
  Symptoms symptoms_;
};

}  // namespace mx::dataplane::dpdk
