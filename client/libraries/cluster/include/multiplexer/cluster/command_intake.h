// The owner's end of a topic: runs the commands that the brokers route here, in order for each key. Any thread; a
// thread of its own looks after the held ones.
#pragma once

#include <deque>

#include "multiplexer/cluster/command_runner.h"

namespace multiplexer::cluster {

// The brokers turn to a new owner at once, and its lease follows later. Commands that come in between are held, until
// their deadline at most.
class CommandIntake {
 public:
  // The runner must outlive the intake.
  explicit CommandIntake(CommandRunner& runner);
  ~CommandIntake();

  // Never blocks. `reply` gets the receipt if the sender asked for one; if not, a failure goes to the observer.
  void handle(const std::string& event, ReplySink reply);

  std::size_t held() const;
  // Held commands whose partition is meant for another node end as not run, kNotOwner.
  void refuse_strays();
  // Held and later commands end as not run, kDraining.
  void stop();

 private:
  struct Held {
    std::shared_ptr<const Command> command;
    ResultCallback done;
    std::uint64_t predecessor = 0;  // the token of the first other owner seen while it waited
  };
  using Refusals = std::vector<std::pair<ResultCallback, Reason>>;

  void advance(std::uint32_t partition, std::deque<Held>& queue, Refusals& refusals);
  Duration advance_all();
  void refuse(const Refusals& refusals) const;

  CommandRunner& runner_;
  mutable std::mutex mutex_;
  std::map<std::uint32_t, std::deque<Held>> queues_;  // by partition; none is empty
  std::size_t held_ = 0;                              // max_queued_commands at most
  bool stopped_ = false;
  const std::unique_ptr<Ticker> ticker_;
};

}  // namespace multiplexer::cluster
