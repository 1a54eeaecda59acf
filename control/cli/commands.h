// The groups of commands, each in the file of its name. main.cc lists them.
#pragma once

#include "control/cli/command.h"

namespace mx::cli {

void add_device_commands(Command& program);
void add_doctor_command(Command& program);
void add_dump_recording_command(Command& program);
void add_generate_commands(Command& program);
void add_log_commands(Command& program);
void add_message_commands(Command& program);
void add_partitions_command(Command& program);
void add_peers_command(Command& program);
void add_recording_commands(Command& program);
void add_replay_command(Command& program);
void add_rules_commands(Command& program);
void add_top_command(Command& program);

}  // namespace mx::cli
