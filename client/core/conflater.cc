// Measures the program's pace, and thins its backlog.
#include "client/core/conflater.h"

#include <algorithm>

#include "client/core/key_slots.h"

namespace multiplexer::core {
namespace {

constexpr Duration kLongestBacklog = std::chrono::milliseconds(25);
constexpr Duration kSpell = std::chrono::milliseconds(5);  // also the work that the program is given at once
constexpr std::size_t kLentAtFirst = 16;

}  // namespace

void Conflater::set_on(bool is_on) {
  if (std::exchange(is_on_, is_on) == is_on) return;
  backlog_.lend_at_most(is_on ? kLentAtFirst : SIZE_MAX);
  flow_.read_ahead(0);
  busy_since_ = kNever;
  busy_for_ = {};
  handed_over_ = backlog_.handed_over();
}

void Conflater::measure_pace() {
  if (busy_since_ != kNever) busy_for_ += context_.now - busy_since_;
  busy_since_ = backlog_.empty() ? kNever : context_.now;
  const auto messages = static_cast<Duration::rep>(backlog_.handed_over() - handed_over_);
  if (messages == 0 || (busy_for_ < kSpell && messages < 1024)) return;
  paces_ = {paces_[1], std::exchange(busy_for_, {}) / messages};
  handed_over_ = backlog_.handed_over();
  backlog_.lend_at_most(std::max<Duration::rep>(1, kSpell / std::max({paces_[0], paces_[1], Duration(1)})));
}

void Conflater::update(bool has_read_all) {
  measure_pace();
  const Duration pace = std::min(paces_[0], paces_[1]);
  if (pace == Duration()) return;
  const auto most_unread = static_cast<std::uint64_t>(kLongestBacklog / pace);
  flow_.read_ahead(2 * most_unread);  // or a program that is only a little too slow would leave it all in the sockets
  if (context_.arrived - backlog_.consumed() <= most_unread) return;
  strike_out_superseded();
  if (has_read_all && backlog_.consumed() >= round_until_) round_until_ = context_.arrived;
}

bool Conflater::may_be_replaced(const MessageView& view) {
  if (!view.key || view.to != 0 || view.confirmation != 0) return false;
  // Its own broker's rules count, since another's may be older or newer.
  const Connection* const source = Access::live(*view.connection);
  if (source == nullptr || !source->freshness ||
      !std::ranges::binary_search(source->freshness->latest_type(), view.type)) {
    return false;
  }
  mx::proto::Envelope envelope;
  return context_.parser.read(view.serialized, envelope) && !envelope.has_override_rules;
}

void Conflater::strike_out_superseded() {
  if (newest_.size() > 2 * backlog_.size() + MAX_UNREAD_MESSAGES) {
    newest_.clear();
    seen_until_ = 0;
  }
  const std::uint64_t first_free = std::max(backlog_.lent_until(), round_until_);
  backlog_.for_each_from(seen_until_, [&](MessageView& view, std::uint64_t position) {
    if (!may_be_replaced(view)) return;
    const Unread older = std::exchange(newest_[subject_hash(view.type, 0, &*view.key)], {&view, position});
    const bool is_kept = older.position < first_free || (older.position < kept_until_ && position >= kept_until_);
    if (is_kept || older.view->type != view.type || older.view->key != view.key) return;
    backlog_.strike_out(*older.view);
    ++superseded_;
  });
  seen_until_ = context_.arrived;
}

}  // namespace multiplexer::core
