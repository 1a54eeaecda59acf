#include "control/recording/tap.h"

#include "control/recording/records.h"
#include "multiplexer/Recording.pb.h"
#include "proto/frame.h"
#include "proto/reserved.h"

namespace mx::control {

void Tap::add_batch(const SharedBatch& batch) {
  lost_before_ += batch->lost_before;
  std::string encoded;
  for (std::size_t done = 0; done < batch->records.size(); ++done) {
    if (context_.shared.offers.exceeded()) return drop(batch->records.size() - done);
    encoded.clear();
    append_routed(encoded, *batch, batch->records[done], payload_limit_bytes());
    std::string_view records = encoded;
    add_record(take_record(records));
  }
  if (!frames_.empty()) offer();
}

void Tap::add_events(std::string_view records, std::uint64_t count) {
  for (; count > 0; --count) {
    if (context_.shared.offers.exceeded()) return drop(count);
    add_record(take_record(records));
  }
  if (!frames_.empty()) offer();
}

void Tap::add_record(std::string_view record) {
  constexpr std::size_t kOfferBytes = 256 * proto::kKiB;
  // A tap may listen to several brokers, so each record says whose it is.
  char origin[1 + proto::kMaxVarintBytes];
  char* const origin_end =
      proto::write_number_field(origin, multiplexer::Record::kMultiplexerIdFieldNumber, context_.broker_id());
  const std::string payload = std::string(record).append(origin, origin_end);
  proto::Envelope message = context_.shards.envelope(proto::message_type::kRecordingRecord, peer_id_);
  message.message = payload;
  const std::size_t body_bytes = proto::envelope_bytes(message);
  if (body_bytes > proto::kMaxMessageBytes) return drop(1);
  const proto::FrameHeader header{static_cast<std::uint32_t>(body_bytes), 0};  // the shard knows the dialect
  frames_.append(reinterpret_cast<const char*>(&header), sizeof header).append(body_bytes, '\0');
  proto::write_envelope(frames_.data() + frames_.size() - body_bytes, message);
  if (frames_.size() >= kOfferBytes) offer();
}

void Tap::drop(std::uint64_t count) {
  if (!frames_.empty()) offer();
  note_dropped(count);
  lost_before_ += count;
}

void Tap::mark_gap(Marking marking) {
  if (marking == Marking::kAtOnce || (dropped() > 0 && !context_.shared.offers.exceeded())) {
    offer(marking == Marking::kAtOnce);
  }
}

void Tap::offer(bool is_last) {
  std::shared_ptr<void> credit = context_.shared.offers.borrow(frames_.capacity() + sizeof(dataplane::Command));
  context_.shards.tell(connection.shard, dataplane::Offer{connection, std::exchange(lost_before_, 0),
                                                          std::exchange(frames_, {}), is_last, std::move(credit)});
}

}  // namespace mx::control
