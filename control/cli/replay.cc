// `replay`: sends a recording's messages again. Main thread.
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <filesystem>
#include <unordered_set>

#include "control/cli/commands.h"
#include "control/cli/delivery_check.h"
#include "control/cli/ordered_sender.h"
#include "control/cli/output.h"
#include "control/cli/record_selection.h"
#include "control/cli/recording_reader.h"
#include "proto/batch.h"
#include "proto/checksum.h"
#include "proto/reserved.h"

namespace mx::cli {
namespace {

using ReplayClock = Deadline::clock;

struct ReplayFlags {
  std::vector<std::string> paths;
  RecordFlags records;
  BrokerFlags brokers;
  std::optional<std::string> peer_type;
  double speed = 1;
  bool flat_out = false;
  bool addressed = false;
};

// A message has a record for each recipient, and may have passed several brokers or been sent again in another batch.
class SeenMessages {
 public:
  // False for a repeat.
  bool insert(const proto::Envelope& message, std::uint64_t time_us) {
    constexpr std::size_t kRemembered = 1 << 20;
    // With the content, since a sender may give all its messages one id, or none.
    const std::array<std::uint64_t, 6> parts = {message.sender,
                                                message.id,
                                                message.id == 0 ? time_us : 0,
                                                message.type,
                                                proto::xxh3(message.key),
                                                proto::xxh3(message.message)};
    const std::uint64_t identity = proto::xxh3({reinterpret_cast<const char*>(parts.data()), sizeof parts});
    if (seen_[1].contains(identity) || !seen_[0].insert(identity).second) return false;
    if (seen_[0].size() == kRemembered) seen_[1] = std::exchange(seen_[0], {});
    return true;
  }

 private:
  std::array<std::unordered_set<std::uint64_t>, 2> seen_;
};

// One reading of the recordings, which gives each selected message once.
class RecordedMessages {
 public:
  using Take = std::function<void(const proto::Envelope& message, const multiplexer::Record& record)>;

  RecordedMessages(const ReplayFlags& flags, const Names& names) : flags_(flags), selection_(flags.records, names) {}

  // Until a signal or stop(). Returns the complaints about the files, and throws at a truncated payload.
  std::vector<std::string> read(const Take& take) {
    return read_recordings(flags_.paths, [&](const multiplexer::Record& record, const std::string& path) {
      if (selection_.wants(record) && record.has_routed()) split(record, path, take);
      return !interrupted() && !stopped_;
    });
  }

  void stop() { stopped_ = true; }

  std::uint64_t addressed() const { return addressed_; }

 private:
  // Not the protocol's own, a snapshot's, or one that the broker refused before any rule saw it.
  static bool is_replayed(const multiplexer::RoutedMessage& routed) {
    const bool was_refused =
        routed.disposition() == multiplexer::RoutedMessage::NOT_ACCEPTED && routed.recipient_peer_type() == 0;
    return routed.type() > proto::message_type::kLastReserved && !routed.retained() && !was_refused;
  }

  void split(const multiplexer::Record& record, const std::string& path, const Take& take) {
    const multiplexer::RoutedMessage& routed = record.routed();
    if (!is_replayed(routed)) return;
    const proto::Envelope whole{.id = routed.id(),
                                .sender = routed.sender(),
                                .to = routed.to(),
                                .references = routed.references(),
                                .message = routed.payload(),
                                .workflow = routed.workflow(),
                                .key = routed.key(),
                                .type = routed.type(),
                                .has_key = routed.has_key()};
    if (!seen_.insert(whole, record.timestamp_us())) return;
    if (whole.to != 0 && !flags_.addressed) return void(++addressed_);
    if (routed.truncated()) {
      throw std::runtime_error(fmt::format(
          "{}: the payload of message {} at {} is truncated; record without a payload limit, or select other messages",
          path, routed.id(), format_time(record.timestamp_us())));
    }
    if (!routed.batch()) return take(whole, record);
    // As a receiver does, it leaves out what does not belong in a batch.
    if (!proto::split_batch(routed.payload(), batch_records_)) return;
    for (const std::string_view body : batch_records_) {
      proto::Envelope message;
      if (!parser_.read(body, message) || !proto::belongs_in_batch(message, whole)) continue;
      message.to = whole.to;
      if (seen_.insert(message, record.timestamp_us())) take(message, record);
    }
  }

  const ReplayFlags& flags_;
  RecordSelection selection_;
  SeenMessages seen_;
  proto::EnvelopeParser parser_;
  std::vector<std::string_view> batch_records_;
  std::uint64_t addressed_ = 0;
  bool stopped_ = false;
};

// One line that is written over on a terminal, and elsewhere a line now and then.
class ReplayProgress {
 public:
  explicit ReplayProgress(std::optional<std::uint64_t> total) : total_(total) {}
  ReplayProgress(const ReplayProgress&) = delete;
  ~ReplayProgress() { clear(); }

  Deadline next_at() const { return next_at_; }

  void show_if_due(std::uint64_t sent) {
    if (!has_passed(next_at_)) return;
    next_at_ = deadline_in(on_terminal_ ? 0.2 : 2);
    is_shown_ = on_terminal_;
    on_terminal_ ? void(std::fputs(("\r\x1b[K" + text(sent)).c_str(), stderr)) : announce(text(sent));
  }

  void clear() {
    if (std::exchange(is_shown_, false)) std::fputs("\r\x1b[K", stderr);
  }

  std::string text(std::uint64_t sent) const {
    const double seconds = std::chrono::duration<double>(ReplayClock::now() - began_).count();
    const std::string of = total_ ? fmt::format(" of {} messages ({}%)", *total_, 100 * sent / *total_) : " messages";
    return fmt::format("replayed {}{} in {:.1f} s, {} a second", sent, of, seconds,
                       format_quantity(static_cast<double>(sent) / seconds));
  }

 private:
  const std::optional<std::uint64_t> total_;
  const bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
  const Deadline began_ = ReplayClock::now();
  Deadline next_at_ = deadline_in(on_terminal_ ? 0.2 : 2);
  bool is_shown_ = false;
};

// Connects as it is made, at the first message.
class Replayer {
 public:
  Replayer(const ReplayFlags& flags, const Names& names, const multiplexer::Record& first,
           std::optional<std::uint64_t> total)
      : flags_(flags),
        session_(flags.brokers,
                 flags.peer_type ? names.peers.number(*flags.peer_type) : first.routed().from_peer_type()),
        check_(session_, names),
        first_us_(first.timestamp_us()),
        progress_(total) {
    session_.stay_out_of_routing();
    session_.follow_prefixed_names();
    session_.connect();
    began_ = ReplayClock::now();
  }

  void send(const proto::Envelope& recorded, std::uint64_t time_us) {
    // The records may come from a tap of the very broker that it sends to, and would go round for ever.
    if (recorded.sender == session_.client().instance_id()) return;
    if (!flags_.flat_out) wait_for(time_us);
    if (interrupted()) return;
    message_.Clear();
    message_.set_type(recorded.type);
    message_.set_message(recorded.message.data(), recorded.message.size());
    if (recorded.has_key) message_.set_key(recorded.key.data(), recorded.key.size());
    if (!recorded.workflow.empty()) message_.set_workflow(recorded.workflow.data(), recorded.workflow.size());
    if (recorded.references != 0) message_.set_references(recorded.references);
    if (recorded.to != 0) {
      message_.set_to(recorded.to);
      message_.set_report_delivery_error(true);
    }
    sender_.send(message_);
    if (sender_.sent() % 64 == 0 || !flags_.flat_out) look_around();
  }

  int finish() {
    while (!interrupted() && session_.client().dropped() == 0 && !session_.client().flush_all(0.2F)) {
      sender_.require_no_gap();
      look_around();
    }
    progress_.clear();
    const int status = interrupted() ? kFailed : check_.finish(sender_.sent());
    if (interrupted()) {
      note_failure();
      complain("stopped by a signal; " + progress_.text(sender_.sent()));
      return kFailed;
    }
    sender_.require_no_gap();
    announce(progress_.text(sender_.sent()));
    return status;
  }

 private:
  void wait_for(std::uint64_t time_us) {
    const double seconds = static_cast<double>(time_us - std::min(time_us, first_us_)) / 1e6 / flags_.speed;
    const Deadline due = began_ + std::chrono::duration_cast<ReplayClock::duration>(
                                      std::chrono::duration<double>(std::min(seconds, 1e9)));
    while (!interrupted() && !has_passed(due)) {
      wait_until(std::min(due, progress_.next_at()));
      sender_.require_no_gap();
      look_around();
    }
  }

  void look_around() {
    check_.poll();
    progress_.show_if_due(sender_.sent());
  }

  const ReplayFlags& flags_;
  Session session_;
  DeliveryCheck check_;
  OrderedSender sender_{session_};
  const std::uint64_t first_us_;
  Deadline began_;
  ReplayProgress progress_;
  multiplexer::MultiplexerMessage message_;
};

int replay_recordings(const ReplayFlags& flags) {
  const Names names(flags.records.rules);
  if (flags.peer_type) names.peers.number(*flags.peer_type);  // a wrong name is refused before the files are read

  // Files are read once beforehand, so that nothing is sent of a replay that would be refused half way.
  std::optional<std::uint64_t> total;
  if (std::ranges::all_of(
          flags.paths, [](const std::string& path) { return path != "-" && std::filesystem::is_regular_file(path); })) {
    total = 0;
    RecordedMessages(flags, names).read([&](const auto&, const auto&) { ++*total; });
    if (total == 0) total.reset();
  }

  catch_interrupts();
  RecordedMessages messages(flags, names);
  std::optional<Replayer> replayer;
  std::uint64_t taken = 0;
  const auto complaints = messages.read([&](const proto::Envelope& message, const multiplexer::Record& record) {
    if (total && ++taken > *total) return messages.stop();  // a broker still writes the file
    if (!replayer) replayer.emplace(flags, names, record, total);
    replayer->send(message, record.timestamp_us());
  });
  const int status = replayer ? replayer->finish() : kFailed;
  if (messages.addressed() > 0)
    announce(fmt::format("left out {} messages that were addressed to an instance; --addressed sends them",
                         messages.addressed()));
  for (const std::string& complaint : complaints) complain(complaint);
  if (!replayer) complain("there is no message to replay");
  return complaints.empty() ? status : kFailed;
}

}  // namespace

void add_replay_command(Command& program) {
  const auto flags = std::make_shared<ReplayFlags>();
  Command replay = program.subcommand("replay", "Send the messages of recordings again, each once");
  replay.details(
      "They get new ids, and go by the broker's rules. The exit status is 1 if a payload is truncated, a file is\n"
      "incomplete, or a message was reported undelivered.\n"
      "Example: mxcontrol replay day.rec --type 301 --key 'EUR.*' --since +60 --speed 10");
  replay.texts("FILE", "", flags->paths, "Recordings, merged by time; - is standard input").required();
  const Flag speed = replay.parsed(
      "--speed", "FACTOR", "1", "How many times faster than they were recorded", [flags](const std::string& text) {
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), flags->speed);
        if (error != std::errc() || *end != '\0' || !(flags->speed >= 1e-3 && flags->speed <= 1e9))
          throw UsageError("--speed must be a number from 0.001 to 1e9; --flat-out does not wait at all");
      });
  replay.toggle("--flat-out", flags->flat_out, "As fast as the broker takes them").excludes(speed);
  flags->records.declare_selection(replay);
  replay.toggle("--addressed", flags->addressed, "Also those with `to`, such as replies, to the same instances");
  replay
      .text("--as", "PEER_TYPE", flags->peer_type,
            "The peer type to connect as; by default the first message's sender's")
      .environment("MX_PEER_TYPE");
  flags->brokers.declare(replay);
  replay.action([flags] { return replay_recordings(*flags); });
}

}  // namespace mx::cli
