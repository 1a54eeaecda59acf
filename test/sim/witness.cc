#include "test/sim/witness.h"

#include <algorithm>

#include "proto/frame.h"
#include "proto/reserved.h"

namespace mx::sim {
namespace {

using rig::require;
namespace message_type = proto::message_type;

void note_first(Step& when, Step now) { when = std::min(when, now); }

template <typename Periods>
void confirm(Periods& periods, std::size_t index, Step now) {
  for (std::size_t earlier = 0; earlier < index; ++earlier) note_first(periods[earlier].replaced_at, now);
}

}  // namespace

Witness::Stream& Witness::stream_of(const Peer& peer) {
  return *std::ranges::find(streams_, &peer, [](const Stream& stream) { return &stream.peer; });
}

void Witness::connected(Peer& peer) {
  Stream newcomer{.peer = peer, .last_handed = broker_.clock.time};
  for (Stream& other : streams_) {
    if (other.peer.client.id != peer.client.id || other.peer.forgotten_at != kNever) continue;
    other.has_rival = newcomer.has_rival = true;
    note_first(other.peer.ending_at, now_);
    if (other.peer.welcomed_at == kNever) note_first(peer.ending_at, now_);  // that welcome may be taken later
  }
  streams_.push_back(std::move(newcomer));
}

void Witness::sent(Peer& peer, std::uint64_t id, Sent message) {
  Stream& stream = stream_of(peer);
  message.ends_at_byte = stream.frame_ends.emplace_back(peer.client.socket.input.size());
  stream.unhanded.push_back(&history_.sent.emplace(id, std::move(message)).first->second);
}

void Witness::asked(Peer& peer, std::uint64_t id, bool is_answered, std::optional<Setting> setting) {
  Stream& stream = stream_of(peer);
  stream.frame_ends.push_back(peer.client.socket.input.size());
  if (is_answered) stream.questions.push_back({id, setting ? std::optional(peer.settings.size()) : std::nullopt});
  if (setting) peer.settings.push_back(*setting);
}

void Witness::asked_to_pause(Peer& peer, bool paused) {
  asked(peer, 0, false);
  Stream& stream = stream_of(peer);
  stream.wants_pause = paused;
  stream.may_be_paused |= paused;
  stream.has_paused |= paused;
}

void Witness::breaks_the_protocol(Peer& peer) {
  Stream& stream = stream_of(peer);
  stream.good_bytes = std::min(stream.good_bytes, peer.client.socket.input.size());
}

void Witness::look() {
  for (Stream& stream : streams_) {
    if (!stream.close_seen) look_at(stream);
  }
  std::erase_if(unrouted_, [&](Sent* sent) {
    const bool may_wait = !sent->from->client.socket.closed &&
                          broker_.shared.shards[sent->from->shard].counters.backlogged_connections.get() > 0;
    if (!may_wait) note_first(sent->routed_by, now_);
    return sent->routed_by != kNever;
  });
  end_step();
}

void Witness::end_step() {
  history_.times.push_back(broker_.clock.time);
  ++now_;
}

void Witness::look_at(Stream& stream) {
  Peer& peer = stream.peer;
  const rig::Socket& socket = peer.client.socket;
  for (; !stream.unhanded.empty() && stream.unhanded.front()->ends_at_byte <= socket.handed_bytes;
       stream.unhanded.pop_front()) {
    unrouted_.emplace_back(stream.unhanded.front())->handed_at = now_;
  }
  if (std::exchange(stream.handed_bytes, socket.handed_bytes) != socket.handed_bytes) {
    stream.last_handed = broker_.clock.time;
  }
  if ((socket.blocked || stream.may_be_paused) && (peer.backups.empty() || peer.backups.back().replaced_at != kNever)) {
    peer.backups.push_back({now_});
  }
  if (!socket.output.empty()) {
    for (const rig::Message& message : peer.client.take()) {
      receive(stream, message);
      stream.is_inside_a_frame = false;
    }
    stream.is_inside_a_frame = !socket.output.empty();
  }
  if (socket.write_failed || socket.closed) note_first(peer.ending_at, now_);
  if ((stream.close_seen = socket.closed)) check_close(stream);
}

void Witness::receive(Stream& stream, const rig::Message& message) {
  Peer& peer = stream.peer;
  require((message.type() == message_type::kWelcome) == (peer.welcomed_at == kNever), "the welcome is not first");
  switch (message.type()) {
    case message_type::kWelcome:
      peer.welcomed_at = now_;
      return;
    case message_type::kPeerStatus:
    case message_type::kRulesStatus:
    case message_type::kRecordingStatus:
      return receive_answer(stream, message);
    case message_type::kDeliveryError: {
      const auto failed = history_.sent.find(message.references());
      if (failed == history_.sent.end()) return;  // a LEAVING_DONE from a peer that owed none
      require(failed->second.from->client.id == peer.client.id,
              "a report went to a peer that had not sent the message");
      ++failed->second.reports;
      return;
    }
    case message_type::kLossNotice: {
      const auto notice = rig::payload_of<multiplexer::LossNotice>(message);
      peer.told_losses += notice.dropped();
      return require(peer.wants_loss_notices && notice.total() == peer.told_losses, "a loss notice does not add up");
    }
    default:
      if (message.type() > message_type::kLastReserved) receive_routed(stream, message);
  }
}

void Witness::check_order(Stream& stream, const Sent& sent, std::uint64_t id) {
  if (history_.is_retained(sent)) {
    // A snapshot comes behind other messages, and a filter that takes a key anew brings its value again.
    std::uint64_t& last = stream.last_retained[{sent.from, sent.key}];
    require(last < id || (last == id && stream.setting > 0), "a retained value came twice, or behind a newer one");
    last = id;
    return;
  }
  std::uint64_t& last_other = stream.last_id_from[sent.from];
  std::uint64_t& last_reply = stream.last_reply_from[sent.from];
  const bool may_be_overtaken = stream.has_paused && !sent.is_reply;
  require(last_other < id && (last_reply < id || may_be_overtaken),
          "a message came twice, or behind a later one of the same connection");
  // One that has replaced another passes those of other keys.
  if (!history_.may_be_replaced(sent)) (sent.is_reply ? last_reply : last_other) = id;
  if (sent.key && !sent.is_reply)
    require(std::exchange(stream.last_of_key[{sent.from, sent.key}], id) < id, "the order within a key broke");
}

void Witness::receive_routed(Stream& stream, rig::Message message) {
  Sent& sent = history_.sent.at(message.id());
  check_order(stream, sent, message.id());
  if (history_.is_retained(sent)) message.clear_retained_mark();
  const std::size_t body_at = sent.begins_at_byte + proto::kHeaderBytes;
  const std::string_view body =
      std::string_view(sent.from->client.socket.input).substr(body_at, sent.ends_at_byte - body_at);
  const bool may_be_its_last_record =
      (history_.may_be_replaced(sent) || history_.is_retained(sent)) && !message.has_batch();
  const bool is_split =
      !sent.record.empty() && (stream.peer.client.dialect == proto::Dialect::kLegacy || may_be_its_last_record);
  require(message.SerializeAsString() == (is_split ? sent.record : body), "a message was changed on its way");
  note_first(sent.routed_by, now_);
  sent.deliveries.push_back({&stream.peer, stream.setting, stream.rules, now_,
                             stream.is_inside_a_frame || stream.peer.client.socket.begins_on_bytes > 0});
}

void Witness::receive_answer(Stream& stream, const rig::Message& message) {
  require(!stream.questions.empty() && stream.questions.front().id == message.references(), "a status is out of turn");
  const std::optional<std::size_t> setting = stream.questions.front().setting;
  stream.questions.pop_front();
  if (message.type() == message_type::kPeerStatus) {
    require(rig::payload_of<multiplexer::PeerStatus>(message).has_error() == !setting, "a PEER_CONTROL was misjudged");
    if (setting) confirm(stream.peer.settings, stream.setting = *setting, now_);
  } else if (message.type() == message_type::kRulesStatus) {
    const std::string fingerprint = rig::payload_of<multiplexer::RulesStatus>(message).fingerprint();
    const std::size_t version =
        std::ranges::find(history_.rules, fingerprint, &RulesVersion::fingerprint) - history_.rules.begin();
    require(version < history_.rules.size() && version >= stream.rules, "the rules in force are unknown or went back");
    confirm(history_.rules, stream.rules = version, now_);
  }
}

void Witness::check_close(const Stream& stream) {
  const rig::Socket& socket = stream.peer.client.socket;
  const bool was_silent = stream.peer.type != kPassivePeer &&
                          broker_.clock.time - stream.last_handed >= broker_.shared.settings.silence_timeout;
  if (stream.has_rival || was_silent || history_.stopped_at != kNever || socket.handed_bytes > stream.good_bytes)
    return;
  const auto first_unread = std::ranges::upper_bound(stream.frame_ends, socket.handed_bytes - socket.discarded_bytes);
  if (socket.end_told && (first_unread == stream.frame_ends.end() || *first_unread > socket.handed_bytes)) return;
  // One whose write had failed is counted under that reason, even if it is shed afterwards.
  if (socket.write_failed && broker_.shared.memory.limit_bytes() < INT64_MAX) return;
  require(++shed_ <= broker_.closes(rig::CloseReason::kMemoryLimit),
          "a connection was closed for no reason, or before its last whole frame was routed");
}

void Witness::note_rest() {
  for (Stream& stream : streams_) {
    Peer& peer = stream.peer;
    const rig::Socket& socket = peer.client.socket;
    if (socket.closed) note_first(peer.forgotten_at, now_);
    const bool is_read_to_its_end = socket.handed_bytes == socket.input.size() &&
                                    broker_.shared.shards[peer.shard].counters.backlogged_connections.get() == 0;
    if (is_read_to_its_end) stream.may_be_paused = stream.wants_pause;
    if (socket.closed || socket.write_failed || socket.blocked || stream.may_be_paused) continue;
    peer.drains.push_back(now_);
    if (!peer.backups.empty()) note_first(peer.backups.back().replaced_at, now_);
  }
  end_step();
}

bool Witness::all_is_served() const {
  return unrouted_.empty() && std::ranges::all_of(streams_, [](const Stream& stream) {
           const rig::Socket& socket = stream.peer.client.socket;
           return socket.closed || (stream.peer.welcomed_at != kNever && socket.handed_bytes == socket.input.size() &&
                                    !stream.may_be_paused && stream.questions.empty() && !socket.input_ended &&
                                    !socket.reset && stream.good_bytes == SIZE_MAX);
         });
}

// Every byte that a shard was handed lies in a frame that it counted as received, or is counted as discarded.
void Witness::settle_acceptance() {
  const auto accepted_bytes = [](const Stream& stream) {
    const rig::Socket& socket = stream.peer.client.socket;
    return std::min(stream.good_bytes, socket.handed_bytes - socket.discarded_bytes);
  };
  std::uint64_t frames = 0;
  for (const Stream& stream : streams_) {
    require(stream.peer.client.socket.closed || stream.handed_bytes == 0, "the broker quit and left a connection open");
    frames += std::ranges::upper_bound(stream.frame_ends, accepted_bytes(stream)) - stream.frame_ends.begin();
  }
  require(frames == broker_.total(&dataplane::ShardCounters::received_messages),
          "input was neither counted as received nor as discarded");
  for (auto& [id, sent] : history_.sent) sent.accepted = sent.ends_at_byte <= accepted_bytes(stream_of(*sent.from));
}

}  // namespace mx::sim
