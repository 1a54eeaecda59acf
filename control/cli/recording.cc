// `recording start`, `stop`, `status` and `tap`. Main thread.
#include <fmt/core.h>

#include <filesystem>

#include "control/cli/commands.h"
#include "control/cli/control_calls.h"
#include "control/cli/json.h"
#include "control/cli/output.h"
#include "control/cli/record_printer.h"
#include "proto/delimited.h"
#include "proto/reserved.h"

namespace mx::cli {
namespace {

using multiplexer::RecordingControl;
using multiplexer::RecordingStatus;

constexpr double kLookUpAgainSeconds = 3;

struct RecordingFlags {
  BrokerFlags brokers;
  RecordFlags records;
  std::string label = "recording";
  std::uint32_t payload_bytes = 0;
  std::optional<std::uint64_t> max_bytes;
  std::uint32_t max_seconds = 0;
  std::optional<std::string> out;
  bool stay = false;

  RecordingControl request(RecordingControl::Action action) const {
    RecordingControl control;
    control.set_action(action);
    if (payload_bytes != 0) control.set_payload_limit(payload_bytes);
    if (action != RecordingControl::START) return control;
    control.set_label(label);
    if (max_bytes) control.set_max_bytes(*max_bytes);
    if (max_seconds != 0) control.set_max_seconds(max_seconds);
    return control;
  }
};

bool join_as_recorder(Session& session, bool stay) {
  const bool all_reached = session.try_connect();
  if (!all_reached) complain("a broker lets recording in only when it has --recording-dir or --allow-tap");
  if (!stay && session.client().connections_count() == 0) throw std::runtime_error("no broker was reached");
  return all_reached;
}

void print_recording_status(const Event& answer, const RecordingStatus& status, bool json) {
  Json fields{{"address", to_text(answer.connection.target())},
              {"broker", std::to_string(status.multiplexer_id())},
              {"recording", status.recording()}};
  if (!status.path().empty()) fields["path"] = status.path();
  if (!status.label().empty()) fields["label"] = status.label();
  if (status.started_us() != 0) fields["started"] = format_time(status.started_us());
  fields["bytes"] = status.bytes();
  fields["records"] = status.records();
  fields["dropped"] = status.dropped();
  fields["taps"] = status.taps();
  if (!status.stopped().empty()) fields["stopped"] = status.stopped();
  if (!status.error().empty()) fields["error"] = status.error();
  json ? print_json(fields) : print_line(format_fields(fields));
}

// Handles events until a signal, the deadline, or `done`.
void keep_going(Session& session, ControlCalls& calls, bool stay, Deadline end, const std::function<bool()>& done) {
  Deadline look_up = deadline_in(kLookUpAgainSeconds);
  while (!interrupted() && !has_passed(end) && !done()) {
    calls.step(std::min(end, look_up));
    if (!has_passed(look_up)) continue;
    if (stay) session.follow_names();
    look_up = deadline_in(kLookUpAgainSeconds);
  }
}

int control_recording(const RecordingFlags& flags, RecordingControl::Action action) {
  Session session(flags.brokers, proto::peer_type::kRecordingController);
  if (flags.stay) catch_interrupts();
  const bool all_reached = join_as_recorder(session, flags.stay);
  bool staying = flags.stay;
  std::set<std::uint64_t> ours;  // the brokers on which this command started a recording
  ControlCalls calls(
      session, proto::message_type::kRecordingControl,
      [&](const Event& answer) {
        const auto status = multiplexer::parse_message<RecordingStatus>(*answer.message);
        // After a lost connection, a broker may still be making the recording that this command asked for.
        if (staying && status.recording() && ours.contains(status.multiplexer_id())) return;
        print_recording_status(answer, status, flags.records.json);
        if (status.error().empty()) ours.insert(status.multiplexer_id());
        if (!status.error().empty()) calls.fail(answer.connection, status.error());
      },
      [&](const Event& event) {
        if (staying && event.kind == Event::Kind::kUp) calls.ask(event.connection, flags.request(action));
      });
  if (!flags.stay) {
    calls.ask_all(flags.request(action));
    return all_reached ? calls.status() : kFailed;
  }
  keep_going(session, calls, true, kNever, [] { return false; });
  calls.await_answers();
  staying = false;
  calls.ask_all(flags.request(RecordingControl::STOP),
                [&](const auto& connection) { return ours.contains(connection.multiplexer_id()); });
  return ours.empty() ? kFailed : calls.status();
}

// Where a tap's records go: as text to standard output, or as a recording to --out.
class TapOutput {
 public:
  explicit TapOutput(const RecordingFlags& flags) : printer_(flags.records), max_bytes_(flags.max_bytes.value_or(0)) {
    if (!flags.out) return;
    std::error_code no_file;
    if (std::filesystem::file_size(*flags.out, no_file) > 0 && !no_file) {
      throw std::runtime_error(*flags.out + " exists, and a tap never overwrites");
    }
    file_.emplace(*flags.out, "w");
  }

  bool full() const { return max_bytes_ != 0 && bytes_ >= max_bytes_; }

  void add(const Event& event) {
    auto record = multiplexer::parse_message<multiplexer::Record>(*event.message);
    if (full() || !printer_.wants(record)) return;
    if (!record.has_multiplexer_id()) record.set_multiplexer_id(event.connection.multiplexer_id());
    std::string bytes;
    proto::append_delimited(bytes, record);
    bytes_ += bytes.size();
    file_ ? file_->write(bytes) : printer_.print(record);
  }

  void flush() {
    if (file_) file_->flush();
  }

 private:
  RecordPrinter printer_;
  std::optional<OutputFile> file_;
  std::uint64_t max_bytes_;
  std::uint64_t bytes_ = 0;
};

int tap_brokers(const RecordingFlags& flags) {
  TapOutput output(flags);
  Session session(flags.brokers, proto::peer_type::kRecordingController);
  catch_interrupts();
  const bool all_reached = join_as_recorder(session, flags.stay);
  bool ending = false;
  std::size_t attempts = 0;  // connections that are tapped, or about to be
  std::vector<multiplexer::ConnectionWrapper> refused;
  ControlCalls calls(
      session, proto::message_type::kRecordingControl,
      [&](const Event& answer) {
        const auto status = multiplexer::parse_message<RecordingStatus>(*answer.message);
        if (!status.error().empty()) {
          calls.fail(answer.connection, status.error());
          refused.push_back(answer.connection);
        } else if (status.tapping()) {
          announce("tapping " + to_text(answer.connection.target()));
        } else if (status.dropped() > 0) {
          calls.fail(answer.connection, fmt::format("{} records were dropped: the tap was too slow", status.dropped()));
        }
      },
      [&](const Event& event) {
        if (event.message && event.message->type() == proto::message_type::kRecordingRecord) output.add(event);
        if (!session.has_event()) output.flush();
        if (event.kind == Event::Kind::kUp && !ending) {
          ++attempts;
          calls.ask(event.connection, flags.request(RecordingControl::TAP));
        } else if (event.kind == Event::Kind::kDown) {
          std::erase(refused, event.connection);
          const std::string ended = "the connection ended";
          flags.stay ? complain(to_text(event.connection.target()) + ": " + ended)
                     : calls.fail(event.connection, ended);
        }
      });
  keep_going(session, calls, flags.stay, deadline_in(flags.max_seconds),
             [&] { return output.full() || (!flags.stay && attempts > 0 && calls.connected() == refused.size()); });
  ending = true;
  calls.ask_all(flags.request(RecordingControl::UNTAP), [&](const auto& connection) {
    return std::find(refused.begin(), refused.end(), connection) == refused.end();
  });
  output.flush();
  return (all_reached || flags.stay) && attempts > 0 ? calls.status() : kFailed;
}

void declare_recording_limits(Command& command, RecordingFlags& flags, const std::string& default_max_bytes) {
  command.number("--payload-bytes", flags.payload_bytes, "Keep this much of each payload; 0 keeps all");
  command.parsed("--max-bytes", "N", default_max_bytes, "End at this size; 0 never",
                 [&flags](const std::string& text) { flags.max_bytes = parse_number("--max-bytes", text); });
  command.number("--max-seconds", flags.max_seconds, "End after this long; 0 never");
}

}  // namespace

void add_recording_commands(Command& program) {
  Command recording = program.subcommand("recording", "Record what brokers route, on their disks or here");
  const auto flags = std::make_shared<RecordingFlags>();
  const auto finish = [&](Command command, RecordingControl::Action action) {
    command.toggle("--json", flags->records.json, "One JSON object for each broker");
    flags->brokers.declare(command);
    command.action([flags, action] { return control_recording(*flags, action); });
  };

  Command start = recording.subcommand("start", "Start a recording in each broker's --recording-dir");
  start.text("--label", "TEXT", flags->label, "The start of the file's name: 1 to 64 of A-Z a-z 0-9 _ -");
  declare_recording_limits(start, *flags, "1073741824");
  start.toggle("--stay", flags->stay, "Run until Ctrl-C: start it on brokers that come back, and stop it at the end");
  finish(start, RecordingControl::START);
  finish(recording.subcommand("stop", "End each broker's recording"), RecordingControl::STOP);
  finish(recording.subcommand("status", "Show each broker's recording, or its last one"), RecordingControl::STATUS);

  Command tap = recording.subcommand("tap", "Watch the records of brokers that have --allow-tap, until Ctrl-C");
  tap.details("The exit status is 1 if records are missing: a broker was not reached, went away or dropped some.");
  tap.text("--out", "FILE", flags->out, "Write a recording in place of text; - is standard output");
  declare_recording_limits(tap, *flags, "");
  tap.toggle("--stay", flags->stay, "Wait for brokers that are away, and tap them when they come back");
  flags->records.declare(tap);
  flags->brokers.declare(tap);
  tap.action([flags] { return tap_brokers(*flags); });
}

}  // namespace mx::cli
