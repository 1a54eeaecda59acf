// The commands of a router that wait, and when each may be tried again. Under the router's lock.
#include "client/libraries/cluster/backlog.h"

#include <algorithm>

namespace multiplexer::cluster {
namespace {

constexpr Duration kLongestRetryPause = std::chrono::milliseconds(100);

void move_first(std::size_t count, std::deque<RoutedPtr>& line, std::vector<RoutedPtr>& taken) {
  for (; count > 0 && !line.empty(); --count, line.pop_front()) taken.push_back(std::move(line.front()));
}

}  // namespace

void Backlog::add(RoutedPtr routed) {
  auto& line = routed->refusal.reason == Reason::kPeerBusy ? peers_[routed->refusal.node]
                                                           : partitions_[routed->partition].commands;
  line.push_back(std::move(routed));
}

void Backlog::open(std::uint32_t partition) {
  if (const auto line = partitions_.find(partition); line != partitions_.end()) line->second.open = true;
}

std::vector<RoutedPtr> Backlog::take_due(const ClusterChannel& channel) {
  std::vector<RoutedPtr> due;
  for (auto& [peer, line] : peers_) move_first(channel.room(peer), line, due);
  std::erase_if(peers_, [](const auto& entry) { return entry.second.empty(); });

  const Duration now = monotonic_now();
  for (auto& [partition, line] : partitions_) {
    if (line.open) {
      move_first(line.commands.size(), line.commands, due);
    } else if (now >= line.probe_at && !line.commands.empty()) {
      move_first(1, line.commands, due);
      line.pause = std::min(line.pause * 2, kLongestRetryPause);
      line.probe_at = now + line.pause;
    }
  }
  std::erase_if(partitions_, [now](const auto& entry) { return entry.second.open || now >= entry.second.probe_at; });
  return due;
}

std::vector<RoutedPtr> Backlog::take_expired() {
  const Duration now = monotonic_now();
  if (now < sweep_at_) return {};
  sweep_at_ = now + kReplyMargin / 2;
  return take_until(std::chrono::floor<Deadline::duration>(std::chrono::system_clock::now() + kReplyMargin));
}

std::vector<RoutedPtr> Backlog::take_all() { return take_until(Deadline::max()); }

std::vector<RoutedPtr> Backlog::take_until(Deadline deadline) {
  std::vector<RoutedPtr> taken;
  const auto take = [&](const RoutedPtr& routed) {
    if (routed->command->deadline > deadline) return false;
    taken.push_back(routed);
    return true;
  };
  for (auto& [peer, line] : peers_) std::erase_if(line, take);
  for (auto& [partition, line] : partitions_) std::erase_if(line.commands, take);
  return taken;
}

}  // namespace multiplexer::cluster
