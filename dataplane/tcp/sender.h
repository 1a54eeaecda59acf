// The sending half of a connection: what goes out next, and when it goes again. The stack's thread.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "dataplane/tcp/buffer_size.h"
#include "dataplane/tcp/congestion.h"
#include "dataplane/tcp/counters.h"
#include "dataplane/tcp/packet.h"
#include "dataplane/tcp/round_trip.h"
#include "dataplane/tcp/scoreboard.h"
#include "dataplane/tcp/send_buffer.h"

namespace mx::tcp {

// What an acceptable segment says about our stream.
struct Acknowledgment {
  Position position = 0;
  std::int64_t window = 0;
  // The segment's own place in the other stream, which tells a new window from a reordered one.
  Position carried_at = 0;
  // It carried neither data nor a FIN.
  bool bare = false;
  // The segment whose timestamp it echoes was sent before this.
  Time echo_before = kNever;
  // In the order of the option.
  std::span<Range> sacks;
};

struct Transmission {
  Range data;
  bool fin = false;
  bool resend = false;
};

class Sender {
 public:
  struct Opening {
    std::int64_t mss = 0;
    std::int64_t window = 0;
    bool sack = false;
    bool handshake_was_lost = false;
    std::optional<Duration> round_trip;
  };

  enum class Alarm : std::uint8_t { kNone, kTimedOut, kProbeWindow, kGiveUp };

  Sender(const Config& config, PagePool& pool, Counters& counters)
      : config_(config), counters_(counters), buffer_(pool), capacity_(config.send_buffer_bytes) {}

  void open(const Opening& opening, Time now);
  // Returns how many bytes the buffer took.
  std::size_t write(std::string_view bytes, Loan* loan);
  // A FIN follows what was written.
  void finish() { finished_ = true; }
  // Forgets all data and timers.
  void abandon();
  void set_mss(std::int64_t mss);

  // The position must not be beyond `next()`.
  void on_ack(const Acknowledgment& ack, Time now);

  // Fits the buffer to the rate at which the peer acknowledges.
  void resize(std::int64_t most_bytes, Time now) {
    capacity_.on_progress(acknowledged_, round_trip_.minimum(), config_.send_buffer_bytes, most_bytes, now);
  }

  // What the windows allow now. It counts as sent only after `on_sent`.
  std::optional<Transmission> plan(Time now);
  Payload gather(Range data, SendBuffer::Pieces& pieces) const { return buffer_.gather(data, pieces); }
  void on_sent(const Transmission& transmission, Time now);

  Time deadline() const { return std::min({timeout_at_, probe_at_, reorder_at_, persist_at_}); }
  Alarm on_timer(Time now);

  // SND.UNA.
  Position acknowledged() const { return acknowledged_; }
  // SND.NXT.
  Position next() const { return next_; }
  // SND.UNA + SND.WND.
  Position edge() const { return edge_; }
  std::int64_t largest_window() const { return largest_window_; }
  std::int64_t mss() const { return mss_; }
  Position written() const { return written_; }
  std::int64_t buffered_bytes() const { return std::max<std::int64_t>(written_ - acknowledged_, 0); }
  std::int64_t capacity_bytes() const { return capacity_.bytes(); }
  // 0 while it is not known.
  Duration shortest_round_trip() const { return round_trip_.minimum(); }
  std::size_t page_bytes() const { return buffer_.page_bytes(); }
  std::size_t borrowed_bytes() const { return buffer_.borrowed_bytes(); }
  std::size_t heap_bytes() const { return scoreboard_.heap_bytes() + buffer_.heap_bytes(); }
  bool finished() const { return finished_; }
  bool fin_acknowledged() const { return acknowledged_ > written_; }

 private:
  bool recovering() const { return acknowledged_ < recovery_end_; }
  std::int64_t in_flight() const;
  Transmission resend(Range range) const;
  std::optional<Transmission> plan_new_data(std::int64_t allowance, Time now);

  void update_window(const Acknowledgment& ack, Time now);
  std::optional<Range> sort_out_sacks(const Acknowledgment& ack, std::span<Range>& blocks) const;
  void count_duplicate_acks(bool duplicate, std::int64_t newly_acknowledged, Time now);
  void judge_probe(const Acknowledgment& ack, bool duplicate, std::optional<Range> reported, Time now);
  void detect_losses(Time now);
  void react_to_loss(Scoreboard::Serial lost, Time now);
  void arm_probe(Time now);
  void on_timeout(Time now);

  const Config& config_;
  Counters& counters_;
  SendBuffer buffer_;
  BufferSize capacity_;
  Scoreboard scoreboard_;
  RoundTrip round_trip_;
  Congestion congestion_;
  std::int64_t mss_ = 0;
  bool sack_ = false;
  bool finished_ = false;

  Position acknowledged_ = 1;
  Position next_ = 1;
  // The end of the data, and the place of the FIN.
  Position written_ = 1;
  Position edge_ = 1;
  // SND.WL1.
  Position window_carried_at_ = 0;
  std::int64_t largest_window_ = 0;
  // What was outstanding when new data last went out.
  std::int64_t flight_ = 0;
  Time last_sent_at_{};

  Position recovery_end_ = 0;
  // Losses up to this transmission belong to a congestion event that was already answered.
  Scoreboard::Serial reduced_at_ = 0;
  Time last_loss_at_ = kLongAgo;
  std::int64_t duplicate_acks_ = 0;
  // One segment may go whatever the congestion window says: a fast retransmit, or a probe.
  bool repair_due_ = false;
  bool probe_due_ = false;
  int probes_ = 0;
  // The end of a tail that a probe sent again, until we know whether it had been lost; else 0.
  Position probed_end_ = 0;

  // Expiries in a row, of the retransmission timer and of the persist timer.
  int timeouts_ = 0;
  int window_probes_ = 0;
  Time waiting_since_{};
  Time timeout_at_ = kNever;
  Time probe_at_ = kNever;
  Time reorder_at_ = kNever;
  Time persist_at_ = kNever;
};

}  // namespace mx::tcp
