#include "dataplane/shard/translator.h"

#include "proto/batch.h"

namespace mx::dataplane {

Run Translator::translate(const Run& run, proto::Dialect dialect, PeerTypeIndex peer_type) {
  if (run.is_batch && dialect == proto::Dialect::kLegacy) return split(run, peer_type);
  Run result = start(run, dialect, run.bytes.size());
  for_each_body(run.bytes, [&](std::string_view body) { add_frame(result, body); });
  return result;
}

// A legacy peer closes its connection on a frame that does not parse, so each record is checked here.
Run Translator::split(const Run& batch, PeerTypeIndex peer_type) {
  proto::Envelope outer;
  context_.spare_parser.read(batch.bytes.substr(proto::kHeaderBytes), outer);
  if (!proto::split_batch(outer.batch, records_)) {
    losses_.count({DropReason::kProtocolError, peer_type}, outer);
    records_.clear();
  }
  Run result = start(batch, proto::Dialect::kLegacy, outer.batch.size() + records_.size() * proto::kHeaderBytes);
  if (std::exchange(result.fan_out, nullptr) != nullptr) result.handling.on_loss = Handling::OnLoss::kCount;
  for (const std::string_view body : records_) {
    proto::Envelope record;
    if (context_.spare_parser.read(body, record) && proto::belongs_in_batch(record, outer) &&
        record.sender != context_.settings.broker_id) {
      add_frame(result, body);
    } else {
      losses_.count({DropReason::kProtocolError, peer_type}, {.id = record.id, .type = outer.type});
    }
  }
  return result;
}

Run Translator::start(const Run& original, proto::Dialect dialect, std::size_t bytes) {
  return {.block = context_.pool.allocate(bytes),
          .frames = 0,
          .dialect = dialect,
          .handling = original.handling,
          .fan_out = original.fan_out,
          .sampled_at = original.sampled_at,
          .expires_at = original.expires_at,
          .latest_type = original.latest_type};
}

void Translator::add_frame(Run& run, std::string_view body) {
  char* const frame = run.block->end();
  run.block->size += proto::kHeaderBytes;
  run.block->append(body);
  proto::seal_frame(frame, body.size(), run.dialect);
  run.bytes = run.block->bytes();
  ++run.frames;
}

}  // namespace mx::dataplane
