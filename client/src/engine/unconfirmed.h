// The producer's half of confirmed sends: keeps each batch, and sends what is left of it again, until every record is
// confirmed or its time is up. Under the engine's lock.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "client/src/engine/batcher.h"

namespace multiplexer::detail {

class Unconfirmed {
 public:
  explicit Unconfirmed(Engine& engine) : engine_(engine) {}

  void add(std::shared_ptr<Batch> batch);
  void take_confirmation(std::string_view payload);
  // False when the DELIVERY_ERROR is not about one of these batches.
  bool take_report(std::uint64_t envelope_id);
  void connection_lost(const Connection& connection);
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
    Kept(Unconfirmed& owner, std::shared_ptr<Batch> records, std::uint64_t first);

    std::shared_ptr<Batch> batch;
    std::uint64_t first_number;
    std::uint64_t sequence = 0;
    std::vector<std::uint64_t> attempt_of;  // by record
    std::vector<Attempt> attempts;
    std::size_t left;
    bool succeeded = true;
    Time retry_at = kNever;   // for all that is left, when nothing was confirmed for retry_after
    Time resend_at = kNever;  // for the records marked kToSend
    Duration pause{};
    Timer timer;
  };

  void transmit(Kept& kept, bool again);
  void recall(Kept& kept, std::uint64_t attempt_id, Time resend_at);
  void settle(Kept& kept, std::size_t index, std::optional<DropReason> dropped);
  void give_up(Kept& kept, DropReason reason);
  // Sets its timer, or forgets it when nothing is left.
  void update(Kept& kept);
  void on_timer(Kept& kept);

  Engine& engine_;
  std::map<std::uint64_t, Kept> kept_;  // by first number
  std::unordered_map<std::uint64_t, Kept*> by_attempt_;
  std::uint64_t next_number_ = 1;
  std::size_t records_ = 0;
  std::uint64_t sent_again_ = 0;
};

}  // namespace multiplexer::detail
