// `recording start`, `stop`, `status` and `tap`. Main thread.
#include <fcntl.h>
#include <fmt/core.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <filesystem>

#include "control/cli/commands.h"
#include "control/cli/control_calls.h"
#include "control/cli/output.h"
#include "control/cli/record_printer.h"
#include "control/cli/recording_lines.h"
#include "proto/delimited.h"
#include "proto/descriptor.h"
#include "proto/reserved.h"

namespace mx::cli {
namespace {

using multiplexer::RecordingControl;
using multiplexer::RecordingStatus;

constexpr double kLookUpAgainSeconds = 3;

struct RecordingFlags {
  std::string action;
  BrokerFlags brokers;
  std::vector<std::string> types;
  std::uint32_t peer_type = proto::peer_type::kRecordingController;
  RecordFlags records;
  std::string label = "session";
  std::uint32_t payload_bytes = 0;
  std::optional<std::uint64_t> max_bytes;
  std::uint32_t max_seconds = 0;
  std::optional<std::string> out;
  bool stay = false;
  bool text = false;

  // --type with a number is the Multiplexer's flag, and with a name the filter that dump_recording has.
  void sort_types() {
    for (const std::string& type : types) {
      if (type.find_first_not_of("0123456789") == std::string::npos) {
        peer_type = static_cast<std::uint32_t>(parse_number("--type", type, 1, UINT32_MAX));
      } else if (action == "tap") {
        records.types.push_back(type);
      } else {
        throw UsageError("--type is the number of the peer type to connect as");
      }
    }
  }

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

// Handles events until a signal, the deadline, or `done`.
void keep_going(Session& session, ControlCalls& calls, Deadline end, const std::function<bool()>& done) {
  Deadline look_up = deadline_in(kLookUpAgainSeconds);
  while (!interrupted() && !has_passed(end) && !done()) {
    calls.step(std::min(end, look_up));
    if (!has_passed(look_up)) continue;
    session.follow_names();
    look_up = deadline_in(kLookUpAgainSeconds);
  }
}

int control_recording(const RecordingFlags& flags, RecordingControl::Action action) {
  const bool stay = flags.stay && action == RecordingControl::START;
  Session session(flags.brokers, flags.peer_type);
  if (stay) catch_interrupts();
  const bool all_reached = join_as_recorder(session, stay);
  bool staying = stay;
  std::set<std::uint64_t> ours;  // the brokers on which this command started a recording
  ControlCalls calls(
      session, proto::message_type::kRecordingControl,
      [&](const Event& answer) {
        const auto status = multiplexer::parse_message<RecordingStatus>(*answer.message);
        // A recording that runs already will do: after a lost connection it may be the one that this command asked for.
        if (staying && status.recording() && !status.error().empty()) return;
        flags.records.json ? print_json(recording_fields(to_text(answer.connection.target()), status))
                           : print_line(recording_line(status, action == RecordingControl::STATUS));
        if (status.error().empty()) ours.insert(status.multiplexer_id());
        if (!status.error().empty()) calls.fail(answer.connection, status.error());
      },
      [&](const Event& event) {
        if (staying && event.kind == Event::Kind::kUp) calls.ask(event.connection, flags.request(action));
      });
  if (!stay) {
    calls.ask_all(flags.request(action));
    return all_reached ? calls.status() : kFailed;
  }
  keep_going(session, calls, kNever, [] { return false; });
  note_failure();  // should a broker not answer, its recording goes on
  calls.await_answers();
  staying = false;
  calls.ask_all(flags.request(RecordingControl::STOP),
                [&](const auto& connection) { return ours.contains(connection.multiplexer_id()); });
  return calls.status();
}

// What follows a torn record could not be read.
void require_whole_recording(const std::string& path) {
  std::error_code absent;
  if (path == "-" || !std::filesystem::is_regular_file(path, absent)) return;
  const Descriptor file(or_throw(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "cannot read " + path));
  google::protobuf::io::FileInputStream stream(file.get());
  multiplexer::Record record;
  proto::ReadResult result{};
  while ((result = proto::read_delimited(stream, record)) == proto::ReadResult::kMessage && record.has_timestamp_us())
    continue;
  if (result == proto::ReadResult::kEnd) return;
  throw std::runtime_error(path + " is torn, or is no recording, so a tap cannot append to it");
}

// Where a tap's records go: as text to standard output, or as a recording to there or to --out.
class TapOutput {
 public:
  explicit TapOutput(const RecordingFlags& flags)
      : printer_(flags.records), selection_(flags.records, printer_.names()), max_bytes_(flags.max_bytes.value_or(0)) {
    const bool wants_text = flags.text || flags.records.json || flags.records.rules || ::isatty(STDOUT_FILENO) != 0;
    if (!flags.out && wants_text) return;
    const std::string path = flags.out.value_or("-");
    require_whole_recording(path);
    file_.emplace(path, "a", 0640);  // it holds payloads, as the broker's recordings do
  }

  bool full() const { return max_bytes_ != 0 && bytes_ >= max_bytes_; }

  std::uint64_t missing_records() const { return missing_records_; }

  void add(multiplexer::Record record, std::uint64_t broker_id) {
    if (full() || !selection_.wants(record)) return;
    if (!record.has_multiplexer_id()) record.set_multiplexer_id(broker_id);
    missing_records_ += record.gap().records();
    std::string bytes;
    proto::append_delimited(bytes, record);
    bytes_ += bytes.size();
    file_ ? file_->write(bytes) : printer_.print(record);
  }

  // What the broker still held for the tap is lost, and it can no longer say how much that was.
  void mark_break(std::uint64_t broker_id) {
    multiplexer::Record record;
    record.set_timestamp_us(std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1));
    record.mutable_gap();
    add(std::move(record), broker_id);
    flush();
  }

  void flush() {
    if (file_) file_->flush();
  }

 private:
  RecordPrinter printer_;
  RecordSelection selection_;
  std::optional<OutputFile> file_;
  std::uint64_t max_bytes_;
  std::uint64_t bytes_ = 0;
  std::uint64_t missing_records_ = 0;
};

int tap_brokers(const RecordingFlags& flags) {
  TapOutput output(flags);
  Session session(flags.brokers, flags.peer_type);
  catch_interrupts();
  const bool all_reached = join_as_recorder(session, /*stay=*/true);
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
          announce(fmt::format("multiplexer {}: tapping", status.multiplexer_id()));
        } else if (status.dropped() > 0) {
          calls.fail(answer.connection, fmt::format("{} records were dropped: the tap was too slow", status.dropped()));
        }
      },
      [&](const Event& event) {
        if (event.message && event.message->type() == proto::message_type::kRecordingRecord)
          output.add(multiplexer::parse_message<multiplexer::Record>(*event.message),
                     event.connection.multiplexer_id());
        if (!session.has_event()) output.flush();
        if (event.kind == Event::Kind::kUp && !ending) {
          ++attempts;
          calls.ask(event.connection, flags.request(RecordingControl::TAP));
        } else if (event.kind == Event::Kind::kDown) {
          if (std::erase(refused, event.connection) == 0) output.mark_break(event.connection.multiplexer_id());
          const std::string ended = "the connection ended";
          flags.stay ? complain(to_text(event.connection.target()) + ": " + ended)
                     : calls.fail(event.connection, ended);
        }
      });
  keep_going(session, calls, deadline_in(flags.max_seconds),
             [&] { return output.full() || (!flags.stay && !refused.empty() && calls.connected() == refused.size()); });
  ending = true;
  calls.ask_all(flags.request(RecordingControl::UNTAP), [&](const auto& connection) {
    return std::find(refused.begin(), refused.end(), connection) == refused.end();
  });
  output.flush();
  if (output.missing_records() > 0) {
    complain(fmt::format("incomplete: {} records are missing", output.missing_records()));
    return kFailed;
  }
  return flags.stay || (all_reached && attempts > 0) ? calls.status() : kFailed;
}

int run_recording(RecordingFlags& flags) {
  flags.sort_types();
  if (flags.action == "tap") return tap_brokers(flags);
  if (flags.action == "start") return control_recording(flags, RecordingControl::START);
  return control_recording(flags, flags.action == "stop" ? RecordingControl::STOP : RecordingControl::STATUS);
}

}  // namespace

void add_recording_commands(Command& program) {
  Command command = program.subcommand("recording", "Record what brokers route, on their disks or here");
  command.details(
      "start: begin a recording in each broker's --recording-dir. stop: end it. status: show it, or the last one.\n"
      "tap: take the records of brokers that have --allow-tap, until Ctrl-C. They come as text on a terminal and\n"
      "with --text, --json or --rules, and else as a recording. The exit status is 1 if records are missing.");
  const auto flags = std::make_shared<RecordingFlags>();
  command.choice_of_action({"start", "stop", "status", "tap"}, flags->action);
  command.text("--label", "TEXT", flags->label, "start: the file's prefix, 1 to 64 of A-Z a-z 0-9 _ -");
  command.number("--payload-bytes", flags->payload_bytes, "start, tap: keep this much of each payload; 0 keeps all");
  command.parsed("--max-bytes", "N", "", "start, tap: end at this size (start: 1 GiB); 0 never",
                 [flags](const std::string& text) { flags->max_bytes = parse_number("--max-bytes", text); });
  command.number("--max-seconds", flags->max_seconds, "start, tap: end after this long; 0 never");
  command.toggle("--stay", flags->stay,
                 "start: go on until Ctrl-C, starting it on brokers that come back, then stop it. "
                 "tap: a broker that is away is no failure");
  command.file("--out", flags->out, "tap: append a recording to this file; - is standard output");
  command.toggle("--text", flags->text, "tap: a line for each record");
  declare_rules_flag(command, flags->records.rules);
  command.texts("--message-type", "TYPE", flags->records.types, "tap: only this type, by name or number; repeatable");
  command.texts("--peer", "ID", flags->records.peers, "tap: only what this instance sent, was sent or did; repeatable");
  command.texts("--type", "N|NAME", flags->types, "A number: the peer type to connect as (3). A name: --message-type");
  command.toggle("--json", flags->records.json, "One JSON object for each broker, or for each record");
  flags->brokers.declare(command);
  command.action([flags] { return run_recording(*flags); });
}

}  // namespace mx::cli
