// Splits a connection's bytes into frames, checks each, and takes it through screening, the router and the forwarder.
// This is the path of every message. Shard thread.
#pragma once

#include <optional>

#include "dataplane/shard/frame_assembler.h"
#include "dataplane/shard/message_gate.h"
#include "dataplane/shard/return_buffer.h"
#include "dataplane/shard/screening.h"

namespace mx::dataplane {

class FrameSplitter {
 public:
  FrameSplitter(ShardContext& context, Connections& connections, Writer& writer, Forwarder& forwarder,
                FrameAssembler& assembler, RecordBuffer& recording, ReturnBuffer& returns, Throttle& throttle)
      : context_(context),
        forwarder_(forwarder),
        assembler_(assembler),
        returns_(returns),
        throttle_(throttle),
        gate_(context, connections, recording, router_, keys_),
        screening_(context, connections, writer, router_, forwarder, throttle) {}

  bool may_read(const Connection& connection) const {
    return connection.holds == 0 || context_.phase >= Phase::kUnrouted;
  }

  // Takes frames off `bytes` until a hold or a bad one stops it, and returns what was wrong with that. The frames
  // before it are on their way. `block` contains the bytes, or is null.
  std::optional<CloseReason> read(Connection& connection, std::string_view& bytes, Block* block);

  // Once a turn. Returns whether it had work.
  bool advance_searches() { return gate_.advance_searches(); }

 private:
  struct Followers;

  void read_at_its_rate(Connection& connection, std::string_view& bytes, Block* block);
  void read_whole_frames(Connection& connection, std::string_view& bytes, Block* block);
  void assemble(Connection& connection, std::string_view& bytes);
  bool check_length(const Connection& connection, std::size_t body_bytes);

  // Each may go on with the frames between that one and `end`, and returns where it stopped: at the frame's
  // start when the gate holds it.
  const char* take_frame(Connection& connection, Run& frame, std::uint32_t checksum, const char* end);
  const char* take_followers(Connection& connection, const Incoming& leader, bool repeatable, const char* end);
  std::uint32_t skip_routed_alike(const Followers& followers, const proto::Envelope& routed, const char*& at);
  void take_first_frame(Connection& connection, const Run& frame);

  ShardContext& context_;
  Forwarder& forwarder_;
  FrameAssembler& assembler_;
  ReturnBuffer& returns_;
  Throttle& throttle_;
  proto::EnvelopeParser parser_;
  KeyLookup keys_{context_.peers, context_.shared.clock};
  Router router_{context_.rules, context_.peers, parser_, keys_};
  MessageGate gate_;
  Screening screening_;
  std::optional<CloseReason> fault_;
  std::uint32_t last_routed_type_ = 0;
};

}  // namespace mx::dataplane
