#include "control/recording/feed.h"

#include "control/log/log.h"
#include "proto/delimited.h"
#include "proto/text.h"

namespace mx::control {
namespace {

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

void Feed::begin(Sink& sink, const std::string& label) {
  sinks_.push_back(&sink);
  sink.from_change = configure_shards();
  multiplexer::Record record;
  multiplexer::RecordingHeader& header = *record.mutable_header();
  header.set_multiplexer_id(context_.broker_id());
  header.set_rules_fingerprint(context_.rules->file.fingerprint);
  header.set_started_us(context_.shared.clock.microseconds_since_1970());
  header.set_payload_limit(sink.payload_limit);
  if (!label.empty()) header.set_label(label);
  std::string records = stamp(record);
  const std::vector<Member*> peers = context_.registry.peers();
  for (const Member* const peer : peers) records += stamp(peer_record(multiplexer::PeerEvent::CONNECTED, *peer));
  sink.add_events(records, 1 + peers.size());
}

void Feed::end(Sink& sink, const Task& then) {
  sink.ending = true;
  sink.until_change = configure_shards();
  context_.shards.catch_up(then);
}

dataplane::ChangeNumber Feed::configure_shards() {
  dataplane::SetRecording setting{.holds_senders = holds_senders()};
  for (const Sink* const sink : sinks_) {
    if (sink->ending) continue;
    setting.on = true;
    setting.payload_limit_bytes = std::max(setting.payload_limit_bytes, sink->payload_limit_bytes());
  }
  shards_hold_ = setting.holds_senders;
  senders_wait_ = false;
  return context_.shards.change(setting);
}

bool Feed::holds_senders() const {
  return std::ranges::any_of(sinks_, [](const Sink* sink) { return !sink->ending && sink->holds_senders(); });
}

void Feed::review_senders() {
  const bool has_room = context_.shared.records.used_bytes() <= dataplane::SharedState::kRecordsHoldFromBytes / 2;
  if (shards_hold_ != holds_senders() || (senders_wait_ && has_room)) configure_shards();
}

void Feed::add(dataplane::Recorded& notice) {
  for (Sink* const sink : sinks_) {
    if (notice.under_change < sink->from_change || notice.under_change >= sink->until_change) continue;
    sink->note_dropped_by_shard(notice.batch->lost_before);
    sink->add_batch(notice.batch);
  }
  notice.batch.reset();
  senders_wait_ |= notice.senders_wait;
  if (notice.senders_wait && context_.now() >= next_warning_) {
    log::warning("--record holds senders back: it is written more slowly than they send");
    next_warning_ = context_.now() + std::chrono::minutes(1);
  }
  review_senders();
}

void Feed::add_peer_event(multiplexer::PeerEvent::Kind kind, const Member& member) {
  if (!sinks_.empty()) add_to_all(peer_record(kind, member));
}

void Feed::add_rules_event() {
  const proto::RulesFile& file = context_.rules->file;
  multiplexer::Record record;
  multiplexer::RulesEvent& event = *record.mutable_rules();
  event.set_fingerprint(file.fingerprint);
  event.set_path(proto::printable(context_.policy.rules_path));
  event.set_message_types(file.rules.type_size());
  event.set_peer_types(file.rules.peer_size());
  add_to_all(record);
}

void Feed::add_to_all(multiplexer::Record record) {
  const std::string bytes = stamp(std::move(record));
  for (Sink* const sink : sinks_) {
    if (!sink->ending) sink->add_events(bytes, 1);
  }
}

std::string Feed::stamp(multiplexer::Record record) const {
  record.set_timestamp_us(context_.shared.clock.microseconds_since_1970());
  std::string bytes;
  proto::append_delimited(bytes, record);
  return bytes;
}

}  // namespace mx::control
