// Moves keys from one broker to another without breaking their order.
//
// A planned move sends a marker behind the keys' last events, and holds their new ones until every consumer that the
// broker passed it to has read it. A broker that leaves is waited for as long as its consumers consume. A move that
// only spreads the load first sends a marker with nothing held, and is put off if that takes long.
//
// When a connection ends or goes silent there is nobody to ask. Its keys move at once, under a new epoch, by which
// consumers know an event that comes late by the old way.
#pragma once

#include "client/core/backlog.h"
#include "client/core/outbox.h"

namespace multiplexer::core {

class Mover {
 public:
  Mover(Context& context, Brokers& brokers, KeySlots& slots, Outbox& outbox, const Backlog& backlog)
      : context_(context), brokers_(brokers), slots_(slots), outbox_(outbox), backlog_(backlog) {}

  // After any change of a connection, and when it is due.
  void update();
  // For a shutdown. Keys still wait to leave a broker.
  void stop_spreading();
  // Where all keys are as one: why they once left a broker with no proof that their events had passed it; else empty.
  const std::string& doubt() const { return doubt_; }

  void take_status(const Connection& connection, const mx::proto::Envelope& message);
  // False when the DELIVERY_ERROR is not about a question of the mover's.
  bool take_report(const MessageView& report);
  // The consumer's half: answers a producer's marker, or its question after one.
  void take_marker(Connection& connection, const mx::proto::Envelope& message);

 private:
  void follow_connection(Path& path);
  void follow_marker(Path& path);
  void spread(Path& path);
  void send_marker(Path& path, Path::Wait wait, Duration patience);
  void ask_consumers(Path& path);
  void finish_marker(Path& path, bool passed);
  void leave(Path& path);
  void note_doubt(const Path& path, const char* what);
  void stop_awaiting(std::uint64_t consumer, Path& path);
  Connection* home_of(unsigned slot) const;
  // Those of `slots` that have the same home as the first of them.
  SlotSet with_one_home(SlotSet slots) const;
  SlotSet away_from_home(const Path& path) const;

  Context& context_;
  Brokers& brokers_;
  KeySlots& slots_;
  Outbox& outbox_;
  const Backlog& backlog_;
  std::uint64_t last_marker_ = 0;
  const std::uint64_t first_question_ = context_.random();
  std::uint64_t next_question_ = first_question_;
  bool spreads_ = true;
  std::string doubt_;
};

}  // namespace multiplexer::core
