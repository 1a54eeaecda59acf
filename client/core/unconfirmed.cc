// Sends confirmed batches until they are confirmed.
#include "client/core/unconfirmed.h"

#include <algorithm>

#include "client/core/confirmer.h"
#include "proto/batch.h"

namespace multiplexer::core {
namespace {

constexpr Duration kFirstReportPause = std::chrono::milliseconds(100);
constexpr Duration kLongestReportPause = std::chrono::seconds(1);

// One that still waits for a connection or for room would only get a twin to wait with.
bool waits(const TicketPtr& ticket) {
  return ticket != nullptr && ticket->state == Ticket::kPending && Access::state(ticket->connection) == nullptr;
}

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

// The id is 0 when no record is wanted. A repeat takes another broker than `last` did, since that one may be frozen or
// lack the consumer.
template <typename Wanted>
Unconfirmed::Attempt Unconfirmed::send_records(Kept& kept, bool again, const TicketPtr& last, std::uint64_t to,
                                               std::string_view rule, Wanted wanted) {
  const Batch& batch = *kept.batch;
  const bool has_no_way = batch.lane != nullptr && Access::closed(*batch.lane);
  std::string gathered;
  NumberPairs pairs(&context_.memory);
  for (std::size_t index = 0; index < batch.records; ++index) {
    if (!wanted(index)) continue;
    if (has_no_way) {
      settle(kept, index, DropReason::CONNECTION_LOST);
      continue;
    }
    append_number(pairs, kept.first_number + index);
    if (!again) continue;
    const std::string_view body = body_of(kept, index);
    const std::size_t field_bytes = mx::proto::bytes_field_bytes(MessageBatch::kMessageFieldNumber, body.size());
    gathered.append(body.end() - field_bytes, body.end());
    ++sent_again_;
  }
  if (pairs.empty()) return {};
  std::pmr::string numbers(pairs.size() * mx::proto::kMaxVarintBytes, '\0', &context_.memory);
  char* end = numbers.data();
  for (const std::uint64_t value : pairs) end = mx::proto::write_varint(end, value);
  numbers.resize(end - numbers.data());

  Attempt attempt{context_.next_id(), ledger_.open_ticket()};
  by_attempt_[attempt.id] = &kept;
  constexpr std::uint32_t kConfirmField = MultiplexerMessage::kConfirmFieldNumber;
  constexpr std::uint32_t kRuleField = MultiplexerMessage::kOverrideRrulesFieldNumber;
  mx::proto::Envelope envelope = batch.envelope(attempt.id, context_.instance_id, again ? gathered : batch.fields());
  envelope.to = to;
  envelope.report_delivery_error = to != 0;
  const std::size_t bytes = mx::proto::envelope_bytes(envelope) +
                            mx::proto::bytes_field_bytes(kConfirmField, numbers.size()) +
                            (rule.empty() ? 0 : mx::proto::bytes_field_bytes(kRuleField, rule.size()));
  const Sending sending{.timeout = time_left(context_.now, batch.deadline),
                        .lane = lane_of(batch.lane),
                        .preferred = last != nullptr ? brokers_.one_after(last->connection) : nullptr,
                        .origin = Origin::kAttempt,
                        .patient = batch.patient(),
                        .ticket = &attempt.ticket};
  end = mx::proto::write_envelope(outbox_.claim(bytes, sending, envelope), envelope);
  end = mx::proto::write_bytes_field(end, kConfirmField, numbers);
  if (!rule.empty()) mx::proto::write_bytes_field(end, kRuleField, rule);
  outbox_.commit(bytes, sending);
  return attempt;
}

void Unconfirmed::transmit(Kept& kept, bool again) {
  kept.resend_at = kNever;
  Attempt sent = send_records(kept, again, kept.attempts.empty() ? TicketPtr() : kept.attempts.back().ticket, 0, {},
                              [&](std::size_t index) { return kept.attempt_of[index] == kToSend; });
  if (sent.id == 0) return;
  std::replace(kept.attempt_of.begin(), kept.attempt_of.end(), kToSend, sent.id);
  // An attempt whose records all went again is forgotten: a report on it would change nothing.
  std::erase_if(kept.attempts, [&](const Attempt& attempt) {
    const bool spent = std::find(kept.attempt_of.begin(), kept.attempt_of.end(), attempt.id) == kept.attempt_of.end();
    return spent && by_attempt_.erase(attempt.id) != 0;
  });
  kept.attempts.push_back(std::move(sent));
  kept.retry_at = after(context_.now, duration_of(kept.batch->delivery.retry_after));
}

void Unconfirmed::transmit_to(Kept& kept, Audience::Seat& seat) {
  seat.resend_at = kNever;
  if (std::ranges::count(kept.attempts, seat.attempt, &Attempt::id) == 0) by_attempt_.erase(seat.attempt);
  const auto lacks = [&](std::size_t index) {
    return kept.attempt_of[index] != kSettled && !kept.audience->has_processed(seat, index);
  };
  Attempt sent =
      send_records(kept, true, seat.ticket, seat.rule.empty() ? seat.consumers.front() : 0, seat.rule, lacks);
  seat.attempt = sent.id;
  seat.ticket = std::move(sent.ticket);
}

// As the broker of its last attempt has said, or because that broker says nothing of the kind.
bool Unconfirmed::one_is_enough(const Kept& kept) {
  if (kept.named() || kept.attempts.empty()) return false;
  const Connection* const through = Access::live(kept.attempts.back().ticket->connection);
  return through != nullptr &&
         (!through->names_recipients() || std::ranges::count(through->go_to_one, kept.batch->type) != 0);
}

void Unconfirmed::take_processed(Kept& kept, std::size_t index, std::uint64_t consumer) {
  if (kept.audience == nullptr) kept.audience = std::make_unique<Audience>(kept.batch->records);
  kept.audience->note_processed(consumer, index);
  if (kept.audience->all_have_processed(index)) settle(kept, index, std::nullopt);
}

// What the confirmations that came ahead of the broker's word have settled.
void Unconfirmed::settle_processed(Kept& kept) {
  if (kept.audience == nullptr) return;
  const bool any_will_do = one_is_enough(kept);
  for (std::size_t index = 0; index < kept.attempt_of.size(); ++index) {
    if (kept.attempt_of[index] == kSettled ||
        !(any_will_do ? kept.audience->any_has_processed(index) : kept.audience->all_have_processed(index))) {
      continue;
    }
    settle(kept, index, std::nullopt);
    note_progress(kept);
  }
  update(kept);
}

void Unconfirmed::note_progress(const Kept& kept) {
  confirmed_at_ = context_.now;
  confirmed_batch_ = kept.first_number;
}

void Unconfirmed::take_recipients(Connection& connection, const mx::proto::Envelope& notice) {
  const auto found = by_attempt_.find(notice.references);
  Recipients recipients;
  if (!parse_payload(notice.message, recipients)) return;
  if (recipients.has_one_of_type()) {
    if (std::ranges::count(connection.go_to_one, recipients.one_of_type()) == 0)
      connection.go_to_one.push_back(recipients.one_of_type());
    for (auto next = kept_.begin(); next != kept_.end();) settle_processed((next++)->second);
    return;
  }
  if (found == by_attempt_.end() || recipients.recipient().empty()) return;
  Kept& kept = *found->second;
  const auto attempt = std::ranges::find(kept.attempts, notice.references, &Attempt::id);
  if (attempt != kept.attempts.end()) std::erase(connection.go_to_one, kept.batch->type);
  if (attempt != kept.attempts.end() && !kept.named()) {
    if (kept.audience == nullptr) kept.audience = std::make_unique<Audience>(kept.batch->records);
    const auto is_nameless = [](const Recipients::One& one) { return one.id() == 0 && one.rule().peer_type() == 0; };
    if (std::ranges::any_of(recipients.recipient(), is_nameless)) return;
    kept.audience->name(recipients, attempt->id, attempt->ticket);
    kept.resend_at = kNever;
  } else if (attempt == kept.attempts.end() && kept.named()) {
    // Whom a rule picked for a repeat.
    const auto seat = std::ranges::find(kept.audience->seats, notice.references, &Audience::Seat::attempt);
    const std::uint64_t picked = recipients.recipient(0).id();
    if (seat != kept.audience->seats.end() && !seat->has(picked)) seat->consumers.push_back(picked);
  }
  settle_processed(kept);
}

void Unconfirmed::note_away(Audience::Seat& seat) {
  if (seat.resend_at != kNever) return;
  if (seat.rule.empty()) seat.away_since = std::min(seat.away_since, context_.now);
  seat.pause = std::clamp(2 * seat.pause, kFirstReportPause, kLongestReportPause);
  seat.resend_at = context_.now + seat.pause;
}

void Unconfirmed::on_time_of_audience(Kept& kept) {
  const Time now = context_.now;
  Audience& audience = *kept.audience;
  const auto is_away = [](const Audience::Seat& seat) { return seat.away_since != kNever; };
  const auto is_processed = [&](std::size_t index) {
    return kept.attempt_of[index] != kSettled && audience.any_has_processed(index);
  };
  const auto any_is_processed = [&] {
    std::size_t index = 0;
    while (index < kept.attempt_of.size() && !is_processed(index)) ++index;
    return index < kept.attempt_of.size();
  };
  // Nobody has had what is left, and all who should have are gone. Whoever the rules choose now takes their place.
  if (std::ranges::all_of(audience.seats, is_away) && !any_is_processed()) {
    for (const Audience::Seat& seat : std::exchange(audience.seats, {})) by_attempt_.erase(seat.attempt);
    std::ranges::replace_if(
        kept.attempt_of, [](std::uint64_t id) { return id != kSettled; }, kToSend);
    return transmit(kept, true);
  }
  const bool retries = now >= kept.retry_at;
  if (retries) kept.retry_at = after(now, duration_of(kept.batch->delivery.retry_after));
  for (Audience::Seat& seat : audience.seats) {
    if (now < seat.resend_at && !(retries && !waits(seat.ticket))) continue;
    if (seat.resend_at == kNever) seat.away_since = kNever;  // the last one was not reported
    // With no deadline, a consumer that has gone for good would keep its records here for ever.
    if (kept.batch->deadline == kNever && is_away(seat) && now - seat.away_since >= kDefaultTimeout) {
      for (std::size_t index = 0; index < kept.attempt_of.size(); ++index) {
        if (!audience.has_processed(seat, index) && is_processed(index)) settle(kept, index, DropReason::NOT_CONFIRMED);
      }
    }
    transmit_to(kept, seat);
  }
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
  if (kept.named()) {
    kept.resend_at = kNever;
    for (const Audience::Seat& seat : kept.audience->seats) {
      kept.resend_at = std::min(kept.resend_at, seat.resend_at);
      if (kept.left == 0) by_attempt_.erase(seat.attempt);
    }
  }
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
  // Nor does any while the batch waits for its key to move.
  if (!kept.attempts.empty() && kept.attempts.back().ticket->moved_at != Time()) {
    const Time moved_at = std::min(now, kept.attempts.back().ticket->moved_at);
    kept.batch->deadline = std::max(kept.batch->deadline, after(moved_at, duration_of(kept.batch->delivery.timeout)));
  }
  if (now >= kept.batch->deadline) return give_up(kept, DropReason::NOT_CONFIRMED);
  if (kept.named()) {
    on_time_of_audience(kept);
    return update(kept);
  }
  if (now >= kept.retry_at) {
    kept.retry_at = after(now, duration_of(kept.batch->delivery.retry_after));
    for (const Attempt& attempt : kept.attempts) {
      if (!waits(attempt.ticket)) recall(kept, attempt.id, now);
    }
  }
  if (now >= kept.resend_at) transmit(kept, true);
  update(kept);
}

void Unconfirmed::take_confirmation(std::uint64_t consumer, std::string_view payload) {
  if (!parse_payload(payload, confirmation_)) return;
  bool any_will_do = false;  // for the batch in hand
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
        any_will_do = one_is_enough(kept);
        for (std::uint64_t index = std::max(first, kept.first_number) - kept.first_number; index < last; ++index) {
          if (kept.attempt_of[index] == kSettled) continue;
          act(kept, index);
          kept.retry_at = after(context_.now, duration_of(kept.batch->delivery.retry_after));
        }
        if (kept.left != left_before) note_progress(kept);
        update(kept);
      }
    }
  };
  for_each_named(confirmation_.processed(), [&](Kept& kept, std::size_t index) {
    any_will_do ? settle(kept, index, std::nullopt) : take_processed(kept, index, consumer);
  });
  for_each_named(confirmation_.failed(),
                 [&](Kept& kept, std::size_t index) { settle(kept, index, DropReason::FAILED); });
  for_each_named(confirmation_.refused(), [&](Kept& kept, std::size_t index) {
    if (!kept.named()) {
      kept.attempt_of[index] = kToSend;
      kept.resend_at = context_.now;
      return;
    }
    for (Audience::Seat& seat : kept.audience->seats) {
      if (!seat.has(consumer)) continue;
      note_away(seat);
      if (!seat.rule.empty()) seat.resend_at = context_.now;
    }
  });
}

bool Unconfirmed::take_report(const MessageView& report) {
  const std::uint64_t envelope_id = report.references;
  const auto found = by_attempt_.find(envelope_id);
  if (found == by_attempt_.end()) return false;
  Kept& kept = *found->second;
  if (kept.named()) {
    std::uint64_t reached_others = 0;
    mx::proto::read_number_field(report.payload, DeliveryError::kReachedOthersFieldNumber, reached_others);
    for (Audience::Seat& seat : kept.audience->seats) {
      if (seat.attempt == envelope_id && (reached_others == 0 || seat.consumers.empty())) note_away(seat);
    }
    return update(kept), true;
  }
  kept.pause = std::clamp(2 * kept.pause, kFirstReportPause, kLongestReportPause);
  recall(kept, envelope_id, context_.now + kept.pause);
  update(kept);
  return true;
}

void Unconfirmed::connection_lost(const Connection& connection) {
  for (auto& entry : kept_) {
    Kept& kept = entry.second;
    if (kept.named()) {
      for (Audience::Seat& seat : kept.audience->seats) {
        if (seat.ticket != nullptr && seat.ticket->connection == connection.wrapper()) seat.resend_at = context_.now;
      }
    } else {
      for (const Attempt& attempt : kept.attempts) {
        if (attempt.ticket->connection == connection.wrapper()) recall(kept, attempt.id, context_.now);
      }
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
