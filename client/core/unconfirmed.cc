// Sends confirmed batches until they are confirmed.
#include "client/core/unconfirmed.h"

#include <algorithm>

#include "client/core/confirmer.h"
#include "proto/batch.h"

namespace multiplexer::core {
namespace {

constexpr Duration kFirstReportPause = std::chrono::milliseconds(100);
constexpr Duration kLongestReportPause = std::chrono::seconds(1);

}  // namespace

std::string_view Unconfirmed::body_of(Kept& kept, std::size_t index) {
  if (kept.bodies.empty()) mx::proto::split_batch(kept.batch->fields(), kept.bodies);
  return kept.bodies[index];
}

void Unconfirmed::add(std::unique_ptr<Batch> batch) {
  Kept& kept = kept_.try_emplace(next_number_, std::move(batch), next_number_, &context_.memory).first->second;
  next_number_ += kept.left;
  records_ += kept.left;
  kept.sequence = ledger_.next_sequence();
  ledger_.enter(kept.batch->size);
  transmit(kept, false);
  update(kept);
}

void Unconfirmed::transmit(Kept& kept, bool again) {
  const Batch& batch = *kept.batch;
  const std::uint64_t id = context_.next_id();
  kept.resend_at = kNever;

  std::string gathered;
  NumberPairs pairs(&context_.memory);
  for (std::size_t index = 0; index < batch.records; ++index) {
    if (kept.attempt_of[index] != kToSend) continue;
    kept.attempt_of[index] = id;
    append_number(pairs, kept.first_number + index);
    if (!again) continue;
    const std::string_view body = body_of(kept, index);
    const std::size_t field_bytes = mx::proto::bytes_field_bytes(MessageBatch::kMessageFieldNumber, body.size());
    gathered.append(body.end() - field_bytes, body.end());
    ++sent_again_;
  }
  if (pairs.empty()) return;
  std::pmr::string numbers(pairs.size() * mx::proto::kMaxVarintBytes, '\0', &context_.memory);
  char* end = numbers.data();
  for (const std::uint64_t value : pairs) end = mx::proto::write_varint(end, value);
  numbers.resize(end - numbers.data());

  // An attempt whose records all went again is forgotten: a report on it would change nothing.
  std::erase_if(kept.attempts, [&](const Attempt& attempt) {
    const bool spent = std::find(kept.attempt_of.begin(), kept.attempt_of.end(), attempt.id) == kept.attempt_of.end();
    return spent && by_attempt_.erase(attempt.id) != 0;
  });
  kept.attempts.push_back({id, ledger_.open_ticket()});
  by_attempt_[id] = &kept;
  kept.retry_at = after(context_.now, duration_of(batch.delivery.retry_after));

  constexpr std::uint32_t kConfirmField = MultiplexerMessage::kConfirmFieldNumber;
  const mx::proto::Envelope envelope = batch.envelope(id, context_.instance_id, again ? gathered : batch.fields());
  const std::size_t bytes =
      mx::proto::envelope_bytes(envelope) + mx::proto::bytes_field_bytes(kConfirmField, numbers.size());
  const Sending sending{.timeout = time_left(context_.now, batch.deadline),
                        .origin = Origin::kAttempt,
                        .patient = batch.patient(),
                        .ticket = &kept.attempts.back().ticket};
  mx::proto::write_bytes_field(mx::proto::write_envelope(outbox_.claim(bytes, sending), envelope), kConfirmField,
                               numbers);
  outbox_.commit(bytes, sending);
}

void Unconfirmed::recall(Kept& kept, std::uint64_t attempt_id, Time resend_at) {
  std::replace(kept.attempt_of.begin(), kept.attempt_of.end(), attempt_id, kToSend);
  kept.resend_at = std::min(kept.resend_at, resend_at);
}

void Unconfirmed::settle(Kept& kept, std::size_t index, std::optional<DropReason> dropped) {
  if (std::exchange(kept.attempt_of[index], kSettled) == kSettled) return;
  --kept.left;
  --records_;
  if (dropped) {
    kept.succeeded = false;
    ledger_.report_drop(id_in(body_of(kept, index)), kept.batch->type, *dropped);
  }
  ledger_.tell_end(kept.batch->token_of(index), !dropped);
}

void Unconfirmed::update(Kept& kept) {
  times_.set(kept, kept.left != 0 ? std::min({kept.batch->deadline, kept.retry_at, kept.resend_at}) : kNever);
  if (kept.left != 0) return context_.due_by(times_.earliest());
  for (const Attempt& attempt : kept.attempts) by_attempt_.erase(attempt.id);
  ledger_.leave(kept.sequence, kept.batch->size, kept.succeeded);
  spare_.give(std::move(kept.batch));
  kept_.erase(std::uint64_t{kept.first_number});
}

void Unconfirmed::give_up(Kept& kept, DropReason reason) {
  for (std::size_t index = 0; index < kept.attempt_of.size(); ++index) settle(kept, index, reason);
  update(kept);
}

void Unconfirmed::drop_all() {
  while (!kept_.empty()) give_up(kept_.begin()->second, DropReason::SHUT_DOWN);
}

void Unconfirmed::check_time() {
  for (const Time now = context_.now; Kept* kept = times_.take_due(now);) on_time(*kept);
  context_.due_by(times_.earliest());
}

void Unconfirmed::on_time(Kept& kept) {
  const Time now = context_.now;
  // The default timeout does not run out in a backlog that is being confirmed.
  if (kept.batch->patient() && confirmed_batch_ <= kept.first_number) {
    kept.batch->deadline = std::max(kept.batch->deadline, confirmed_at_ + kDefaultTimeout);
  }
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
  if (!parse_payload(payload, confirmation_)) return;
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
        const std::size_t left_before = kept.left;
        for (std::uint64_t index = std::max(first, kept.first_number) - kept.first_number; index < last; ++index) {
          if (kept.attempt_of[index] == kSettled) continue;
          act(kept, index);
          kept.retry_at = after(context_.now, duration_of(kept.batch->delivery.retry_after));
        }
        if (kept.left != left_before) {
          confirmed_at_ = context_.now;
          confirmed_batch_ = kept.first_number;
        }
        update(kept);
      }
    }
  };
  for_each_named(confirmation_.processed(), [&](Kept& kept, std::size_t index) { settle(kept, index, std::nullopt); });
  for_each_named(confirmation_.failed(),
                 [&](Kept& kept, std::size_t index) { settle(kept, index, DropReason::FAILED); });
  for_each_named(confirmation_.refused(), [&](Kept& kept, std::size_t index) {
    kept.attempt_of[index] = kToSend;
    kept.resend_at = context_.now;
  });
}

bool Unconfirmed::take_report(std::uint64_t envelope_id) {
  const auto found = by_attempt_.find(envelope_id);
  if (found == by_attempt_.end()) return false;
  Kept& kept = *found->second;
  kept.pause = std::clamp(2 * kept.pause, kFirstReportPause, kLongestReportPause);
  recall(kept, envelope_id, context_.now + kept.pause);
  update(kept);
  return true;
}

void Unconfirmed::connection_lost(const Connection& connection) {
  for (auto& entry : kept_) {
    Kept& kept = entry.second;
    for (const Attempt& attempt : kept.attempts) {
      if (attempt.ticket->connection == connection.wrapper()) recall(kept, attempt.id, context_.now);
    }
    update(kept);
  }
}

bool Unconfirmed::use(const Connection& connection) const {
  return std::any_of(kept_.begin(), kept_.end(), [&](const auto& entry) {
    const auto& attempts = entry.second.attempts;
    return std::any_of(attempts.begin(), attempts.end(),
                       [&](const Attempt& attempt) { return attempt.ticket->connection == connection.wrapper(); });
  });
}

}  // namespace multiplexer::core
