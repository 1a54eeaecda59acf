// Puts each message on a connection, or keeps it until one comes up or has room. Under the engine's lock.
//
// A message waits only while its connection's queue is full, or all the chosen ones' are: room is refilled as soon as
// it appears. So a message that finds room overtakes nothing.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "client/src/engine/connection.h"
#include "client/src/engine/draft.h"

namespace multiplexer::detail {

// How one message is to be sent.
struct Sending {
  Duration timeout = duration_of(DEFAULT_TIMEOUT);
  LanePtr lane;
  const ConnectionWrapper* preferred = nullptr;
  TicketPtr ticket;
  Origin origin = Origin::kProgram;
  bool all = false;
  bool may_batch = false;
  std::vector<ConnectionWrapper>* used = nullptr;  // gets the connections of the copies, all of them live
};

class Outbox {
 public:
  explicit Outbox(Engine& engine);

  // Sends a draft that is complete.
  void send(const Draft& draft, const Sending& sending, Time deadline);
  // Sends a body that the caller writes: `write` gets where, and writes `bytes` of them.
  template <typename Write>
  void send_body(std::size_t bytes, Write write, std::uint32_t type, std::uint64_t id, const Sending& sending,
                 Time deadline) {
    Outgoing outgoing{.id = id, .deadline = deadline, .type = type};
    write(start_frame(bytes, outgoing.frame));
    route(std::move(outgoing), sending, false);
  }
  // A message for the broker itself, queued even when the queue is full. Returns its id.
  std::uint64_t send_control(Connection& connection, std::uint32_t type, std::string_view payload);
  // A message that means nothing on another connection.
  void send_only_on(Connection& connection, Draft draft, Time deadline);

  void written(const Outgoing& outgoing, const Connection& connection);
  void refill(Connection& connection);
  // Gives what was held for a connection to the first that came up.
  void release_held(Connection& connection);
  void hand_over(Connection& from);
  void drop_all();

  std::size_t held_for_a_connection() const;

 private:
  char* start_frame(std::size_t body_bytes, Frame& frame);
  void seal(const Frame& frame) const;
  Outgoing frame_of(const Draft& draft, Time deadline);
  void route(Outgoing&& outgoing, const Sending& sending, bool is_answer);
  void send_copies(Outgoing&& outgoing, const Sending& sending);
  void account(const Outgoing& outgoing);
  void place(Outgoing&& outgoing, Connection& connection);
  void wait(Outgoing&& outgoing, WaitingQueue& queue, DropReason otherwise);
  void hold(Outgoing&& outgoing);
  void give_up_holding(Outgoing&& outgoing);
  void expire();
  void drop(const Outgoing& outgoing, DropReason reason);
  void finish(const Outgoing& outgoing, bool succeeded);

  Engine& engine_;
  FrameArena arena_;
  WaitingQueue held_;  // for any connection: one to come up, or room on a chosen one
  Timer expiry_timer_;
};

}  // namespace multiplexer::detail
