// What became of each segment in flight: SACK (RFC 2018) and RACK's loss detection (RFC 8985 6). The stack's thread.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "dataplane/tcp/round_trip.h"
#include "dataplane/tcp/types.h"

namespace mx::tcp {

class Scoreboard {
 public:
  // Numbers every transmission. It orders them where RFC 8985 compares times, which tie within a turn.
  using Serial = std::uint64_t;

  struct Delivery {
    std::int64_t bytes = 0;
    // From the latest segment that was sent only once (Karn's rule, RFC 6298 3).
    std::optional<Duration> round_trip;
  };

  struct Losses {
    // The latest transmission newly found lost; 0 for none.
    Serial latest = 0;
    // When to look again, for segments that may only be reordered.
    Time check_at = kNever;
  };

  // Records new data as segments of at most `mss`. A FIN rides with the last.
  void on_sent(Range data, bool fin, std::int64_t mss, Time now);
  void on_resent(Range range, Time now);

  // `blocks` are in ascending order. The ACK was caused by a segment sent before `echo_before`.
  Delivery on_ack(Position acknowledged, std::span<const Range> blocks, Time echo_before, Duration min_round_trip,
                  Time now);
  // The peer got something twice, so we may have taken reordering for loss (RFC 8985 6.2, step 4).
  void on_duplicate_report(Position acknowledged, Position next);
  void on_recovery_ended();

  Losses detect_losses(const RoundTrip& round_trip, bool recovering, Time now);
  // For a peer without SACK. Returns the transmission given up.
  Serial mark_first_lost();
  // A peer may take back what it SACKed (RFC 2018 8); `distrust_sacks` assumes that it has.
  void mark_all_lost(bool distrust_sacks);
  // Cuts segments that the path no longer carries, and marks them lost.
  void shrink_segments(std::int64_t mss);
  void clear();

  // The first lost stretch, up to `mss` long. There must be one.
  Range next_lost(std::int64_t mss);
  // The last segment that was not SACKed, or else the first.
  Range last_unconfirmed() const;

  std::size_t segments() const { return records_.size() - first_; }
  std::size_t heap_bytes() const { return records_.capacity() * sizeof(Record); }
  bool has_lost() const { return lost_bytes_ > 0; }
  // The bytes thought to be in the network ("pipe" of RFC 6675).
  std::int64_t in_flight() const { return in_flight_bytes_; }
  Serial last_sent() const { return serial_; }
  Serial last_delivered() const { return delivered_serial_; }

 private:
  enum class Status : std::uint8_t { kInFlight, kLost, kSacked };

  struct Record {
    Range range;
    Time sent_at{};
    Serial serial = 0;
    Status status = Status::kInFlight;
    bool resent = false;
    bool has_fin = false;
    // Of a SACKed record: at least this many behind it are too. Or each ACK of a recovery would walk the whole window.
    std::uint32_t sacked_behind = 0;
  };

  std::span<Record> live() { return std::span(records_).subspan(first_); }
  // The records that start at or after this position.
  std::span<Record> from(Position position);
  void count(const Record& record, std::int64_t sign);
  void set_status(Record& record, Status status);
  void note_delivered(const Record& record, Time echo_before, Duration min_round_trip, Time now, Delivery& delivery);
  void compact();
  Duration reordering_window(const RoundTrip& round_trip, bool recovering) const;

  // In order of position. Those before `first_` are acknowledged and wait for `compact`.
  std::vector<Record> records_;
  std::size_t first_ = 0;
  Serial serial_ = 0;
  std::int64_t in_flight_bytes_ = 0;
  std::int64_t lost_bytes_ = 0;
  std::int64_t sacked_segments_ = 0;
  // No lost record starts before this.
  Position lost_from_ = 0;

  // RACK's state (RFC 8985 5.3).
  Serial delivered_serial_ = 0;
  Duration delivered_round_trip_{};
  Position highest_delivered_ = 0;
  Position duplicate_round_end_ = 0;
  int window_multiplier_ = 1;
  int window_persists_ = 0;
  bool reordering_seen_ = false;
};

}  // namespace mx::tcp
