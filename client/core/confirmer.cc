// Sends confirmations.
#include "client/core/confirmer.h"

#include "proto/reserved.h"

namespace multiplexer::core {
namespace {

constexpr std::size_t kOutcomes = 3;
constexpr std::size_t kMostOwed = 256;
constexpr std::size_t kMostRoutes = 65536;  // then they are learned afresh
// A slow consumer with a backlog always has more in hand, and must still be heard well before retry_after.
constexpr std::chrono::milliseconds kLongestOwed(100);

}  // namespace

void Confirmer::note_route(std::uint64_t producer, const ConnectionWrapper& connection) {
  if (routes_.size() >= kMostRoutes) routes_.clear();
  routes_[producer] = connection;
}

void Confirmer::owe(std::uint64_t producer, std::uint64_t number, Confirmed outcome) {
  if (producer == 0 || number == 0 || context_.closed) return;
  std::pmr::vector<NumberPairs>& by_outcome = owed_[producer];
  by_outcome.resize(kOutcomes);
  append_number(by_outcome[static_cast<std::size_t>(outcome)], number);
  if (owed_count_++ == 0) context_.due_by(send_by_ = context_.read_clock() + kLongestOwed);
  if (owed_count_ >= kMostOwed) send_owed();
}

void Confirmer::send_owed() {
  if (std::exchange(owed_count_, 0) == 0) return;
  send_by_ = kNever;
  for (const auto& [producer, by_outcome] : owed_) {
    const auto copy = [&pairs = by_outcome](Confirmed outcome, auto* to) {
      to->Assign(pairs[static_cast<std::size_t>(outcome)].begin(), pairs[static_cast<std::size_t>(outcome)].end());
    };
    copy(Confirmed::PROCESSED, message_.mutable_processed());
    copy(Confirmed::FAILED, message_.mutable_failed());
    copy(Confirmed::REFUSED, message_.mutable_refused());
    message_.SerializeToString(&payload_);
    const auto route = routes_.find(producer);
    outbox_.send_own({.type = mx::proto::message_type::kConfirmation,
                      .payload = payload_,
                      .to = producer,
                      .connection = route != routes_.end() ? &route->second : nullptr});
  }
  owed_.clear();
}

void Confirmer::check_time() {
  if (send_by_ <= context_.now) send_owed();
  context_.due_by(send_by_);
}

}  // namespace multiplexer::core
