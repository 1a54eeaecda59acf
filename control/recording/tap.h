// Sends records to a peer as RECORDING_RECORD messages. Control thread.
#pragma once

#include "control/recording/sink.h"

namespace mx::control {

class Tap final : public Sink {
 public:
  Tap(Context& context, const Member& member, std::uint32_t payload_limit)
      : Sink(context, payload_limit), connection(member.connection), peer_id_(member.peer.id) {}

  void add(std::string_view records, std::uint64_t count) override;

  const ConnectionHandle connection;

 private:
  const std::uint64_t peer_id_;
};

}  // namespace mx::control
