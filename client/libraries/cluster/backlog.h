// The commands of a router that wait, and when each may be tried again. Under the router's lock.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "multiplexer/cluster/channel.h"

namespace multiplexer::cluster {

// A try with no time left for its reply would turn "surely not run" into "may have run".
inline constexpr Duration kReplyMargin = std::chrono::milliseconds(50);
inline constexpr Duration kFirstRetryPause = std::chrono::milliseconds(5);

struct Routed {
  std::shared_ptr<const Command> command;
  ResultCallback done;
  std::uint32_t partition = 0;
  CommandResult refusal;  // the latest, which stands if the deadline comes first

  bool has_waited() const { return refusal.status == Status::kNotRun; }
};
using RoutedPtr = std::shared_ptr<Routed>;

// A partition that is changing hands is probed with one command at a time, so the traffic that a crash causes does not
// grow with the number that wait. Commands for a busy peer go in their order of arrival.
class Backlog {
 public:
  // Into its peer's line after kPeerBusy, else into its partition's.
  void add(RoutedPtr routed);
  // A probe got through: all that wait for the partition are due.
  void open(std::uint32_t partition);

  bool empty() const { return partitions_.empty() && peers_.empty(); }
  bool waits_for(NodeId peer) const { return peers_.contains(peer); }

  std::vector<RoutedPtr> take_due(const ClusterChannel& channel);
  // Those that are within kReplyMargin of their deadline.
  std::vector<RoutedPtr> take_expired();
  std::vector<RoutedPtr> take_all();

 private:
  struct Line {
    std::deque<RoutedPtr> commands;
    Duration pause = kFirstRetryPause;
    Duration probe_at = monotonic_now() + kFirstRetryPause;
    bool open = false;
  };

  std::vector<RoutedPtr> take_until(Deadline deadline);

  std::map<std::uint32_t, Line> partitions_;  // an empty one stays for one pause, so that a lone command backs off too
  std::map<NodeId, std::deque<RoutedPtr>> peers_;
  Duration sweep_at_{};
};

}  // namespace multiplexer::cluster
