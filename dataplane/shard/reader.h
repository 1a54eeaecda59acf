// Turns a connection's bytes into checked frames, and hands each to the router or the control thread. Shard thread.
#pragma once

#include <optional>

#include "dataplane/routing/router.h"

namespace mx::dataplane {

class Reader {
 public:
  Reader(ShardContext& context, Connections& connections, Writer& writer, Forwarder& forwarder, RecordBuffer& records);

  void on_data(Connection& connection, std::string_view bytes);
  void on_end(Connection& connection, bool failed);

  // Goes on with the connections whose holds have ended. Returns whether there was any.
  bool resume_released();

  // Reads all that the connection has in hand, held or not: for the end of a stop.
  void drain(Connection& connection);

  // The control thread has shed connections, so those held for memory go on.
  void on_memory_relieved();

 private:
  // A held connection's transport is paused only from here on, since most holds end before more input comes.
  static constexpr std::size_t kPauseFromBytes = 32 * 1024;

  bool may_read(const Connection& connection) const {
    return connection.holds == 0 || context_.phase >= Phase::kUnrouted;
  }
  void read_backlog(Connection& connection, std::size_t budget_bytes);
  void keep_for_later(Connection& connection, std::string_view bytes);
  void close(Connection& connection, CloseReason reason);
  void check_memory(Connection& connection);

  // Returns what a hold left unread.
  std::string_view read(Connection& connection, std::string_view bytes);
  void read_whole_frames(Connection& connection, std::string_view& bytes);
  void assemble(Connection& connection, std::string_view& bytes);
  bool check_length(const Connection& connection, std::size_t body_bytes);

  // Each may go on with the frames between that one and `end`, and returns where it stopped.
  const char* take_frame(Connection& connection, Run& frame, const char* end);
  const char* take_followers(Connection& connection, const Incoming& leader, bool repeatable, const char* end);
  void take_first_frame(Connection& connection, const Run& frame);
  bool check_message(Connection& connection, const Incoming& incoming);
  bool take_protocol_message(Connection& connection, const Incoming& incoming);
  bool is_permitted(Connection& connection, const Incoming& incoming);
  bool batch_is_senders_own(const proto::Envelope& batch);
  void ask_control(Connection& connection, const proto::Envelope& request);
  void count_received(Connection& connection, TypeIndex type, std::uint64_t messages, std::uint64_t bytes);

  ShardContext& context_;
  Connections& connections_;
  Writer& writer_;
  Forwarder& forwarder_;
  RecordBuffer& records_;
  proto::EnvelopeParser parser_;
  Router router_;

  // Set by a bad frame. The connection is closed once the frames before it are on their way.
  std::optional<CloseReason> fault_;

  std::vector<ConnectionHandle> resuming_;
  bool awaits_relief_ = false;
  std::vector<ConnectionHandle> held_for_memory_;
  std::vector<std::string_view> batch_records_;
};

}  // namespace mx::dataplane
