// The producer's half of confirmed sends: keeps each batch, and sends what is left of it again, until every record is
// confirmed or its time is up.
//
// Where the rules choose several consumers, or a certain one, the broker names them. The batch then has an audience: a
// record is confirmed when each of them has, and goes again to each by itself.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "client/core/audience.h"
#include "client/core/batch.h"
#include "client/core/outbox.h"

namespace multiplexer::core {

class Unconfirmed {
 public:
  Unconfirmed(Context& context, const Brokers& brokers, Ledger& ledger, Outbox& outbox, SpareBatches& spare)
      : context_(context), brokers_(brokers), ledger_(ledger), outbox_(outbox), spare_(spare) {}

  void add(std::unique_ptr<Batch> batch);
  void take_confirmation(std::uint64_t consumer, std::string_view payload);
  void take_recipients(Connection& connection, const mx::proto::Envelope& notice);
  // False when the DELIVERY_ERROR is not about one of these batches.
  bool take_report(const MessageView& report);
  void connection_lost(const Connection& connection);
  void check_time();
  void drop_all();

  // Whether a record that went through `connection` still waits for its confirmation.
  bool use(const Connection& connection) const;
  std::size_t records() const { return records_; }
  std::uint64_t sent_again() const { return sent_again_; }

 private:
  // What stands in a record's place for the id of the envelope that it last went in.
  static constexpr std::uint64_t kToSend = 0;
  static constexpr std::uint64_t kSettled = UINT64_MAX;

  struct Attempt {
    std::uint64_t id;
    TicketPtr ticket;
  };

  struct Kept {
    bool named() const { return audience != nullptr && audience->named(); }

    Kept(std::unique_ptr<Batch> records, std::uint64_t first, std::pmr::memory_resource* memory)
        : batch(std::move(records)),
          first_number(first),
          attempt_of(batch->records, kToSend, memory),
          attempts(memory),
          left(batch->records) {}

    std::unique_ptr<Batch> batch;
    std::uint64_t first_number;
    std::uint64_t sequence = 0;
    std::pmr::vector<std::uint64_t> attempt_of;  // by record
    std::pmr::vector<Attempt> attempts;
    std::vector<std::string_view> bodies;  // of its records, once one is needed
    std::unique_ptr<Audience> audience;    // unless one confirmation is known to be enough
    std::size_t left;
    bool succeeded = true;
    Time retry_at = kNever;   // for all that is left, when nothing was confirmed for retry_after
    Time resend_at = kNever;  // for the records marked kToSend
    Duration pause{};
    std::size_t heap_position = 0;
  };

  static std::string_view body_of(Kept& kept, std::size_t index);
  void transmit(Kept& kept, bool again);
  template <typename Wanted>
  Attempt send_records(Kept& kept, bool again, const TicketPtr& last, std::uint64_t to, std::string_view rule,
                       Wanted wanted);
  void transmit_to(Kept& kept, Audience::Seat& seat);
  static bool one_is_enough(const Kept& kept);
  void take_processed(Kept& kept, std::size_t index, std::uint64_t consumer);
  void settle_processed(Kept& kept);
  void note_progress(const Kept& kept);
  void note_away(Audience::Seat& seat);
  void on_time_of_audience(Kept& kept);
  void recall(Kept& kept, std::uint64_t attempt_id, Time resend_at);
  void settle(Kept& kept, std::size_t index, std::optional<DropReason> dropped);
  void give_up(Kept& kept, DropReason reason);
  // Sets its time, or forgets it when nothing is left.
  void update(Kept& kept);
  void on_time(Kept& kept);

  Context& context_;
  const Brokers& brokers_;
  Ledger& ledger_;
  Outbox& outbox_;
  SpareBatches& spare_;
  std::pmr::map<std::uint64_t, Kept> kept_{&context_.memory};  // by first number
  std::pmr::unordered_map<std::uint64_t, Kept*> by_attempt_{&context_.memory};
  Deadlines<Kept> times_;
  std::uint64_t next_number_ = 1;
  std::size_t records_ = 0;
  std::uint64_t sent_again_ = 0;
  Time confirmed_at_;                  // the last confirmation,
  std::uint64_t confirmed_batch_ = 0;  // and the first number of its batch
  Confirmation confirmation_;          // kept for its buffers
};

}  // namespace multiplexer::core
