// Sends confirmed batches until they are confirmed. Under the engine's lock.
#include "client/src/engine/unconfirmed.h"

#include <algorithm>

#include "client/src/engine/engine.h"

namespace multiplexer::detail {
namespace {

constexpr Duration kFirstReportPause = std::chrono::milliseconds(100);
constexpr Duration kLongestReportPause = std::chrono::seconds(1);

}  // namespace

Unconfirmed::Kept::Kept(Unconfirmed& owner, std::shared_ptr<Batch> records, std::uint64_t first)
    : batch(std::move(records)),
      first_number(first),
      attempt_of(batch->records.size(), kToSend),
      left(batch->records.size()),
      timer(owner.engine_.timers, [this, &owner] { owner.on_timer(*this); }) {}

void Unconfirmed::add(std::shared_ptr<Batch> batch) {
  Kept& kept = kept_.try_emplace(next_number_, *this, std::move(batch), next_number_).first->second;
  next_number_ += kept.left;
  records_ += kept.left;
  kept.sequence = engine_.ledger.next_sequence();
  engine_.ledger.enter(kept.batch->size);
  transmit(kept, false);
  update(kept);
}

void Unconfirmed::transmit(Kept& kept, bool again) {
  const Batch& batch = *kept.batch;
  const std::uint64_t id = engine_.next_id();
  kept.resend_at = kNever;

  std::string gathered;
  std::vector<std::uint64_t> pairs;
  for (std::size_t index = 0; index < batch.records.size(); ++index) {
    if (kept.attempt_of[index] != kToSend) continue;
    kept.attempt_of[index] = id;
    append_number(pairs, kept.first_number + index);
    if (!again) continue;
    gathered += batch.field(index);
    ++sent_again_;
  }
  if (pairs.empty()) return;
  std::string numbers(pairs.size() * mx::proto::kMaxVarintBytes, '\0');
  char* end = numbers.data();
  for (const std::uint64_t value : pairs) end = mx::proto::write_varint(end, value);
  numbers.resize(end - numbers.data());

  // An attempt whose records all went again is forgotten: a report on it would change nothing.
  const Sending sending{.ticket = std::make_shared<Ticket>(), .origin = Origin::kAttempt};
  std::erase_if(kept.attempts, [&](const Attempt& attempt) {
    const bool spent = std::find(kept.attempt_of.begin(), kept.attempt_of.end(), attempt.id) == kept.attempt_of.end();
    return spent && by_attempt_.erase(attempt.id) != 0;
  });
  kept.attempts.push_back({id, sending.ticket});
  by_attempt_[id] = &kept;
  kept.retry_at = after(engine_.now(), duration_of(batch.delivery.retry_after));

  constexpr std::uint32_t kConfirmField = MultiplexerMessage::kConfirmFieldNumber;
  const mx::proto::Envelope envelope =
      batch.envelope(id, engine_.instance_id, again ? gathered : std::string_view(batch.bytes.get(), batch.size));
  const auto write = [&](char* at) {
    mx::proto::write_bytes_field(mx::proto::write_envelope(at, envelope), kConfirmField, numbers);
  };
  const std::size_t bytes =
      mx::proto::envelope_bytes(envelope) + mx::proto::bytes_field_bytes(kConfirmField, numbers.size());
  engine_.outbox.send_body(bytes, write, batch.type, id, sending, batch.deadline);
}

void Unconfirmed::recall(Kept& kept, std::uint64_t attempt_id, Time resend_at) {
  std::replace(kept.attempt_of.begin(), kept.attempt_of.end(), attempt_id, kToSend);
  kept.resend_at = std::min(kept.resend_at, resend_at);
}

void Unconfirmed::settle(Kept& kept, std::size_t index, std::optional<DropReason> dropped) {
  if (std::exchange(kept.attempt_of[index], kSettled) == kSettled) return;
  --kept.left;
  --records_;
  const Batch::Record& record = kept.batch->records[index];
  if (dropped) {
    kept.succeeded = false;
    engine_.ledger.report_drop(record.id, kept.batch->type, *dropped);
  }
  if (record.ticket != nullptr) engine_.ledger.resolve(*record.ticket, !dropped);
}

void Unconfirmed::update(Kept& kept) {
  if (kept.left != 0) return kept.timer.set(std::min({kept.batch->deadline, kept.retry_at, kept.resend_at}));
  for (const Attempt& attempt : kept.attempts) by_attempt_.erase(attempt.id);
  engine_.ledger.leave(kept.sequence, kept.batch->size, kept.succeeded);
  engine_.note_progress();
  kept_.erase(std::uint64_t{kept.first_number});
}

void Unconfirmed::give_up(Kept& kept, DropReason reason) {
  for (std::size_t index = 0; index < kept.attempt_of.size(); ++index) settle(kept, index, reason);
  update(kept);
}

void Unconfirmed::drop_all() {
  while (!kept_.empty()) give_up(kept_.begin()->second, DropReason::SHUT_DOWN);
}

void Unconfirmed::on_timer(Kept& kept) {
  const Time now = engine_.now();
  if (now >= kept.batch->deadline) return give_up(kept, DropReason::NOT_CONFIRMED);
  if (now >= kept.retry_at) {
    kept.retry_at = after(now, duration_of(kept.batch->delivery.retry_after));
    for (const Attempt& attempt : kept.attempts) {
      // One that still waits for a connection or for room would only get a twin to wait with.
      const bool waits =
          attempt.ticket->state == Ticket::kPending && Access::state(attempt.ticket->connection) == nullptr;
      if (!waits) recall(kept, attempt.id, now);
    }
  }
  if (now >= kept.resend_at) transmit(kept, true);
  update(kept);
}

void Unconfirmed::take_confirmation(std::string_view payload) {
  Confirmation confirmation;
  if (!parse_payload(payload, confirmation)) return;
  // A pair may name any range, so the work follows the batches that it touches and never its count.
  const auto for_each_named = [&](const auto& pairs, auto act) {
    for (int pair = 0; pair + 1 < pairs.size(); pair += 2) {
      const std::uint64_t first = pairs[pair];
      const std::uint64_t end = first + std::min(pairs[pair + 1], UINT64_MAX - first);
      auto next = kept_.upper_bound(first);
      if (next != kept_.begin()) --next;
      while (next != kept_.end() && next->first < end) {
        Kept& kept = (next++)->second;
        const std::uint64_t last = std::min<std::uint64_t>(end - kept.first_number, kept.attempt_of.size());
        for (std::uint64_t index = std::max(first, kept.first_number) - kept.first_number; index < last; ++index) {
          if (kept.attempt_of[index] == kSettled) continue;
          act(kept, index);
          kept.retry_at = after(engine_.now(), duration_of(kept.batch->delivery.retry_after));
        }
        update(kept);
      }
    }
  };
  for_each_named(confirmation.processed(), [&](Kept& kept, std::size_t index) { settle(kept, index, std::nullopt); });
  for_each_named(confirmation.failed(),
                 [&](Kept& kept, std::size_t index) { settle(kept, index, DropReason::FAILED); });
  for_each_named(confirmation.refused(), [&](Kept& kept, std::size_t index) {
    kept.attempt_of[index] = kToSend;
    kept.resend_at = engine_.now();
  });
}

bool Unconfirmed::take_report(std::uint64_t envelope_id) {
  const auto found = by_attempt_.find(envelope_id);
  if (found == by_attempt_.end()) return false;
  Kept& kept = *found->second;
  kept.pause = std::clamp(2 * kept.pause, kFirstReportPause, kLongestReportPause);
  recall(kept, envelope_id, engine_.now() + kept.pause);
  update(kept);
  return true;
}

void Unconfirmed::connection_lost(const Connection& connection) {
  for (auto& entry : kept_) {
    Kept& kept = entry.second;
    for (const Attempt& attempt : kept.attempts) {
      if (attempt.ticket->connection == connection.wrapper()) recall(kept, attempt.id, engine_.now());
    }
    kept.timer.set_if_sooner(kept.resend_at);
  }
}

bool Unconfirmed::use(const Connection& connection) const {
  return std::any_of(kept_.begin(), kept_.end(), [&](const auto& entry) {
    const std::vector<Attempt>& attempts = entry.second.attempts;
    return std::any_of(attempts.begin(), attempts.end(),
                       [&](const Attempt& attempt) { return attempt.ticket->connection == connection.wrapper(); });
  });
}

}  // namespace multiplexer::detail
