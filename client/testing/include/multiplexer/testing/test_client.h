// Asks the service under test. Each call waits for its result, and throws what SyncClient would. Any thread.
#pragma once

#include <cstdint>
#include <string>

#include "multiplexer/testing/fake_peer.h"

namespace multiplexer::testing {

// What is not a reply, such as a DELIVERY_ERROR for an event, is kept: see FakePeer::received().
class TestClient : public FakePeer {
 public:
  using FakePeer::FakePeer;

  MultiplexerMessage query(const std::string& payload, std::uint32_t type, float timeout = kPatience);
  MultiplexerMessage query(const MultiplexerMessage& request, float timeout = kPatience);

  // These return the event's id once it is written.
  std::uint64_t send(const std::string& payload, std::uint32_t type);
  std::uint64_t send(MultiplexerMessage event);
};

}  // namespace multiplexer::testing
