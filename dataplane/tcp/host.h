// What the connections of one stack share. The stack's thread.
#pragma once

#include <vector>

#include "dataplane/tcp/application.h"
#include "dataplane/tcp/counters.h"
#include "dataplane/tcp/neighbors.h"
#include "dataplane/tcp/packet_writer.h"
#include "dataplane/tcp/send_buffer.h"

namespace mx::tcp {

struct Host {
  Host(const Config& settings, Link& link, Application& user, Counters& tallies);

  // Answers a segment that belongs to no connection, or to none that it fits (RFC 9293 3.10.7.1).
  void send_reset_for(const Segment& segment);
  // Sends a segment that nobody will send again if the link is full.
  void send_reply(const Segment& segment);

  // Our answer to a SYN's offer: an option is in it only if the SYN had it too.
  SynOptions answer_to(const SynOptions& offer) const;
  // The clock of the timestamps option (RFC 7323 5.4).
  std::uint32_t milliseconds() const { return static_cast<std::uint32_t>(now / std::chrono::milliseconds(1)); }
  // What buffers may grow to now. They return to their first size when the pool runs short.
  std::int64_t buffer_bound() const { return pool.half_exhausted() ? 0 : largest_buffer_bytes; }

  const Config config;
  const std::int64_t largest_buffer_bytes;
  // The least shift that lets the window field express the largest receive buffer (RFC 7323 2.2).
  const std::uint8_t window_shift;
  Application& application;
  Counters& counters;
  PacketWriter writer;
  Neighbors neighbors;
  PagePool pool;
  // Of the segment that is being sent.
  SendBuffer::Pieces pieces;
  Time now{};
  // Connections that the next flush must look at, each at most once.
  std::vector<Connection*> touched;
  std::size_t half_open = 0;
  std::size_t in_time_wait = 0;
};

}  // namespace mx::tcp
