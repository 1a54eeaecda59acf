// Sends commands as keyed events and awaits their receipts. Any thread sends; receipts come on the client's io thread,
// and a thread of its own ends the waits that reach their deadline.
#include "multiplexer/cluster/topic_router.h"

#include <set>
#include <unordered_map>

#include "client/libraries/cluster/checks.h"
#include "client/libraries/cluster/ticker.h"
#include "client/libraries/cluster/wire.h"
#include "multiplexer/cluster/route_table.h"
#include "multiplexer/threaded_client.h"
#include "proto/reserved.h"

namespace multiplexer::cluster {
namespace {
constexpr std::uint32_t kTopicLanes = 16;  // enough to spread a topic over any usual number of brokers
constexpr Duration kReceiptPoll = std::chrono::milliseconds(50);
}  // namespace

class TopicRouter::Receipts {
 public:
  bool await(std::uint64_t id, Deadline deadline, const ResultCallback& done, std::size_t limit) {
    const std::lock_guard lock(mutex_);
    if (awaited_.size() >= limit) return false;
    awaited_[id] = {deadline, done};
    deadlines_.emplace(deadline, id);
    return true;
  }

  // Null when the receipt is not awaited.
  ResultCallback take(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    auto entry = awaited_.extract(id);
    if (entry.empty()) return nullptr;
    deadlines_.erase({entry.mapped().first, id});
    return std::move(entry.mapped().second);
  }

  bool finish(std::uint64_t id, CommandResult result) {
    const ResultCallback done = take(id);
    deliver(done, std::move(result));
    return done != nullptr;
  }

  void give_up(Deadline up_to) {
    for (;;) {
      std::unique_lock lock(mutex_);
      if (deadlines_.empty() || deadlines_.begin()->first > up_to) return;
      const std::uint64_t id = deadlines_.begin()->second;
      lock.unlock();
      finish(id, CommandResult::unknown(Reason::kNoReply));
    }
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::pair<Deadline, ResultCallback>> awaited_;
  std::set<std::pair<Deadline, std::uint64_t>> deadlines_;
};

TopicRouter::TopicRouter(ThreadedClient& client, Topic topic, ClusterOptions options)
    : client_(client),
      topic_(topic),
      options_(options),
      receipts_(std::make_shared<Receipts>()),
      deadlines_(std::make_unique<Ticker>([this] {
        // A poll late, so that an owner's "deadline passed", which says more, can come first.
        receipts_->give_up(std::chrono::floor<Deadline::duration>(std::chrono::system_clock::now() - kReceiptPoll));
        return kReceiptPoll;
      })) {
  options_.validate();
  if (topic.command_type == 0 || topic.reply_type == 0 || topic.command_type == topic.reply_type) {
    throw std::invalid_argument("a topic needs a command_type and a different reply_type");
  }
  LeaseGroup{"topic", "topic", topic.partitions}.validate();
  for (std::uint32_t lane = 0; lane < kTopicLanes; ++lane) lanes_.push_back(std::make_shared<Lane>());
  deadlines_->start();
}

TopicRouter::~TopicRouter() {
  deadlines_->stop();
  receipts_->give_up(Deadline::max());
}

void TopicRouter::send(Command command, ResultCallback done) {
  default_deadline(command, options_.forward_timeout);
  MultiplexerMessage message = client_.new_message(topic_.command_type);
  const std::uint64_t id = message.id();
  std::optional<std::string> event = encode_command({id, "", done == nullptr}, command);
  if (!event) throw std::length_error("a command is at most 64 MiB");
  message.set_message(std::move(*event));
  message.set_key(command.key);
  if (!command.trace.empty()) message.set_workflow(command.trace);
  const LanePtr& lane = lanes_[partition_of(command.key, topic_.partitions) % kTopicLanes];
  if (!done) return client_.send(message, lane);

  if (!receipts_->await(id, command.deadline, done, options_.max_queued_commands)) {
    return deliver(done, CommandResult::not_run(Reason::kOverloaded));
  }
  try {
    client_.send(message, lane, [receipts = receipts_, id](unsigned int written) {
      if (written == 0) receipts->finish(id, CommandResult::not_run(Reason::kUnreachable));
    });
  } catch (...) {
    receipts_->take(id);
    throw;
  }
}

bool TopicRouter::on_message(const MultiplexerMessage& message) {
  if (message.type() == mx::proto::message_type::kDeliveryError) {
    return receipts_->finish(message.references(), CommandResult::not_run(Reason::kUnreachable));
  }
  if (message.type() != topic_.reply_type) return false;
  std::optional<WireReply> receipt = decode_reply(message.message());
  return receipt && receipts_->finish(receipt->forward_id, std::move(receipt->result));
}

}  // namespace multiplexer::cluster
