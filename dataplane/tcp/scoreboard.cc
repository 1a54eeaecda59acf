// Keeps the record of segments in flight and decides which are lost. The stack's thread.
#include "dataplane/tcp/scoreboard.h"

#include <algorithm>

namespace mx::tcp {

void Scoreboard::on_sent(Range data, bool fin, std::int64_t mss, Time now) {
  do {
    Record& record = records_.emplace_back();
    const Position end = std::min(data.start + mss, data.end);
    record.has_fin = fin && end == data.end;
    record.range = {data.start, end + (record.has_fin ? 1 : 0)};
    record.sent_at = now;
    record.serial = ++serial_;
    in_flight_bytes_ += record.range.size();
    data.start = end;
  } while (data.size() > 0);
}

void Scoreboard::on_resent(Range range, Time now) {
  for (Record& record : from(range.start)) {
    if (record.range.end > range.end) {
      break;
    }
    set_status(record, Status::kInFlight);
    record.resent = true;
    record.sent_at = now;
    record.serial = ++serial_;
  }
}

Scoreboard::Delivery Scoreboard::on_ack(Position acknowledged, std::span<const Range> blocks, Time echo_before,
                                        Duration min_round_trip, Time now) {
  Delivery delivery;
  bool covers_resent = false;
  for (Record& record : live()) {
    if (record.range.start >= acknowledged) {
      break;
    }
    covers_resent = covers_resent || (record.resent && record.status != Status::kSacked);
    count(record, -1);
    if (record.range.end > acknowledged) {
      delivery.bytes += acknowledged - record.range.start;
      record.range.start = acknowledged;
      count(record, +1);
      break;
    }
    if (record.status != Status::kSacked) {
      note_delivered(record, echo_before, min_round_trip, now, delivery);
    }
    ++first_;
  }
  // RFC 6298 3: the others that this ACK covers may have arrived long ago, and only their ACKs been lost.
  if (covers_resent) {
    delivery.round_trip.reset();
  }
  for (const Range block : blocks) {
    const std::span<Record> records = from(block.start);
    std::uint32_t index = 0;
    for (; index < records.size() && records[index].range.end <= block.end; index += 1 + records[index].sacked_behind) {
      if (Record& record = records[index]; record.status != Status::kSacked) {
        // Beyond a gap the echoed timestamp is that of an earlier segment, and says nothing about this one.
        note_delivered(record, kNever, min_round_trip, now, delivery);
        set_status(record, Status::kSacked);
      }
    }
    if (index > 0) {
      records.front().sacked_behind = index - 1;
    }
  }
  compact();
  return delivery;
}

// RFC 8985 6.2, steps 2 and 3.
void Scoreboard::note_delivered(const Record& record, Time echo_before, Duration min_round_trip, Time now,
                                Delivery& delivery) {
  delivery.bytes += record.range.size();
  const Duration elapsed = now - record.sent_at;
  if (!record.resent) {
    delivery.round_trip = elapsed;
    reordering_seen_ = reordering_seen_ || record.range.end < highest_delivered_;
  }
  highest_delivered_ = std::max(highest_delivered_, record.range.end);
  const bool answers_earlier_copy = record.resent && (record.sent_at >= echo_before || elapsed < min_round_trip);
  if (!answers_earlier_copy && record.serial > delivered_serial_) {
    delivered_serial_ = record.serial;
    delivered_round_trip_ = elapsed;
  }
}

void Scoreboard::on_duplicate_report(Position acknowledged, Position next) {
  constexpr int kMaxMultiplier = 255;
  constexpr int kRecoveriesToPersist = 16;
  if (acknowledged >= duplicate_round_end_) {
    duplicate_round_end_ = next;
    window_multiplier_ = std::min(window_multiplier_ + 1, kMaxMultiplier);
    window_persists_ = kRecoveriesToPersist;
  }
}

void Scoreboard::on_recovery_ended() {
  window_persists_ = std::max(window_persists_ - 1, 0);
  if (window_persists_ == 0) {
    window_multiplier_ = 1;
  }
}

// RFC 8985 6.2, step 4.
Duration Scoreboard::reordering_window(const RoundTrip& round_trip, bool recovering) const {
  constexpr std::int64_t kDuplicateThreshold = 3;
  if (!reordering_seen_ && (recovering || sacked_segments_ >= kDuplicateThreshold)) {
    return {};
  }
  return std::min(window_multiplier_ * round_trip.minimum() / 4, round_trip.smoothed());
}

// RFC 8985 6.2, step 5.
Scoreboard::Losses Scoreboard::detect_losses(const RoundTrip& round_trip, bool recovering, Time now) {
  Losses losses;
  const Duration patience = delivered_round_trip_ + reordering_window(round_trip, recovering);
  for (std::size_t index = first_; index < records_.size(); index += 1 + records_[index].sacked_behind) {
    Record& record = records_[index];
    if (record.serial > delivered_serial_) {
      if (!record.resent) {
        break;  // All behind it went out later still.
      }
    } else if (record.status == Status::kInFlight && record.serial < delivered_serial_) {
      if (record.sent_at + patience <= now) {
        set_status(record, Status::kLost);
        losses.latest = std::max(losses.latest, record.serial);
      } else {
        losses.check_at = std::min(losses.check_at, record.sent_at + patience);
      }
    }
  }
  return losses;
}

Scoreboard::Serial Scoreboard::mark_first_lost() {
  Record& record = live().front();
  set_status(record, Status::kLost);
  return record.serial;
}

void Scoreboard::mark_all_lost(bool distrust_sacks) {
  // A SACKed first segment would have been acknowledged, had the peer kept it.
  distrust_sacks = distrust_sacks || (segments() > 0 && live().front().status == Status::kSacked);
  for (Record& record : live()) {
    if (distrust_sacks || record.status != Status::kSacked) {
      set_status(record, Status::kLost);
    }
  }
}

void Scoreboard::shrink_segments(std::int64_t mss) {
  std::vector<Record> cut;
  for (Record record : live()) {
    const auto too_long = [&] { return record.range.size() - (record.has_fin ? 1 : 0) > mss; };
    count(record, -1);
    if (too_long() && record.status != Status::kSacked) {
      record.status = Status::kLost;
    }
    for (; too_long(); record.range.start += mss) {
      Record& head = cut.emplace_back(record);
      head.range.end = head.range.start + mss;
      head.has_fin = false;
      count(head, +1);
    }
    count(cut.emplace_back(record), +1);
  }
  records_ = std::move(cut);
  first_ = 0;
  lost_from_ = 0;
}

void Scoreboard::clear() { *this = {}; }

Range Scoreboard::next_lost(std::int64_t mss) {
  const auto is_lost = [](const Record& record) { return record.status == Status::kLost; };
  const std::span<Record> candidates = from(lost_from_);
  auto record = std::find_if(candidates.begin(), candidates.end(), is_lost);
  Range range = record->range;
  lost_from_ = range.start;
  // Small neighbours go again as one segment.
  for (++record; record != candidates.end() && is_lost(*record) && record->range.end - range.start <= mss; ++record) {
    range.end = record->range.end;
  }
  return range;
}

Range Scoreboard::last_unconfirmed() const {
  std::size_t index = records_.size() - 1;
  while (index > first_ && records_[index].status == Status::kSacked) {
    --index;
  }
  return records_[index].range;
}

std::span<Scoreboard::Record> Scoreboard::from(Position position) {
  const std::span<Record> records = live();
  const auto before = [position](const Record& record) { return record.range.start < position; };
  return {std::partition_point(records.begin(), records.end(), before), records.end()};
}

void Scoreboard::count(const Record& record, std::int64_t sign) {
  switch (record.status) {
    case Status::kInFlight:
      in_flight_bytes_ += sign * record.range.size();
      break;
    case Status::kLost:
      lost_bytes_ += sign * record.range.size();
      break;
    case Status::kSacked:
      sacked_segments_ += sign;
      break;
  }
}

void Scoreboard::set_status(Record& record, Status status) {
  count(record, -1);
  record.status = status;
  record.sacked_behind = 0;
  count(record, +1);
  if (status == Status::kLost) {
    lost_from_ = std::min(lost_from_, record.range.start);
  }
}

void Scoreboard::compact() {
  constexpr std::size_t kKeptCapacity = 64;
  if (first_ == 0 || first_ < segments()) {
    return;
  }
  // The room that a burst needed is given up once a lone segment, such as a heartbeat, shows that it is over.
  if (records_.size() == 1 && records_.capacity() > kKeptCapacity) {
    records_ = std::vector<Record>();
  } else {
    records_.erase(records_.begin(), records_.begin() + static_cast<std::ptrdiff_t>(first_));
  }
  first_ = 0;
}

}  // namespace mx::tcp
