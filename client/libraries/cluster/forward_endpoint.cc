// Answers the commands that other nodes forward. Any thread; replies to admitted commands leave from the workers.
#include "multiplexer/cluster/forward_endpoint.h"

#include <deque>
#include <unordered_map>

#include "client/libraries/cluster/wire.h"

namespace multiplexer::cluster {

// Refusals are remembered too: a router acts on one by trying elsewhere, so a late twin must not run after all.
class ForwardEndpoint::Replies {
 public:
  // True for the first request with this id, which must then be answered through finish().
  bool begin(std::uint64_t forward_id, ReplySink reply) {
    std::unique_lock lock(mutex_);
    const auto [entry, is_first] = entries_.try_emplace(forward_id);
    if (!entry->second.answer) {
      entry->second.waiting.push_back(std::move(reply));
      return is_first;
    }
    const auto answer = entry->second.answer;
    lock.unlock();
    reply(*answer);
    return false;
  }

  void finish(std::uint64_t forward_id, const CommandResult& result) {
    const auto answer = std::make_shared<const std::string>(encode_reply(forward_id, result));
    std::vector<ReplySink> waiting;
    {
      const std::lock_guard lock(mutex_);
      Entry& entry = entries_.at(forward_id);
      entry.answer = answer;
      waiting.swap(entry.waiting);
      answered_.push_back(forward_id);
      answered_bytes_ += answer->size();
      forget_the_oldest();
    }
    for (const ReplySink& reply : waiting) reply(*answer);
  }

 private:
  struct Entry {
    std::shared_ptr<const std::string> answer;  // null while the command runs
    std::vector<ReplySink> waiting;
  };

  // An id outlives its answer, so that a few large answers do not let a copy run.
  void forget_the_oldest() {
    while (!answered_.empty() && (answered_bytes_ > kRememberedReplyBytes || answered_.size() > kRememberedReplies)) {
      const std::uint64_t id = answered_.front();
      auto& answer = entries_.at(id).answer;
      answered_bytes_ -= answer->size();
      answer = std::make_shared<const std::string>(encode_reply(id, CommandResult::unknown(Reason::kNoReply)));
      answered_.pop_front();
      answer_forgotten_.push_back(id);
    }
    while (answered_.size() + answer_forgotten_.size() > kRememberedReplies) {
      entries_.erase(answer_forgotten_.front());
      answer_forgotten_.pop_front();
    }
  }

  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::deque<std::uint64_t> answered_;  // oldest first
  std::deque<std::uint64_t> answer_forgotten_;
  std::size_t answered_bytes_ = 0;
};

ForwardEndpoint::ForwardEndpoint(std::vector<CommandRunner*> runners)
    : runners_(std::move(runners)), replies_(std::make_shared<Replies>()) {}

void ForwardEndpoint::handle(const std::string& request, ReplySink reply) {
  const NodeId self = runners_.empty() ? 0 : runners_.front()->ownership().membership().node();
  std::optional<WireCommand> decoded = decode_command(request);
  if (!decoded) return reply(encode_reply(0, CommandResult::not_run(Reason::kMalformed, self)));
  const std::uint64_t id = decoded->header.forward_id;
  if (!replies_->begin(id, std::move(reply))) return;

  Reason refusal = Reason::kUnknownGroup;
  for (CommandRunner* runner : runners_) {
    if (runner->ownership().group().context != decoded->header.context) continue;
    refusal = runner->admit(std::make_shared<const Command>(std::move(decoded->command)),
                            [replies = replies_, id](const CommandResult& result) { replies->finish(id, result); });
    break;
  }
  if (refusal != Reason::kNone) replies_->finish(id, CommandResult::not_run(refusal, self));
}

}  // namespace multiplexer::cluster
