// `streamlogs` and `receivelogs`: a binary log stream into the brokers, and out of them as text. Main thread.
#include <fmt/core.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <poll.h>
#include <unistd.h>

#include "control/cli/commands.h"
#include "control/cli/consume.h"
#include "control/cli/delivery_check.h"
#include "control/cli/json.h"
#include "control/cli/output.h"
#include "multiplexer/LogStream.pb.h"
#include "proto/bounds.h"
#include "proto/delimited.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

struct LogStreamFlags {
  BrokerFlags brokers;
  std::uint32_t chunk_entries = 32;
  ConsumeFlags limits;
  bool json = false;
};

// Standard input for libprotobuf. It calls `idle` while it waits, so that no entry waits for a chunk to fill.
class IdleAwareInput : public google::protobuf::io::CopyingInputStream {
 public:
  explicit IdleAwareInput(std::function<void()> idle) : idle_(std::move(idle)) {}

  int Read(void* bytes, int size) override {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    for (int wait_ms = 0; ::poll(&input, 1, wait_ms) == 0; wait_ms = 1000) idle_();
    return static_cast<int>(read_input(static_cast<char*>(bytes), static_cast<std::size_t>(size)));
  }

 private:
  std::function<void()> idle_;
};

int stream_logs(const LogStreamFlags& flags) {
  const Names names(std::nullopt);
  Session session(flags.brokers, proto::peer_type::kLogStreamer);
  session.stay_out_of_routing();
  session.follow_prefixed_names();
  session.try_connect();  // ending here would break the pipe of the program that logs
  DeliveryCheck check(session, names);
  multiplexer::LogEntriesMessage chunk;
  std::size_t chunk_bytes = 0;
  std::uint64_t sent = 0;
  const auto send_chunk = [&] {
    check.poll();
    if (chunk.log().empty()) return;
    check.send_through_all(session.client().new_message(proto::message_type::kLogsStream, chunk.SerializeAsString()),
                           flags.brokers.timeout);
    chunk.Clear();
    chunk_bytes = 0;
    ++sent;
  };

  IdleAwareInput input(send_chunk);
  google::protobuf::io::CopyingInputStreamAdaptor stream(&input);
  logging::LogEntry entry;
  proto::ReadResult result{};
  while ((result = proto::read_delimited(stream, entry)) == proto::ReadResult::kMessage) {
    chunk_bytes += entry.ByteSizeLong();
    *chunk.add_log() = std::move(entry);
    if (static_cast<std::uint32_t>(chunk.log_size()) == flags.chunk_entries || chunk_bytes >= proto::kMiB) send_chunk();
  }
  send_chunk();
  const int status = check.finish(sent);
  if (result == proto::ReadResult::kEnd) return status;
  throw std::runtime_error("the input ends inside an entry, or is not the binary stream that --logging-file writes");
}

std::string log_level_name(std::uint32_t level) {
  constexpr const char* kNames[] = {"DEBUG", "INFO", "OK", "WARNING", "ERROR", "CRITICAL"};
  return level >= 1 && level <= std::size(kNames) ? kNames[level - 1] : std::to_string(level);
}

void print_log_entry(const logging::LogEntry& entry, bool json) {
  const std::string time = format_time(entry.timestamp() * 1'000'000).substr(0, 19) + "Z";
  if (!json) {
    print_line(proto::printable(fmt::format("{} {} {}[{}] {}", time, log_level_name(entry.level()), entry.context(),
                                            entry.pid(), entry.text())));
    return;
  }
  Json fields{{"time", time},
              {"level", log_level_name(entry.level())},
              {"id", std::to_string(entry.id())},
              {"context", entry.context()},
              {"pid", entry.pid()}};
  set_bytes(fields, "text", entry.text());
  if (entry.has_workflow()) set_bytes(fields, "workflow", entry.workflow());
  if (entry.has_source_file()) fields["source"] = fmt::format("{}:{}", entry.source_file(), entry.source_line());
  if (entry.has_data_class()) fields["data_class"] = entry.data_class();
  if (entry.has_data()) set_bytes(fields, "data", entry.data());
  print_json(fields);
}

void print_other_message(const multiplexer::MultiplexerMessage& message, bool json) {
  if (!json) return print(message.DebugString());  // which escapes all but printable ASCII
  Json fields{
      {"type", message.type()}, {"id", std::to_string(message.id())}, {"sender", std::to_string(message.sender())}};
  set_bytes(fields, "payload", message.message());
  print_json(fields);
}

// Scripts use the Multiplexer's receivelogs as the smallest backend, so what is no log is shown whole and answered. A
// log is not answered: its streamer may have gone, and each answer would be logged as a drop.
int receive_logs(const LogStreamFlags& flags) {
  Session session(flags.brokers, proto::peer_type::kLogReceiverExample);
  session.client().set_search_policy([] { return true; });
  return consume(session, flags.limits, [&](const Event& event) {
    const multiplexer::MultiplexerMessage& message = *event.message;
    multiplexer::LogEntriesMessage chunk;
    if (message.type() == proto::message_type::kLogsStream && chunk.ParsePartialFromString(message.message()) &&
        !chunk.log().empty()) {
      for (const logging::LogEntry& entry : chunk.log()) print_log_entry(entry, flags.json);
      return true;
    }
    print_other_message(message, flags.json);
    if (message.sender() == 0) return true;
    multiplexer::MultiplexerMessage answer = session.client().new_message(proto::message_type::kPing);
    answer.set_to(message.sender());
    answer.set_references(message.id());
    answer.set_workflow(message.workflow());
    session.client().send(answer, event.connection);
    return true;
  });
}

}  // namespace

void add_log_commands(Command& program) {
  const auto flags = std::make_shared<LogStreamFlags>();

  Command stream = program.subcommand("streamlogs", "Send the binary log on standard input through every broker");
  stream.details("Example: mxd --logging-fd 3 3> >(mxcontrol streamlogs -M logs.example:1980)");
  stream.number("--chunksize", flags->chunk_entries, "The most entries in one message; 0: up to 1 MiB of them");
  flags->brokers.timeout = 10;
  flags->brokers.declare(stream);
  stream.action([flags] { return stream_logs(*flags); });

  Command receive = program.subcommand("receivelogs", "Print the entries of LOGS_STREAM messages, until Ctrl-C");
  flags->limits.waits_for_brokers = true;
  flags->limits.declare(receive);
  receive.toggle("--json", flags->json, "One JSON object for each entry");
  flags->brokers.declare(receive);
  receive.action([flags] { return receive_logs(*flags); });
}

}  // namespace mx::cli
