// Sends confirmations. Under the engine's lock.
#include "client/src/engine/confirmer.h"

#include "client/src/engine/engine.h"
#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

constexpr std::size_t kMostOwed = 256;
constexpr std::size_t kMostRoutes = 65536;  // then they are learned afresh
// A slow consumer with a backlog always has more in hand, and must still be heard well before retry_after.
constexpr std::chrono::milliseconds kLongestOwed(100);

}  // namespace

Confirmer::Confirmer(Engine& engine) : engine_(engine), timer_(engine.timers, [this] { send_owed(); }) {}

void Confirmer::note_route(std::uint64_t producer, const ConnectionWrapper& connection) {
  if (routes_.size() >= kMostRoutes) routes_.clear();
  routes_[producer] = connection;
}

void Confirmer::owe(std::uint64_t producer, std::uint64_t number, Confirmed outcome) {
  if (producer == 0 || number == 0 || engine_.closed()) return;
  append_number(owed_[producer][static_cast<std::size_t>(outcome)], number);
  if (owed_count_++ == 0) timer_.set(engine_.now() + kLongestOwed);
  if (engine_.inbox.in_hand() == 0) engine_.note_output();
  if (owed_count_ >= kMostOwed || engine_.now() >= timer_.time()) send_owed();
}

void Confirmer::send_owed() {
  if (std::exchange(owed_count_, 0) == 0) return;
  timer_.cancel();
  for (const auto& [producer, pairs] : owed_) {
    Confirmation confirmation;
    const auto copy = [](const std::vector<std::uint64_t>& from, auto* to) { to->Add(from.begin(), from.end()); };
    copy(pairs[static_cast<std::size_t>(Confirmed::PROCESSED)], confirmation.mutable_processed());
    copy(pairs[static_cast<std::size_t>(Confirmed::FAILED)], confirmation.mutable_failed());
    copy(pairs[static_cast<std::size_t>(Confirmed::REFUSED)], confirmation.mutable_refused());
    const std::string payload = confirmation.SerializeAsString();
    const auto route = routes_.find(producer);
    engine_.send_own({.type = mx::proto::message_type::kConfirmation,
                      .payload = payload,
                      .to = producer,
                      .connection = route != routes_.end() ? &route->second : nullptr});
  }
  owed_.clear();
}

}  // namespace multiplexer::detail
