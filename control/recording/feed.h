// Has the shards record while any sink wants it, and deals their records to the sinks. Control thread.
#pragma once

#include "control/recording/sink.h"
#include "multiplexer/Recording.pb.h"

namespace mx::control {

class Feed {
 public:
  explicit Feed(Context& context) : context_(context) {}

  // Gives it the header and the connected peers, then everything that follows. It must live until remove().
  void begin(Sink& sink, const std::string& label);
  // `then` runs when the sink has had the last of its records.
  void end(Sink& sink, const Task& then);
  void remove(Sink& sink) { std::erase(sinks_, &sink); }

  // For when a sink has got on, or has changed its mind about holding senders.
  void review_senders();

  void add(dataplane::Recorded& notice);
  void add_peer_event(multiplexer::PeerEvent::Kind kind, const Member& member);
  void add_rules_event();

 private:
  dataplane::ChangeNumber configure_shards();
  bool holds_senders() const;
  void add_to_all(multiplexer::Record record);
  std::string stamp(multiplexer::Record record) const;

  Context& context_;
  std::vector<Sink*> sinks_;
  bool shards_hold_ = false;   // what they were last told
  bool senders_wait_ = false;  // until the shards are next told anything
  Instant next_warning_;
};

}  // namespace mx::control
