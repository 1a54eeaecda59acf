#include "control/recording/recorder.h"

#include <fmt/chrono.h>

#include "control/core/access.h"
#include "control/log/log.h"
#include "proto/delimited.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::control {
namespace {

using multiplexer::RecordingControl;

constexpr std::size_t kMaxTaps = 16;
constexpr std::size_t kMaxRecordingControlBytes = 4 * proto::kKiB;
constexpr std::uint64_t kDefaultMaxBytes = 1024 * proto::kMiB;

bool is_valid_label(const std::string& label) {
  return !label.empty() && label.size() <= 64 && std::all_of(label.begin(), label.end(), [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '_' || each == '-';
  });
}

multiplexer::Record peer_record(multiplexer::PeerEvent::Kind kind, const Member& member) {
  multiplexer::Record record;
  multiplexer::PeerEvent& event = *record.mutable_peer();
  event.set_kind(kind);
  event.set_peer_id(member.peer.id);
  event.set_peer_type(member.credentials.peer_type);
  event.set_any(member.peer.paths.any);
  event.set_all(member.peer.paths.all);
  event.set_last_resort(member.peer.paths.last_resort);
  return record;
}

}  // namespace

Recorder::Recorder(Context& context) : context_(context) {
  context.scheduler.every(std::chrono::milliseconds(500), [this] {
    if (file_) file_->flush();
  });
  const Policy& policy = context.policy;
  if (policy.record_path.empty()) return;
  RecordingControl control;
  control.set_payload_limit(policy.record_payload_bytes);
  control.set_max_bytes(0);
  start_file(std::make_shared<RecordingFile>(policy.record_path, RecordingFile::Mode::kAppend), policy.record_path,
             control);
}

void Recorder::on_request(const Member& member, const std::shared_ptr<OpenRequest>& open) {
  const Answer answer = [this, open, id = member.peer.id](const std::string& error) {
    multiplexer::RecordingStatus result = status(open->request.connection);
    if (!error.empty()) result.set_error(proto::printable(error));
    context_.shards.answer(open->request, id, proto::message_type::kRecordingStatus, result);
  };
  const Task succeed = std::bind_front(answer, "");
  if (auto cause =
          check_controller(*context_.rules->table, member.credentials, proto::peer_type::kRecordingController)) {
    return answer(*cause);
  }
  RecordingControl control;
  const std::string& payload = open->request.payload;
  if (payload.size() > kMaxRecordingControlBytes || !control.ParsePartialFromString(payload) || !control.has_action()) {
    return answer("it holds no valid RecordingControl");
  }
  switch (control.action()) {
    case RecordingControl::START:
    case RecordingControl::STOP:
      if (context_.policy.recording_folder.empty()) return answer("this broker has no --recording-dir");
      if (control.action() == RecordingControl::START) return start_on_demand(control, answer);
      return stop_file("it was asked to", succeed);
    case RecordingControl::TAP:
      if (!context_.policy.allows_taps) return answer("this broker has no --allow-tap");
      if (tap_of(member.connection) == nullptr && member.registered) {
        if (taps_.size() == kMaxTaps) return answer(fmt::format("a broker takes {} taps at most", kMaxTaps));
        start_tap(member, control.payload_limit());
      }
      return succeed();
    case RecordingControl::UNTAP:
      return stop_tap(member.connection, succeed);
    case RecordingControl::STATUS:
      return succeed();
  }
}

void Recorder::start_on_demand(const RecordingControl& control, const Answer& answer) {
  if (!is_valid_label(control.label())) return answer("a label is 1 to 64 of A-Z, a-z, 0-9, _ and -");
  if (file_ || std::exchange(opening_file_, true)) return answer("a recording is running already");
  const std::uint64_t now_us = context_.fabric.clock.microseconds_since_1970();
  const std::string path =
      fmt::format("{}/{}.{:%Y%m%dT%H%M%S}.{:06}Z.{}.rec", context_.policy.recording_folder, control.label(),
                  fmt::gmtime(static_cast<std::time_t>(now_us / 1'000'000)), now_us % 1'000'000, context_.broker_id());
  context_.scheduler.offload(Lane::kRecording, [this, path, control, answer]() -> Task {
    std::shared_ptr<RecordingFile> file;
    std::string error;
    try {
      file = std::make_shared<RecordingFile>(path, RecordingFile::Mode::kCreate);
    } catch (const std::runtime_error& failure) {
      error = failure.what();
    }
    return [this, path, control, answer, file, error] {
      opening_file_ = false;
      if (file) start_file(file, path, control);
      answer(error);
    };
  });
}

void Recorder::start_file(std::shared_ptr<RecordingFile> file, const std::string& path,
                          const RecordingControl& control) {
  // Every write is reported before the close is, so a sink that speaks is always `file_`.
  file_ = std::make_shared<FileSink>(context_, std::move(file), control.payload_limit(),
                                     control.has_max_bytes() ? control.max_bytes() : kDefaultMaxBytes,
                                     [this](const std::string& cause) {
                                       stop_file(cause, [] {});
                                       file_->status.set_stopped(cause);
                                     });
  file_->status.set_path(proto::printable(path));
  file_->status.set_label(control.label());
  file_->status.set_started_us(context_.fabric.clock.microseconds_since_1970());
  context_.status.change([](Status& status) { status.recording = true; });
  log::info("recording to {}", path);
  begin(*file_, control.label());
  file_->flush();
  if (control.max_seconds() == 0) return;
  context_.scheduler.after(std::chrono::seconds(control.max_seconds()), [this, sink = std::weak_ptr(file_)] {
    if (sink.lock() == file_) stop_file("it reached max_seconds", [] {});
  });
}

void Recorder::stop_file(const std::string& cause, const Task& done) {
  if (!file_) return done();
  waiting_for_file_to_close_.push_back(done);
  if (file_->ending) return;
  file_->status.set_stopped(cause);
  end(*file_, [this, sink = std::weak_ptr(file_)] {
    if (sink.lock() == file_) close_file();
  });
}

void Recorder::close_file() {
  if (!file_) return;
  file_->close([this] {
    if (!file_) return;
    last_file_ = file_->status;
    last_file_.set_dropped(std::exchange(file_, nullptr)->dropped());
    context_.status.change([](Status& status) { status.recording = false; });
    log::write(last_file_.dropped() > 0 ? log::Level::kError : log::Level::kInfo,
               fmt::format("recording to {} ended with {} records written and {} dropped: {}", last_file_.path(),
                           last_file_.records(), last_file_.dropped(), last_file_.stopped()));
    for (const Task& done : std::exchange(waiting_for_file_to_close_, {})) done();
  });
}

void Recorder::finish(const Task& done) {
  if (!file_) return done();
  waiting_for_file_to_close_.push_back(done);
  if (!std::exchange(file_->ending, true)) file_->status.set_stopped("the broker stopped");
  close_file();
}

void Recorder::start_tap(const Member& member, std::uint32_t payload_limit) {
  log::info("connection id={} taps the traffic", member.peer.id);
  begin(*taps_.emplace_back(std::make_shared<Tap>(context_, member, payload_limit)), "");
}

// The second round brings the count of what the shard could not queue, and `done` may still report it.
void Recorder::stop_tap(ConnectionHandle connection, const Task& done) {
  Tap* const tap = tap_of(connection);
  if (tap == nullptr || tap->ending) return done();
  end(*tap, [this, connection, done] {
    context_.shards.catch_up([this, connection, done] {
      done();
      std::erase_if(taps_, [&](const auto& each) { return each->connection == connection; });
    });
  });
}

void Recorder::begin(Sink& sink, const std::string& label) {
  sink.from_change = configure_shards();
  multiplexer::Record record;
  multiplexer::RecordingHeader& header = *record.mutable_header();
  header.set_multiplexer_id(context_.broker_id());
  header.set_rules_fingerprint(context_.rules->file.fingerprint);
  header.set_started_us(context_.fabric.clock.microseconds_since_1970());
  header.set_payload_limit(sink.payload_limit);
  if (!label.empty()) header.set_label(label);
  std::string records = stamp(record);
  const std::vector<Member*> peers = context_.registry.peers();
  for (const Member* const peer : peers) records += stamp(peer_record(multiplexer::PeerEvent::CONNECTED, *peer));
  sink.add(records, 1 + peers.size());
}

void Recorder::end(Sink& sink, const Task& then) {
  sink.ending = true;
  sink.until_change = configure_shards();
  context_.shards.catch_up(then);
}

dataplane::ChangeNumber Recorder::configure_shards() {
  dataplane::SetRecording setting{false, 0};
  for (const Sink* const sink : sinks()) {
    if (!sink->ending) setting = {true, std::max(setting.payload_limit_bytes, sink->payload_limit_bytes())};
  }
  return context_.shards.change(setting);
}

void Recorder::on_recorded(const dataplane::Recorded& notice) {
  for (Sink* const sink : sinks()) {
    if (notice.under_change < sink->from_change || notice.under_change >= sink->until_change) continue;
    if (sink->payload_limit_bytes() < notice.payload_limit_bytes) {
      sink->add(cut_payloads(notice.records, sink->payload_limit_bytes()), notice.count);
    } else {
      sink->add(notice.records, notice.count);
    }
  }
}

void Recorder::on_offer_dropped(const dataplane::OfferDropped& notice) {
  if (Tap* const tap = tap_of(notice.connection)) tap->note_dropped(notice.frames);
}

void Recorder::on_peer_event(multiplexer::PeerEvent::Kind kind, const Member& member) {
  if (kind == multiplexer::PeerEvent::DISCONNECTED) stop_tap(member.connection, [] {});
  if (file_ || !taps_.empty()) add_to_all(peer_record(kind, member));
}

void Recorder::on_new_rules() {
  const proto::RulesFile& file = context_.rules->file;
  multiplexer::Record record;
  multiplexer::RulesEvent& event = *record.mutable_rules();
  event.set_fingerprint(file.fingerprint);
  event.set_path(proto::printable(context_.policy.rules_path));
  event.set_message_types(file.rules.type_size());
  event.set_peer_types(file.rules.peer_size());
  add_to_all(record);
  for (const auto& tap : taps_) {
    Member* const member = context_.registry.find(tap->connection);
    if (member != nullptr &&
        check_controller(*context_.rules->table, member->credentials, proto::peer_type::kRecordingController)) {
      context_.close(*member, dataplane::CloseReason::kAccessRevoked);
    }
  }
}

void Recorder::add_to_all(multiplexer::Record record) {
  const std::string bytes = stamp(std::move(record));
  for (Sink* const sink : sinks()) {
    if (!sink->ending) sink->add(bytes, 1);
  }
}

std::string Recorder::stamp(multiplexer::Record record) const {
  record.set_timestamp_us(context_.fabric.clock.microseconds_since_1970());
  std::string bytes;
  proto::append_delimited(bytes, record);
  return bytes;
}

std::vector<Sink*> Recorder::sinks() const {
  std::vector<Sink*> all;
  if (file_) all.push_back(file_.get());
  for (const auto& tap : taps_) all.push_back(tap.get());
  return all;
}

Tap* Recorder::tap_of(ConnectionHandle connection) const {
  const auto found = std::find_if(taps_.begin(), taps_.end(), [&](auto& tap) { return tap->connection == connection; });
  return found == taps_.end() ? nullptr : found->get();
}

multiplexer::RecordingStatus Recorder::status(ConnectionHandle asker) const {
  multiplexer::RecordingStatus status = file_ ? file_->status : last_file_;
  status.set_multiplexer_id(context_.broker_id());
  status.set_recording(file_ != nullptr);
  status.set_taps(std::count_if(taps_.begin(), taps_.end(), [](const auto& tap) { return !tap->ending; }));
  const Tap* const tap = tap_of(asker);
  status.set_tapping(tap != nullptr && !tap->ending);
  if (tap != nullptr || file_) status.set_dropped(tap != nullptr ? tap->dropped() : file_->dropped());
  return status;
}

}  // namespace mx::control
