// `dump_recording`: prints recordings, merged by time. Main thread.
#include <fmt/core.h>

#include "control/cli/commands.h"
#include "control/cli/output.h"
#include "control/cli/record_printer.h"
#include "control/cli/recording_reader.h"

namespace mx::cli {
namespace {

struct DumpFlags {
  std::vector<std::string> paths;
  RecordFlags records;
};

void warn_of_other_rules(const multiplexer::Record& record, const std::string& path, const std::string& fingerprint) {
  const std::string& used = record.has_header() ? record.header().rules_fingerprint() : record.rules().fingerprint();
  if (used.empty() || fingerprint.empty() || used == fingerprint) return;
  complain(
      fmt::format("{}: recorded under the rules {}, but --rules is {}; names may be wrong", path, used, fingerprint));
}

int dump_recordings(const DumpFlags& flags) {
  const RecordPrinter printer(flags.records);
  RecordSelection selection(flags.records, printer.names());
  const auto complaints = read_recordings(flags.paths, [&](const multiplexer::Record& record, const std::string& path) {
    warn_of_other_rules(record, path, printer.names().fingerprint);
    if (selection.wants(record)) printer.print(record);
    return true;
  });
  for (const std::string& complaint : complaints) complain(complaint);
  return complaints.empty() ? kSucceeded : kFailed;
}

}  // namespace

void add_dump_recording_command(Command& program) {
  const auto flags = std::make_shared<DumpFlags>();
  Command dump = program.subcommand("dump_recording", "Print recordings, merged by time");
  dump.details("The exit status is 1 if a file was cut short, or has a GAP where the broker dropped records.");
  dump.texts("FILE,--file", "", flags->paths, "Recordings; - is standard input").required();
  flags->records.declare_selection(dump);
  dump.toggle("--json", flags->records.json, "One JSON object for each record");
  dump.action([flags] { return dump_recordings(*flags); });
}

}  // namespace mx::cli
