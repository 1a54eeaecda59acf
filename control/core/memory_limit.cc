#include "control/core/memory_limit.h"

#include "control/log/log.h"

namespace mx::control {
namespace {

// These are part of the broker's fixed cost.
constexpr std::size_t kUnchargedConnections = 1024;

// With its entry in every shard's table of peers.
std::size_t bytes_of_a_connection(const dataplane::Settings& settings) { return 1024 + 256 * settings.shards; }

}  // namespace

std::size_t MemoryLimit::most_connections(const dataplane::Settings& settings) {
  return kUnchargedConnections + settings.max_memory_bytes / 4 / bytes_of_a_connection(settings);
}

void MemoryLimit::charge_connections() {
  const std::size_t charged = std::max(context_.registry.connections(), kUnchargedConnections) - kUnchargedConnections;
  const auto bytes = static_cast<std::int64_t>(charged * bytes_of_a_connection(context_.shared.settings));
  context_.shared.memory.add(bytes - std::exchange(connection_bytes_, bytes));
}

void MemoryLimit::relieve() {
  if (!std::exchange(is_relieving_, true)) context_.shards.survey_all(std::bind_front(&MemoryLimit::shed, this));
}

// The queue of a peer that reads is no reason to close it: queues are full before they take half of the memory.
void MemoryLimit::shed(const Dispatcher::Reports& reports) {
  is_relieving_ = false;
  const std::int64_t limit_bytes = context_.shared.memory.limit_bytes();
  const auto dead_bytes = static_cast<std::int64_t>(reports.dead_queue_bytes);
  const std::int64_t excess_bytes = context_.shared.memory.used_bytes() - dead_bytes - limit_bytes;
  const std::int64_t queue_bytes = context_.shared.queue_budget.used_bytes() - dead_bytes;
  const std::int64_t queue_excess_bytes = queue_bytes - context_.shared.queue_budget.limit_bytes();
  if (dead_bytes == 0 && !dataplane::is_memory_tight(-excess_bytes, -queue_excess_bytes, limit_bytes))
    return context_.shards.tell_all(dataplane::MemoryRelieved{});

  Holders holders = sort_holders(reports);
  std::int64_t freed_bytes = 0;
  if (excess_bytes > 0) {
    // Readers are about to make room, so a sender that is still sending can wait for that.
    constexpr std::int64_t kMostAwaitedBytes = 4 << 20;
    const bool drains = excess_bytes <= std::min({holders.draining_bytes, queue_bytes, kMostAwaitedBytes});
    if (!drains) std::ranges::copy(holders.in_first_frame, std::back_inserter(holders.stalled));
    // Somewhat more than is needed, so that a crowd does not bring everybody to a halt for each of its members.
    freed_bytes = close(holders.stalled, excess_bytes + limit_bytes / 16, "makes no progress");
    if (freed_bytes == 0 && !drains)
      freed_bytes =
          close(holders.active, std::min(excess_bytes, holders.other_bytes - limit_bytes / 2), "is the largest");
  }
  if (freed_bytes == 0)
    freed_bytes =
        close(holders.not_reading, std::min(excess_bytes + limit_bytes / 8, queue_excess_bytes), "does not read");
  if (freed_bytes > 0) return relieve();  // a block that several share is freed only with the last
  // The excess is on its way between threads or to a reader. The senders go on after a moment, in small steps.
  context_.scheduler.after(std::chrono::milliseconds(1),
                           [this] { context_.shards.tell_all(dataplane::MemoryRelieved{}); });
}

MemoryLimit::Holders MemoryLimit::sort_holders(const Dispatcher::Reports& reports) {
  constexpr std::int64_t kWorthClosingBytes = 4096;
  constexpr Duration kInputStalled = std::chrono::milliseconds(50);
  constexpr Duration kOutputStalled = std::chrono::seconds(1);
  Holders holders{.other_bytes = connection_bytes_};
  for (const dataplane::ConnectionReport& report : reports.connections) {
    Member* const member = context_.registry.find(report.connection);
    if (member == nullptr) continue;
    const auto input = static_cast<std::int64_t>(report.input_memory_bytes);
    const auto queue = static_cast<std::int64_t>(report.queue_memory_bytes);
    const auto other = input + static_cast<std::int64_t>(member->memory_bytes() + report.other_memory_bytes);
    holders.other_bytes += other;
    const Duration output_idle = report.output_idle.value_or(Duration());
    if (output_idle < dataplane::QueueLimits().max_wait) {
      holders.draining_bytes += queue;
    } else if (queue > 0) {
      holders.not_reading.push_back({member, queue, output_idle});
    }
    if (input >= kWorthClosingBytes && !member->registered) {
      holders.stalled.push_back({member, other, Duration::max()});
    } else if (input >= kWorthClosingBytes && report.input_idle >= kInputStalled) {
      holders.stalled.push_back({member, other + queue, report.input_idle});
    } else if (queue >= kWorthClosingBytes &&
               output_idle >= std::max(kOutputStalled, context_.type_of(*member).queue.max_wait)) {
      holders.stalled.push_back({member, other + queue, output_idle});
    } else if (input >= kWorthClosingBytes && report.received_messages == 0) {
      holders.in_first_frame.push_back({member, other + queue, report.input_idle});
    } else if (other > 0) {
      holders.active.push_back({member, other, {}});
    }
  }
  return holders;
}

std::int64_t MemoryLimit::close(std::vector<Holder>& holders, std::int64_t wanted_bytes, const char* why) {
  std::ranges::stable_sort(holders, std::greater(),
                           [](const Holder& holder) { return std::pair(holder.idle, holder.bytes); });
  std::int64_t freed_bytes = 0;
  for (const Holder& holder : holders) {
    if (freed_bytes >= wanted_bytes) break;
    log::error("--max-memory of {} bytes is reached: closing connection id={} from {}, which holds {} bytes and {}",
               context_.shared.memory.limit_bytes(), holder.member->peer.id, holder.member->address(), holder.bytes,
               why);
    context_.close(*holder.member, dataplane::CloseReason::kMemoryLimit);
    freed_bytes += holder.bytes;
  }
  return freed_bytes;
}

}  // namespace mx::control
