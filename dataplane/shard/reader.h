// A connection's input as a stream: routes it, keeps what a hold leaves for later, and sees its end. Shard thread.
#pragma once

#include "dataplane/shard/frame_splitter.h"
#include "dataplane/shard/read_buffer.h"

namespace mx::dataplane {

class Reader {
 public:
  Reader(ShardContext& context, Connections& connections, Writer& writer, Forwarder& forwarder, RecordBuffer& recording,
         ReturnBuffer& returns, Throttle& throttle)
      : context_(context),
        connections_(connections),
        recording_(recording),
        splitter_(context, connections, writer, forwarder, assembler_, recording, returns, throttle) {}

  std::span<char> input_space(const Connection& connection);
  void on_data(Connection& connection, std::string_view bytes);
  void on_end(Connection& connection, bool failed);
  void close(Connection& connection, CloseReason reason);

  // Goes on with the connections whose holds have ended, or end now. Returns whether it had work.
  bool resume_released();
  // The longest that the shard may sleep.
  Duration patience() const { return assembler_.has_waiters() ? FrameAssembler::kPermitPatience : Duration::max(); }

  // Reads all that the connection has in hand, held or not: for the end of a stop.
  void drain(Connection& connection);

  // Returns whether --max-memory is passed, and tells the control thread if so.
  bool check_memory_limit();
  // Has the control thread look for connections to shed, unless it is doing so.
  void ask_for_relief();
  // The control thread has shed connections, so those held for memory go on.
  void on_memory_relieved();
  // Larger reads are allowed again only here, so that the limit does not flap.
  void on_tick();

 private:
  // A held connection's socket is no longer read from here on only, since most holds end before more input comes.
  static constexpr std::size_t kStopReadingFromBytes = 32 * 1024;

  void read_backlog(Connection& connection, std::size_t budget_bytes);
  void keep_for_later(Connection& connection, std::string_view bytes);
  void check_memory(Connection& connection);
  void limit_reads(std::size_t bytes);

  ShardContext& context_;
  Connections& connections_;
  RecordBuffer& recording_;
  ReadBuffer buffer_{context_.pool};
  FrameAssembler assembler_{context_, connections_};
  FrameSplitter splitter_;

  std::vector<ConnectionHandle> resuming_;
  std::size_t read_limit_bytes_ = SIZE_MAX;
  bool awaits_relief_ = false;
  std::vector<ConnectionHandle> held_for_memory_;
};

}  // namespace mx::dataplane
