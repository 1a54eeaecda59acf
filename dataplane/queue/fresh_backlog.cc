// The part of OutputQueue that replaces and expires frames. A queue whose socket takes what it is given needs none of
// it.
#include <algorithm>
#include <array>

#include "dataplane/memory/prefetch.h"
#include "dataplane/queue/output_queue.h"
#include "proto/batch.h"
#include "proto/invariant.h"
#include "proto/reserved.h"

namespace mx::dataplane {
namespace {

std::string_view frame_around(std::string_view body) {
  return {body.data() - proto::kHeaderBytes, body.size() + proto::kHeaderBytes};
}

absl::string_view key_of(const proto::Envelope& message) { return {message.key.data(), message.key.size()}; }

void swap_places(SegmentList& list, Segment* earlier, Segment* later) {
  Segment* const after_earlier = earlier->next;
  list.remove(earlier);
  list.insert_before(later, earlier);
  list.remove(later);
  list.insert_before(after_earlier == later ? earlier : after_earlier, later);
}

}  // namespace

bool OutputQueue::has_fresh() const {
  for (const SegmentList* const list : {&sendable_, &kept_}) {
    for (const Segment* segment = list->front(); segment != nullptr; segment = segment->next) {
      if (segment->is_fresh()) return true;
    }
  }
  return false;
}

Segment* OutputQueue::first_unindexed(const SegmentList& list) const {
  if (index_ == nullptr) return list.front();
  Segment* first = nullptr;
  for (Segment* at = list.back(); at != nullptr && !at->handling.is_indexed; at = list.before(at)) first = at;
  return first;
}

void OutputQueue::index(std::size_t begun_bytes, const Indexing& indexing) {
  if (index_ == nullptr) start_index(indexing.parser);
  fix_front(begun_bytes, indexing.memory);
  SegmentList& list = backlog();
  SegmentList unseen;
  for (Segment* segment = first_unindexed(list); segment != nullptr;) {
    Segment* const next = segment->next;
    list.remove(segment);
    unseen.push_back(std::exchange(segment, next));
  }
  while (!unseen.empty()) {
    Segment* const segment = unseen.pop_front();
    if (segment->handling.is_latest) {
      append_indexed(segment->run(), indexing);
      free_segment(segment, indexing.memory);
    } else {
      note_followers(segment->run());
      segment->handling.is_indexed = true;
      list.push_back(segment);
    }
  }
}

[[gnu::flatten]] void OutputQueue::append_indexed(const Run& run, const Indexing& indexing) {
  Run part = run;
  part.handling.is_indexed = true;
  if (!run.handling.is_latest) {
    if (!paused_ || !run.handling.is_urgent) note_followers(run);
    return append(part, indexing.memory);
  }
  // A fan-out follows the end of a run, and these frames part ways. So they count as written.
  if (run.fan_out != nullptr) part.handling.on_loss = Handling::OnLoss::kCount;
  indexing.memory.settle_quietly(std::exchange(part.fan_out, nullptr));
  index_->first_expiry = std::min(index_->first_expiry, run.expires_at);
  std::array<QueueIndex::Arrival, kFramesAtOnce> arrivals;
  std::size_t count = 0;
  for_each_body(run.bytes, [&](std::string_view body) {
    proto::Envelope message;
    index_->parser.read(body, message);
    QueueIndex::Arrival& arrival = arrivals[count++];
    arrival.frame = frame_around(body);
    arrival.key.text = key_of(message);
    arrival.key.hash = QueueIndex::Hash()(key_of(message));
    arrival.id = message.id;
    arrival.type = message.type;
    arrival.is_batch = message.has_batch;
    index_->keys.prefetch(arrival.key);
    if (count == arrivals.size()) take_arrivals({arrivals.data(), std::exchange(count, 0)}, part, indexing);
  });
  take_arrivals({arrivals.data(), count}, part, indexing);
}

// Each step is taken for all of them before the next. A long backlog is not in the cache, and so its misses overlap.
void OutputQueue::take_arrivals(std::span<QueueIndex::Arrival> arrivals, Run& frame, const Indexing& indexing) {
  for (QueueIndex::Arrival& arrival : arrivals) {
    arrival.others = index_->find(arrival.key);
    if (arrival.others != nullptr) prefetch_for_writing(arrival.others, sizeof *arrival.others);
  }
  for (const QueueIndex::Arrival& arrival : arrivals) {
    if (arrival.others != nullptr) prefetch_for_writing(arrival.others->back().segment, sizeof(Segment));
  }
  for (const QueueIndex::Arrival& arrival : arrivals) {
    if (arrival.others != nullptr)
      prefetch_for_writing(arrival.others->back().segment->block, sizeof(Block) + arrival.frame.size());
  }
  bool has_changed = false;  // the index, since those were looked up
  std::uint64_t overwritten = 0;
  for (QueueIndex::Arrival& arrival : arrivals) {
    if (has_changed) arrival.others = index_->find(arrival.key);
    frame.bytes = arrival.frame;
    if (overwrite(arrival, frame)) {
      ++overwritten;
    } else {
      place(frame, indexing);
      has_changed = true;
    }
    if (overwritten > 0 && (&arrival == &arrivals.back() || (&arrival + 1)->type != arrival.type))
      indexing.note_superseded(arrival.type, arrival.id, std::exchange(overwritten, 0));
  }
}

// The common case of place(): the old frame's place in the queue is the new one's, and its own block suits that too.
bool OutputQueue::overwrite(const QueueIndex::Arrival& arrival, const Run& frame) {
  if (arrival.others == nullptr || arrival.is_batch) return false;
  const QueueIndex::Waiting& old = arrival.others->back();
  if (old.type != arrival.type || old.behind != index_->barriers || old.is_followed) return false;
  Segment& segment = *old.segment;
  Block& block = *segment.block;
  const std::size_t size = frame.bytes.size();
  if (segment.charged_bytes != block.capacity || block.is_shared() || size > block.capacity || frame.is_shared() ||
      pins_too_much(size, block)) {
    return false;
  }
  index_->bytes += size - segment.bytes().size();
  backlog().resize(&segment, size);
  block.size = frame.bytes.copy(block.data(), size);
  segment.handling = frame.handling;
  segment.expires_at = frame.expires_at;
  return true;
}

// Of frames that cannot be replaced: what comes later must pass neither one of its key nor one of the protocol's.
[[gnu::noinline]] void OutputQueue::note_followers(const Run& run) {
  QueueIndex& index = *index_;
  index.first_expiry = std::min(index.first_expiry, run.expires_at);
  if (index.keys.empty()) return;
  for_each_body(run.bytes, [&](std::string_view body) {
    proto::Envelope message;
    index.parser.read(body, message);
    if (message.type <= proto::message_type::kLastReserved && !run.handling.is_urgent) ++index.barriers;
    if (message.type == proto::message_type::kFlowControl) index.stay_before = index.barriers;
    const auto found = message.has_key ? index.keys.find(key_of(message)) : index.keys.end();
    if (found == index.keys.end()) return;
    for (QueueIndex::Waiting& waiting : found->second) waiting.is_followed = true;
  });
}

[[gnu::noinline]] void OutputQueue::place(const Run& frame, const Indexing& indexing) {
  QueueIndex& index = *index_;
  SegmentList& list = backlog();
  proto::Envelope message;
  index.parser.read(frame.body(), message);
  Segment* const segment = make_replaceable(frame, message, indexing);
  count_replaceable(*segment, message.key, 1, indexing.memory);

  QueueIndex::OfOneKey& others = index.keys[key_of(message)];
  auto* old = std::ranges::find(others, message.type, &QueueIndex::Waiting::type);
  if (old == others.end()) {
    list.push_back(segment);
    return others.push_back({segment, index.barriers, message.type});
  }
  Segment* const replaced = old->segment;
  const bool stays = old->behind < index.stay_before;
  count_replaceable(*replaced, message.key, -1, indexing.memory);
  if (old->behind == index.barriers && !old->is_followed) {
    // The key keeps its places, so a busy one is not put off for ever, and its types stay in their order.
    list.insert_before(replaced, old->segment = segment);
    for (; old + 1 != others.end(); ++old) {
      swap_places(list, old[0].segment, old[1].segment);
      std::swap(old[0], old[1]);
    }
  } else {
    others.erase(old);
    list.push_back(segment);
    others.push_back({segment, index.barriers, message.type});
  }
  if (stays) {
    replaced->handling.is_latest = false;
    return;
  }
  list.remove(replaced);
  free_segment(replaced, indexing.memory);
  indexing.note_superseded(message.type, message.id, 1);
}

// The frame in a segment of its own; of a batch, the last record.
Segment* OutputQueue::make_replaceable(const Run& frame, proto::Envelope& message, const Indexing& indexing) {
  BlockPool& pool = indexing.memory.blocks;
  const auto last = message.has_batch
                        ? proto::last_record_of(frame.body(), message, indexing.parser, indexing.broker_id)
                        : std::nullopt;
  Block* block = nullptr;
  std::string_view bytes = frame.bytes;
  const bool shares = !last && frame.is_shared() && !pins_too_much(bytes.size(), *frame.block);
  if (shares) {
    block = frame.block->share();
  } else if (last) {
    block = pool.allocate(proto::kHeaderBytes + last->record.size() + last->epoch.size());
    block->size = proto::kHeaderBytes;
    block->append(last->record);
    block->append(last->epoch);
    proto::seal_frame(block->data(), block->size - proto::kHeaderBytes, indexing.dialect);
    if (const std::uint64_t records = proto::records_in(message); records > 1)
      indexing.note_superseded(message.type, message.id, records - 1);
  } else {
    block = pool.copy_of(bytes);
  }
  if (!shares) bytes = block->bytes();
  const auto begin = static_cast<std::uint32_t>(bytes.data() - block->data());
  const auto size = static_cast<std::uint32_t>(bytes.size());
  auto* const segment = indexing.memory.make<Segment>(block, begin, begin + size, frame.handling, false, 1U,
                                                      shares ? size : block->capacity, nullptr, frame.expires_at);
  memory_bytes_ += QueueMemory::kNodeBytes + segment->charged_bytes;
  return segment;
}

void OutputQueue::count_replaceable(const Segment& segment, std::string_view key, int sign, QueueMemory& memory) {
  const std::int64_t memory_bytes = sign * QueueIndex::memory_bytes_of(key);
  index_->frames += sign;
  index_->bytes += sign * std::ssize(segment.bytes());
  index_->memory_bytes += memory_bytes;
  memory_bytes_ += memory_bytes;
  memory.blocks.charge(memory_bytes);
}

void OutputQueue::unindex(Segment* segment, QueueMemory& memory) {
  proto::Envelope message;
  index_->parser.read(segment->run().body(), message);
  const auto found = index_->keys.find(key_of(message));
  MX_INVARIANT(found != index_->keys.end());
  found->second.erase(std::ranges::find(found->second, segment, &QueueIndex::Waiting::segment));
  if (found->second.empty()) index_->keys.erase(found);
  count_replaceable(*segment, message.key, -1, memory);
  segment->handling.is_latest = false;
}

void OutputQueue::drop_index(QueueMemory& memory) {
  memory_bytes_ -= index_->memory_bytes;
  memory.blocks.charge(-index_->memory_bytes);
  index_.reset();
}

void OutputQueue::fix_front(std::size_t begun_bytes, QueueMemory& memory) {
  std::size_t left_bytes = written_of_first_frame_ + begun_bytes;
  for (Segment* segment = sendable_.front(); segment != nullptr && left_bytes > 0; segment = segment->next) {
    if (segment->is_replaceable()) unindex(segment, memory);
    if (segment->is_fresh()) segment = split(segment, left_bytes, memory);
    segment->handling.is_latest = false;
    segment->expires_at = kNeverExpires;
    left_bytes -= std::min(left_bytes, segment->bytes().size());
  }
}

// Returns the segment that holds the first frames, as few as have `least_bytes`.
Segment* OutputQueue::split(Segment* segment, std::size_t least_bytes, QueueMemory& memory) {
  const std::string_view bytes = segment->bytes();
  if (least_bytes >= bytes.size()) return segment;
  std::uint32_t size = 0;
  std::uint32_t frames = 0;
  for (; size < least_bytes; ++frames) size += proto::kHeaderBytes + proto::read_header(&bytes[size]).body_bytes;
  if (size == bytes.size()) return segment;

  auto* const head = memory.make<Segment>(segment->block, segment->begin, segment->begin + size, segment->handling,
                                          segment->is_private, frames);
  if (segment->fan_out != nullptr) head->handling.on_loss = Handling::OnLoss::kCount;  // it follows the rest
  if (segment->is_private) {
    ++segment->block->queue_segments;
  } else {
    segment->block->share();
  }
  memory_bytes_ += QueueMemory::kNodeBytes;
  sendable_.pop_frames(segment, size, frames);
  sendable_.insert_before(segment, head);
  return head;
}

void OutputQueue::move_out(SegmentList& list, Segment* segment, OutputQueue& to, QueueMemory& memory) {
  if (segment->is_replaceable()) unindex(segment, memory);
  to.append(segment->run(), memory);
  list.remove(segment);
  free_segment(segment, memory);
}

OutputQueue::Expiry OutputQueue::expire(Instant now, std::size_t begun_bytes, OutputQueue& expired,
                                        QueueMemory& memory) {
  constexpr std::uint64_t kMostExpiredBytes = 256 * 1024;
  constexpr std::size_t kSegmentsAtTheFront = 256;
  constexpr Duration kSweepInterval = std::chrono::milliseconds(100);
  constexpr Duration kRestForASegment = std::chrono::microseconds(1);  // a long queue is swept less often

  fix_front(begun_bytes, memory);
  const bool sweeps = needs_sweep(now);
  std::size_t seen = 0;
  std::size_t unexpired_bytes = 0;
  const auto result = [&](bool is_finished) {
    return Expiry{unexpired_bytes - std::min<std::size_t>(unexpired_bytes, written_of_first_frame_), is_finished};
  };
  Instant earliest = kNeverExpires;
  for (SegmentList* const list : {&sendable_, &kept_}) {
    if (list == &kept_ && !sweeps) break;
    for (Segment *segment = list->front(), *next = nullptr; segment != nullptr; segment = next) {
      next = segment->next;
      if (segment->expires_at <= now) {
        if (expired.bytes() >= kMostExpiredBytes) return result(false);
        move_out(*list, segment, expired, memory);
        continue;
      }
      earliest = std::min(earliest, segment->expires_at);
      if (list == &sendable_) unexpired_bytes += segment->bytes().size();
      if (++seen >= kSegmentsAtTheFront && !sweeps && unexpired_bytes > written_of_first_frame_ + begun_bytes) break;
    }
  }
  if (sweeps) {
    index_->first_expiry = earliest;
    index_->rests_until = now + std::max(kSweepInterval, static_cast<Duration::rep>(seen) * kRestForASegment);
  }
  if (index_ != nullptr && empty()) drop_index(memory);
  return result(true);
}

}  // namespace mx::dataplane
