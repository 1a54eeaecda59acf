#include "control/core/stop_sequence.h"

#include "control/log/log.h"

namespace mx::control {

void StopSequence::stop() {
  if (step_ != Step::kServing) return quit();
  step_ = Step::kLeaving;
  last_step_ = context_.now();
  context_.stopping = true;
  context_.status.change([](Status& status) { status.stopping = true; });
  log::info("stopping within {} s", dataplane::to_seconds(context_.policy.longest_stop()));
  context_.shards.change(dataplane::BeginStop{context_.policy.drain_time / 2});
  go_on();
}

void StopSequence::go_on() {
  if (step_ == Step::kQuit) return;
  // The first look after a pause finds nothing read yet, and must not take that for quiet.
  constexpr Duration kLongestStep = std::chrono::milliseconds(200);
  const Instant previous_step = std::exchange(last_step_, context_.now());
  elapsed_ += std::min(last_step_ - previous_step, kLongestStep);
  if (last_step_ - previous_step > kLongestStep) last_active_ = elapsed_;

  if (elapsed_ >= context_.policy.longest_stop() || context_.registry.connections() == 0) return quit();
  if (step_ == Step::kLeaving && (elapsed_ >= context_.policy.drain_time / 2 || is_quiet())) end_routing();
  if (elapsed_ >= context_.policy.drain_time) return go_on_while_queues_move();
  // By way of the shards, since one that is not running is not quiet, whatever its counters say.
  context_.scheduler.after(std::chrono::milliseconds(10), [this] { context_.shards.catch_up([this] { go_on(); }); });
}

void StopSequence::go_on_while_queues_move() {
  context_.shards.survey_all([this](const Dispatcher::Reports& reports) {
    const auto moves = [&](const dataplane::ConnectionReport& report) {
      return report.output_idle && *report.output_idle < context_.policy.drain_time;
    };
    if (std::ranges::none_of(reports.connections, moves)) return quit();
    context_.scheduler.after(std::chrono::milliseconds(50), [this] { go_on(); });
  });
}

bool StopSequence::is_quiet() {
  constexpr Duration kMoment = std::chrono::milliseconds(100);
  const std::uint64_t received = context_.shards.total(&dataplane::ShardCounters::received_messages);
  if (std::exchange(received_messages_, received) != received ||
      context_.shards.total(&dataplane::ShardCounters::backlogged_connections) > 0) {
    last_active_ = elapsed_;
  }
  if (elapsed_ - last_active_ < kMoment) return false;
  const std::vector<Member*> peers = context_.registry.peers();
  return std::none_of(peers.begin(), peers.end(), [](const Member* peer) { return peer->owes_leaving_done; });
}

void StopSequence::end_routing() {
  step_ = Step::kFinishing;
  context_.shards.change(dataplane::EndRouting{});
}

void StopSequence::quit() {
  if (step_ == Step::kQuit) return;
  if (step_ == Step::kLeaving) end_routing();
  step_ = Step::kQuit;
  context_.shards.tell_all(dataplane::Quit{});
  on_quit_();
}

}  // namespace mx::control
