// The names that were given as dns+NAME: each is looked up again and again, and every address of it is a broker.
#pragma once

#include <map>

#include "client/core/brokers.h"
#include "client/core/gaps.h"

namespace multiplexer::core {

class FollowedNames {
 public:
  FollowedNames(Context& context, Network& network, Brokers& brokers, Gaps& gaps)
      : context_(context), network_(network), brokers_(brokers), gaps_(gaps) {}

  static bool is_one(const HostAndPort& target) { return target.first.starts_with(FOLLOW_PREFIX); }

  // Returns a handle that is connected while any of the name's brokers is, once they have had a moment to answer.
  ConnectionWrapper follow(const HostAndPort& target);
  // Returns its brokers' addresses; nothing when it was not followed.
  std::optional<std::vector<HostAndPort>> forget(const HostAndPort& target);
  void forget_all();
  // In each turn, after the connections have had theirs.
  void update() {
    for (auto& [target, name] : names_) update(target, name);
  }

  bool empty() const { return names_.empty(); }
  std::string error(const HostAndPort& target) const;

 private:
  struct Name {
    std::map<HostAndPort, bool> addresses;  // and whether the last answer had it
    std::unique_ptr<Lookup> lookup;
    Time look_up_at;
    Time first_answer_at = kNever;
    std::string error = "it has not been looked up yet";
    std::shared_ptr<ConnectionState> handle;
  };

  void update(const HostAndPort& target, Name& name);
  void take_answer(const HostAndPort& target, Name& name, const Lookup::Result& answer);
  void update_handle(Name& name);

  Context& context_;
  Network& network_;
  Brokers& brokers_;
  Gaps& gaps_;
  std::map<HostAndPort, Name> names_;
};

}  // namespace multiplexer::core
