// Decides when to read, and sends FLOW_CONTROL.
#include "client/core/flow.h"

#include "proto/reserved.h"

namespace multiplexer::core {
namespace {

constexpr std::size_t kBehindBytes = 4 * 1024 * 1024;
constexpr std::size_t kBehindPinnedBytes = 32 * 1024 * 1024;  // a small message between replies pins a block alone
constexpr std::size_t kCaughtUpShare = 4;                     // it is behind until a quarter is left
// A program that keeps up with a flood is behind all the time, for less than this.
constexpr Duration kPauseDelay = std::chrono::milliseconds(20);
constexpr Duration kConsumingPeriod = std::chrono::seconds(1);

}  // namespace

bool Flow::is_behind() const {
  const std::size_t share = behind_since_ == kNever ? 1 : kCaughtUpShare;
  return paused_ || (!unattended_ &&
                     (backlog_.size() >= most_unread_ / share || backlog_.message_bytes() >= kBehindBytes / share ||
                      backlog_.pinned_bytes() >= kBehindPinnedBytes / share));
}

void Flow::set_paused(bool paused) {
  if (std::exchange(paused_, paused) != paused) context_.due_by(context_.now);
}

void Flow::note_consuming() {
  consumed_ = true;
  if (behind_since_ != kNever && !is_behind()) context_.due_by(context_.now);
}

void Flow::update(bool awaits_answers) {
  const Time now = context_.now;
  awaits_answers_ = awaits_answers;
  behind_since_ = is_behind() ? std::min(behind_since_, now) : kNever;
  const Time pause_at = awaits_answers ? behind_since_ : after(behind_since_, kPauseDelay);
  if (pause_at > now) context_.due_by(pause_at);

  // TCP shows the progress of a slow reader too rarely for a broker to tell it from one that is stuck.
  const bool tells = now >= tell_at_ && std::exchange(consumed_, false);
  if (now >= tell_at_) tell_at_ = kNever;
  bool has_backlog = behind_since_ != kNever;
  for (Connection& connection : brokers_.connections()) {
    if (!connection.live() || !connection.offers_flow_control()) continue;
    has_backlog = has_backlog || connection.readable();
    const bool pause = behind_since_ != kNever && !drains(connection) && (connection.asked_to_pause || now >= pause_at);
    if (tells || pause != connection.asked_to_pause) tell(connection, pause);
  }
  if (has_backlog && tell_at_ == kNever) tell_at_ = now + kConsumingPeriod;
  context_.due_by(tell_at_);
}

void Flow::tell(Connection& connection, bool paused) {
  connection.asked_to_pause = paused;
  FlowControl control;
  control.set_paused(paused);
  connection.push_control(mx::proto::message_type::kFlowControl, control.SerializeAsString());
}

bool Flow::may_read(const Connection& connection) const {
  // What lies before the end of a stream is bounded, and a write must not go to a broker that has gone.
  if (behind_since_ == kNever || !connection.live() || connection.hung_up() || awaits_answers_) return true;
  return (connection.asked_to_pause && !full()) || drains(connection);
}

}  // namespace multiplexer::core
