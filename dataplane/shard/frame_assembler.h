// Gathers the frames that span reads. Shard thread.
#pragma once

#include <deque>
#include <optional>

#include "dataplane/shard/connections.h"
#include "dataplane/shard/running_checksums.h"

namespace mx::dataplane {

// A partial frame grows with the bytes that came, never with a length that it merely declares. While input takes more
// than its part of the memory, only the large frame that has the *permit* may grow: many halves would fill the memory,
// and none could be finished. While memory is tight, nobody has it.
class FrameAssembler {
 public:
  // Whoever has the permit loses it by sending nothing for this long.
  static constexpr Duration kPermitPatience = std::chrono::microseconds(500);

  FrameAssembler(ShardContext& context, Connections& connections) : context_(context), connections_(connections) {}

  // The length in the header of the frame that `bytes` begins or continues, once it is all there.
  static std::optional<std::size_t> declared_body_bytes(const Connection& connection, std::string_view bytes);

  // The rest of a large frame, when it is worth a read of its own; or else nothing.
  static std::span<char> space(const Connection& connection);

  // Takes what belongs to the frame off `bytes`, unless it holds the connection until it has the permit. Returns the
  // frame's block, with a reference, once it is whole.
  Block* add(Connection& connection, std::string_view& bytes, std::optional<std::size_t> body_bytes);

  // Of the body of the frame that add() has just returned.
  std::uint32_t finish_checksum(const Connection& connection, std::string_view body);

  // Once a turn of the shard.
  void pass_the_permit();
  bool has_waiters() const { return !proven_.empty() || !unproven_.empty(); }
  // Large frames wait for queues to drain.
  bool is_starved() const { return has_waiters() && context_.memory.is_tight(); }

 private:
  static constexpr std::size_t kLargeFrameBytes = 16 * 1024;

  bool take_permit(Connection& connection);
  bool permit_is_in_use();
  void grow(Connection& connection, std::size_t arrived_bytes, std::size_t frame_bytes);

  ShardContext& context_;
  Connections& connections_;
  RunningChecksums checksums_;
  std::optional<ConnectionHandle> permit_;
  unsigned permits_passed_ = 0;
  // Those that have finished a large frame before get three permits in four, so that a crowd that finishes none delays
  // them little.
  std::deque<ConnectionHandle> proven_;
  std::deque<ConnectionHandle> unproven_;
};

}  // namespace mx::dataplane
