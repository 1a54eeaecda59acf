#include "control/recording/tap.h"

#include "control/recording/records.h"
#include "multiplexer/Recording.pb.h"
#include "proto/frame.h"
#include "proto/reserved.h"

namespace mx::control {

void Tap::add(std::string_view records, std::uint64_t count) {
  if (context_.shared.offers.exceeded()) return note_dropped(count);
  // A tap may listen to several brokers, so each record says whose it is.
  char origin[1 + proto::kMaxVarintBytes];
  char* const origin_end =
      proto::write_number_field(origin, multiplexer::Record::kMultiplexerIdFieldNumber, context_.broker_id());
  std::string frames;
  std::string payload;
  while (!records.empty()) {
    payload.assign(take_record(records)).append(origin, origin_end);
    proto::Envelope message = context_.shards.envelope(proto::message_type::kRecordingRecord, peer_id_);
    message.message = payload;
    const std::size_t body_bytes = proto::envelope_bytes(message);
    if (body_bytes > proto::kMaxMessageBytes) {
      note_dropped(1);
      continue;
    }
    const proto::FrameHeader header{static_cast<std::uint32_t>(body_bytes), 0};  // the shard knows the dialect
    frames.append(reinterpret_cast<const char*>(&header), sizeof header).append(body_bytes, '\0');
    proto::write_envelope(frames.data() + frames.size() - body_bytes, message);
  }
  std::shared_ptr<void> credit = context_.shared.offers.borrow(frames.capacity() + sizeof(dataplane::Command));
  context_.shards.tell(connection.shard, dataplane::Offer{connection, std::move(frames), std::move(credit)});
}

}  // namespace mx::control
