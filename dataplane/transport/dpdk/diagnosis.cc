// DPDK reports most failures only in its log, so the cause is read from there and from sysfs. Main thread.
#include "dataplane/transport/dpdk/diagnosis.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <sstream>

#include "proto/text.h"

namespace mx::dataplane::dpdk {
namespace {

namespace fs = std::filesystem;

bool mentions(const Symptoms& symptoms, std::string_view words) {
  return symptoms.log.find(words) != std::string::npos;
}

long free_hugepages(const fs::path& root) {
  long total = 0;
  std::error_code ignored;
  for (const auto& size : fs::directory_iterator(root / "sys/kernel/mm/hugepages", ignored)) {
    long pages = 0;
    std::ifstream(size.path() / "free_hugepages") >> pages;
    total += pages;
  }
  return total;
}

std::string link_target(const fs::path& link) {
  std::error_code ignored;
  return fs::read_symlink(link, ignored).filename();
}

constexpr const char* kNoRuntimeDirectory =
    "DPDK cannot have its runtime directory: set RUNTIME_DIRECTORY to a folder that this user may write, and "
    "give each DPDK process its own --file-prefix in --dpdk-args";

std::string explain_pci_device(const Symptoms& symptoms, const std::string& address) {
  const fs::path& root = symptoms.root;
  const fs::path device = root / "sys/bus/pci/devices" / address;
  if (std::error_code ignored; !fs::exists(device, ignored)) {
    return fmt::format("no DPDK port: there is no PCI device {}; `dpdk-devbind.py --status` lists them", address);
  }
  const std::string driver = link_target(device / "driver");
  const std::string number = link_target(device / "iommu_group");
  std::error_code ignored;
  const bool has_no_iommu = fs::exists(root / ("dev/vfio/noiommu-" + number), ignored);
  const std::string group = (has_no_iommu ? "dev/vfio/noiommu-" : "dev/vfio/") + number;
  if (driver == "vfio-pci" && access((root / group).c_str(), R_OK | W_OK) != 0) {
    return fmt::format("no permission to open /{} for {}: give that file to the broker's user", group, address);
  }
  // NVIDIA's cards are shared with their kernel driver, and must not be taken from it.
  if (driver != "vfio-pci" && driver != "uio_pci_generic" && driver != "igb_uio" && !driver.starts_with("mlx")) {
    return fmt::format(
        "no DPDK driver can reach {0}, which is bound to {1}: run `modprobe vfio-pci` and "
        "`dpdk-devbind.py --bind vfio-pci {0}`",
        address, driver.empty() ? "nothing" : driver);
  }
  if (mentions(symptoms, "Failed to load the DDP package")) {
    return fmt::format("no DDP package for {}: put Intel's ice.pkg in /lib/firmware/intel/ice/ddp", address);
  }
  if (mentions(symptoms, "No DPDK runtime directory created")) return kNoRuntimeDirectory;
  return fmt::format(
      "no DPDK driver took {}: install the librte-net package for it, and lift the locked-memory limit (ulimit -l)",
      address);
}

std::string explain(const Symptoms& symptoms) {
  if (mentions(symptoms, "failed to parse device")) {
    return "no DPDK driver knows a device named in --dpdk-args: check its spelling, and install its librte-net package";
  }
  if (symptoms.uses_hugepages && (symptoms.error == EACCES || symptoms.error == ENOMEM)) {
    if (free_hugepages(symptoms.root) == 0) {
      return "no free hugepages: reserve some with `dpdk-hugepages.py --setup 1G`, or, for a virtual device, add "
             "`--no-huge -m 256` to --dpdk-args";
    }
    return "the hugepages cannot be used: mount hugetlbfs where this user may write and name it with --huge-dir in "
           "--dpdk-args, and ask for no more memory than is free";
  }
  if (mentions(symptoms, "Cannot create runtime directory") || mentions(symptoms, "Cannot create lock")) {
    return kNoRuntimeDirectory;
  }
  if (symptoms.error == 0 && !symptoms.pci_devices.empty()) {
    return explain_pci_device(symptoms, symptoms.pci_devices.front());
  }
  for (const std::string_view words :
       {"Permission denied", "Operation not permitted", "not open AF_PACKET socket", "Unable to open /dev/net/tun"}) {
    if (mentions(symptoms, words)) {
      return "no permission to open the DPDK device: net_af_packet needs CAP_NET_RAW, net_tap needs CAP_NET_ADMIN and "
             "/dev/net/tun, and a NIC needs its file in /dev/vfio";
    }
  }
  if (symptoms.error != 0) {
    return "DPDK did not start: check --dpdk-args";
  }
  if (!symptoms.virtual_devices.empty()) {
    return fmt::format("no DPDK port: {} could not be set up; check its arguments in --dpdk-args",
                       proto::in_quotes(symptoms.virtual_devices.front()));
  }
  return "no DPDK port: bind a NIC with `dpdk-devbind.py --bind vfio-pci ADDRESS` and add `-a ADDRESS` to --dpdk-args, "
         "or add a virtual device such as `--vdev net_tap0`";
}

}  // namespace

std::string diagnose(const Symptoms& symptoms) {
  constexpr std::size_t kMaxQuotedBytes = 600;
  std::string said;
  std::istringstream lines(symptoms.log);
  for (std::string line; std::getline(lines, line) && said.size() < kMaxQuotedBytes;) {
    if (!line.empty()) said += (said.empty() ? "" : "; ") + proto::printable(line.substr(0, kMaxQuotedBytes));
  }
  return said.empty() ? explain(symptoms) : fmt::format("{} (DPDK said: {})", explain(symptoms), said);
}

}  // namespace mx::dataplane::dpdk
