// Holds the broker to --max-memory when slowing senders was not enough, by closing connections. Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

class MemoryLimit {
 public:
  explicit MemoryLimit(Context& context) : context_(context) {}

  // As many as a quarter of the memory holds.
  static std::size_t most_connections(const dataplane::Settings& settings);
  // After a connection has opened or closed.
  void charge_connections();

  // The shards route nothing more until this has made room and said so.
  void relieve();

 private:
  struct Holder {
    Member* member;
    std::int64_t bytes;
    Duration idle;
  };

  // In the order in which they are closed.
  struct Holders {
    std::vector<Holder> stalled;
    std::vector<Holder> in_first_frame;
    std::vector<Holder> active;
    std::vector<Holder> not_reading;  // for the default wait, whatever its rules grant it
    std::int64_t other_bytes = 0;     // all but queues
    std::int64_t draining_bytes = 0;  // the queues of the others
  };

  void shed(const Dispatcher::Reports& reports);
  Holders sort_holders(const Dispatcher::Reports& reports);
  // Closes the longest idle first, and of those the largest. Returns how many bytes that frees.
  std::int64_t close(std::vector<Holder>& holders, std::int64_t wanted_bytes, const char* why);

  Context& context_;
  std::int64_t connection_bytes_ = 0;
  bool is_relieving_ = false;
};

}  // namespace mx::control
