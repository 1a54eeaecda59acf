// Works out why DPDK did not start or found no port, and what the operator should do. Main thread.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace mx::dataplane::dpdk {

struct Symptoms {
  // rte_errno after the EAL failed to start; 0 when it started and has no port.
  int error = 0;
  // What the EAL and its drivers logged meanwhile.
  std::string log;
  bool uses_hugepages = true;
  // The devices that the arguments named.
  std::vector<std::string> pci_devices;
  std::vector<std::string> virtual_devices;
  // Where /sys and /dev are.
  std::filesystem::path root = "/";
};

// One line: the cause, the remedy, and DPDK's own words.
std::string diagnose(const Symptoms& symptoms);

}  // namespace mx::dataplane::dpdk
