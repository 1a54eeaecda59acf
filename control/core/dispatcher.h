// Sends commands to the shards, numbers the changes, and gathers the answers to surveys. Control thread.
#pragma once

#include <functional>
#include <map>

#include "dataplane/shard/shared_state.h"
#include "proto/envelope.h"

namespace mx::control {

using dataplane::ConnectionHandle;

class Dispatcher {
 public:
  struct Holds {
    std::uint64_t senders = 0;   // that wait for the peer now
    dataplane::Duration time{};  // so far, summed over the senders
  };
  struct Reports {
    std::vector<dataplane::ConnectionReport> connections;
    std::map<std::uint64_t, Holds> holds;  // by the key of the reader's connection
    std::uint64_t dead_queue_bytes = 0;
  };

  explicit Dispatcher(dataplane::SharedState& shared);

  // To every shard, as a change. Returns its number.
  dataplane::ChangeNumber change(const dataplane::Order& order);
  void tell_all(const dataplane::Order& order);
  void tell(unsigned shard, dataplane::Order order);

  // Ends the connection's request with a STATUS message.
  void answer(const dataplane::Requested& request, std::uint64_t peer_id, std::uint32_t type,
              const google::protobuf::MessageLite& status);
  // A message from the broker, with a fresh id.
  proto::Envelope envelope(std::uint32_t type, std::uint64_t to);

  // `then` runs once the shards have carried out every earlier command, and their notices about those are taken.
  void survey_all(std::function<void(Reports)> then);
  void survey_holds(std::function<void(Reports)> then);
  void survey_one(ConnectionHandle connection, std::function<void(Reports)> then);
  void catch_up(const std::function<void()>& then);
  void on_surveyed(dataplane::Surveyed& notice);

  // The sum of one counter over the shards.
  std::uint64_t total(dataplane::Counter dataplane::ShardCounters::*counter) const;

 private:
  struct OpenSurvey {
    unsigned missing_shards;
    std::function<void(Reports)> then;
    Reports reports;
  };

  std::uint64_t open_survey(unsigned shards, std::function<void(Reports)> then);

  dataplane::SharedState& shared_;
  dataplane::ChangeNumber latest_change_ = 0;
  std::uint64_t last_message_id_;
  std::uint64_t last_ticket_ = 0;
  std::map<std::uint64_t, OpenSurvey> surveys_;
};

}  // namespace mx::control
