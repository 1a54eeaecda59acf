// Holds the broker to its limits on connections, by closing whoever must make way. Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

class Limits {
 public:
  explicit Limits(Context& context);

  // After a connection has opened.
  void check_connections();

 private:
  void make_room_for_descriptors();

  Context& context_;
  const std::size_t max_connections_;
  Instant last_look_;
  std::uint64_t closed_for_room_ = 0;  // since it was last logged
};

}  // namespace mx::control
