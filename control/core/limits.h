// Holds the broker to its limits on memory, connections and matching time, by closing whoever must make way.
// Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

class Limits {
 public:
  explicit Limits(Context& context);

  // After a connection has opened.
  void check_connections();
  // The shards read nothing more until this has made room and said so.
  void relieve_memory();
  void close_slow_filter(ConnectionHandle connection);

 private:
  void make_room_for_descriptors();
  void shed(Dispatcher::Reports reports);

  Context& context_;
  bool relieving_ = false;
  std::uint64_t closed_for_room_ = 0;  // since it was last logged
};

}  // namespace mx::control
