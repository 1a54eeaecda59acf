// `doctor`: prints the checks of this host. Main thread.
#include "control/cli/commands.h"
#include "control/cli/host_checks.h"
#include "control/cli/json.h"
#include "control/cli/output.h"

namespace mx::cli {
namespace {

struct DoctorFlags {
  std::string root = "/";
  std::uint32_t connections = 1000;
  bool dpdk = false;
  bool json = false;
};

std::string verdict_word(Finding::Verdict verdict) {
  constexpr const char* kWords[] = {"ok", "note", "warning", "failure"};
  return kWords[static_cast<std::size_t>(verdict)];
}

int run_doctor(const DoctorFlags& flags) {
  if (!std::filesystem::is_directory(std::filesystem::path(flags.root) / "proc")) {
    throw UsageError("--root: " + flags.root + " has no proc folder");
  }
  Table table({"CHECK", "RESULT", "FOUND"});
  Json list = Json::array();
  int status = kSucceeded;
  for (const Finding& finding : check_host({flags.root, flags.dpdk, flags.connections})) {
    const std::string verdict = verdict_word(finding.verdict);
    list.push_back(
        {{"check", finding.check}, {"result", verdict}, {"found", finding.found}, {"advice", finding.advice}});
    table.add({finding.check, verdict, finding.found});
    if (!finding.advice.empty()) table.add({"", "", "-> " + finding.advice});
    if (finding.verdict == Finding::Verdict::kFailure) status = kFailed;
  }
  flags.json ? print_json(list) : print(table.text());
  return status;
}

}  // namespace

void add_doctor_command(Command& program) {
  const auto flags = std::make_shared<DoctorFlags>();
  Command doctor = program.subcommand("doctor", "Check this host for a broker, and say what to change");
  doctor.details(
      "It changes nothing. Run it as the broker's user and under its limits.\n"
      "A warning costs speed. A failure stops the broker from doing what was asked, and the exit status is then 1.");
  doctor.number("--connections", flags->connections, "How many peers the broker must hold", 1);
  doctor.toggle("--dpdk", flags->dpdk, "The broker will use the DPDK transport");
  doctor.text("--root", "DIR", flags->root, "Where the host's proc and sys are mounted, in a container");
  doctor.toggle("--json", flags->json, "A JSON array of the checks");
  doctor.action([flags] { return run_doctor(*flags); });
}

}  // namespace mx::cli
