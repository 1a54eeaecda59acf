// Queues frames for this shard's connections, writes them once a turn, and says who is full. Shard thread.
#pragma once

#include <span>

#include "dataplane/shard/connections.h"
#include "dataplane/shard/mailboxes.h"

namespace mx::dataplane {

class Writer {
 public:
  // Linux calls a socket writable only when a third of its buffer has drained, which a slow reader takes seconds for.
  static constexpr Duration kRetryWhileBlocked = std::chrono::milliseconds(250);

  Writer(ShardContext& context, Connections& connections, Mailboxes& mail);

  // The frames must be in the connection's dialect. The router has seen that there is room, so this never refuses.
  void enqueue(Connection& connection, const Run& run) {
    if (run.latest_type != 0 || connection.is_backed_up()) [[unlikely]] {
      append_with_care(connection, run);
    } else {
      connection.output.append(run, context_.queue_memory);
    }
    mark_dirty(connection);
    if (run.sampled_at != Instant{} && connection.sampled_at == Instant{}) [[unlikely]] {
      connection.sampled_at = run.sampled_at;
      connection.sample_ends_at_byte = connection.sent_bytes + connection.output.bytes();
    }
    if (connection.is_backed_up()) [[unlikely]] {
      update_room(connection);
    }
  }

  // A frame of the broker's own, queued even when the peer is full. It passes a pause, unless it is kInOrder.
  static constexpr Handling kInOrder{};
  void enqueue_own(Connection& connection, const proto::Envelope& envelope, Handling handling = {.is_urgent = true});
  // The same for a block that holds one frame with its header unwritten. Takes the caller's reference.
  void enqueue_own(Connection& connection, Block* frame, Handling handling = {.is_urgent = true});
  // The same for a body that must keep its place behind all that was queued before, such as a STATUS.
  void enqueue_in_order(Connection& connection, std::string_view body);

  void mark_dirty(Connection& connection) {
    if (!std::exchange(connection.dirty, true)) dirty_.push_back(connection.handle);
  }

  // Tries a blocked connection again at the next flush.
  void retry(Connection& connection) {
    connection.retry_send = true;
    mark_dirty(connection);
  }

  // The peer's FLOW_CONTROL, which also says that it is consuming.
  void set_paused(Connection& connection, bool paused);

  // Works out whether the peer is full, and tells the other shards when that has changed.
  void update_room(Connection& connection);
  void note_drops(Connection& connection, std::uint32_t count, std::uint32_t type,
                  DropReason reason = DropReason::kQueueFull);

  // Sends to each connection that has output: once, or until it blocks if its queue has grown. Returns whether there
  // was any.
  bool flush();

 private:
  static constexpr std::size_t kSendsPerBatch = 256;
  static constexpr std::size_t kPartsPerSend = 128;
  static constexpr std::size_t kBytesPerSend = 1 << 20;

  QueuePolicy policy_of(const Connection& connection) const;
  void append_with_care(Connection& connection, Run run);
  // Brings the index of a queue that waits up to date, and adds `run` to it unless that is null.
  void index(Connection& connection, const Run* run = nullptr);
  // Returns how much may be sent.
  std::size_t expire(Connection& connection);
  void begin_to_wait(Connection& connection);
  void prepare(Connection& connection);
  void send_batch();
  void finish(Connection& connection, const Send& send);
  void note_written(Connection& connection, std::size_t bytes);
  void tell_losses(Connection& connection);
  void end_output(Connection& connection);

  ShardContext& context_;
  Connections& connections_;
  Mailboxes& mail_;
  std::vector<ConnectionHandle> dirty_;
  std::vector<ConnectionHandle> flushing_;
  std::vector<Send> sends_;
  std::vector<iovec> parts_;
  std::vector<Block*> blocks_;  // of the parts
  std::size_t parts_used_ = 0;
  bool must_send_again_ = false;
};

}  // namespace mx::dataplane
