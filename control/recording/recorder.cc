#include "control/recording/recorder.h"

#include "control/core/access.h"
#include "control/log/log.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::control {
namespace {

using multiplexer::RecordingControl;

constexpr std::size_t kMaxTaps = 16;
constexpr std::size_t kMaxRecordingControlBytes = 4 * proto::kKiB;

}  // namespace

Recorder::Recorder(Context& context) : context_(context) {
  if (!context.policy.allows_taps) return;
  context.scheduler.every(std::chrono::milliseconds(500), [this] {
    for (const auto& tap : taps_) {
      if (!tap->ending) tap->mark_gap(Tap::Marking::kIfThereIsRoom);
    }
  });
}

void Recorder::on_request(const Member& member, const std::shared_ptr<OpenRequest>& open) {
  const FileKeeper::Answer answer = [this, open, id = member.peer.id](const std::string& error) {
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
      if (control.action() == RecordingControl::START) return file_.start_on_demand(control, answer);
      return file_.stop("it was asked to", succeed);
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

void Recorder::start_tap(const Member& member, std::uint32_t payload_limit) {
  log::info("connection id={} taps the traffic", member.peer.id);
  feed_.begin(*taps_.emplace_back(std::make_unique<Tap>(context_, member, payload_limit)), "");
}

// The second round brings the count of what the shard could not queue, and `done` may still report it.
void Recorder::stop_tap(ConnectionHandle connection, const Task& done) {
  Tap* const tap = tap_of(connection);
  if (tap == nullptr || tap->ending) return done();
  feed_.end(*tap, [this, tap, done] {
    tap->mark_gap(Tap::Marking::kAtOnce);
    context_.shards.catch_up([this, tap, done] {
      done();
      feed_.remove(*tap);
      std::erase_if(taps_, [&](const auto& each) { return each.get() == tap; });
    });
  });
}

void Recorder::on_offer_dropped(const dataplane::OfferDropped& notice) {
  if (Tap* const tap = tap_of(notice.connection)) tap->note_dropped(notice.frames);
}

void Recorder::on_peer_event(multiplexer::PeerEvent::Kind kind, const Member& member) {
  if (kind == multiplexer::PeerEvent::DISCONNECTED) stop_tap(member.connection, [] {});
  feed_.add_peer_event(kind, member);
}

void Recorder::on_new_rules() {
  feed_.add_rules_event();
  for (const auto& tap : taps_) {
    Member* const member = context_.registry.find(tap->connection);
    if (member != nullptr &&
        check_controller(*context_.rules->table, member->credentials, proto::peer_type::kRecordingController)) {
      context_.close(*member, dataplane::CloseReason::kAccessRevoked);
    }
  }
}

Tap* Recorder::tap_of(ConnectionHandle connection) const {
  const auto found = std::find_if(taps_.begin(), taps_.end(), [&](auto& tap) { return tap->connection == connection; });
  return found == taps_.end() ? nullptr : found->get();
}

multiplexer::RecordingStatus Recorder::status(ConnectionHandle asker) const {
  multiplexer::RecordingStatus status = file_.status();
  status.set_multiplexer_id(context_.broker_id());
  status.set_taps(std::count_if(taps_.begin(), taps_.end(), [](const auto& tap) { return !tap->ending; }));
  const Tap* const tap = tap_of(asker);
  status.set_tapping(tap != nullptr && !tap->ending);
  if (tap != nullptr) status.set_dropped(tap->dropped());
  return status;
}

}  // namespace mx::control
