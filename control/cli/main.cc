// mxcontrol's entry point, and the list of its commands in the order of the help.
#include "control/cli/commands.h"
#include "control/cli/interrupt.h"
#include "control/cli/run_multiplexer.h"
#include "control/process/parent_pipe.h"

namespace mx::cli {
namespace {

void declare_commands(Command& program, LogFlags& log) {
  program.details("Exit status: 0 done, 1 failed, 2 bad usage. `mxcontrol help COMMAND` shows a command's flags.");
  log.declare(program);
  add_peers_command(program);
  add_top_command(program);
  add_partitions_command(program);
  add_device_commands(program);
  add_rules_commands(program);
  add_recording_commands(program);
  add_dump_recording_command(program);
  add_replay_command(program);
  add_message_commands(program);
  add_log_commands(program);
  add_generate_commands(program);
  add_doctor_command(program);
  add_run_multiplexer_command(program, log);
}

}  // namespace
}  // namespace mx::cli

int main(int argc, char** argv) {
  mx::cli::LogFlags log;
  const int status = mx::cli::run_program(
      argc, argv, [&](mx::cli::Command& program) { mx::cli::declare_commands(program, log); },
      [&] {
        mx::control::end_with_parent_test();
        log.open();
      });
  if (status != mx::cli::kSucceeded) mx::cli::note_failure();
  return status;
}
