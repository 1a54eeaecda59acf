// Names in the log each peer that holds senders back. Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

class HoldLog {
 public:
  explicit HoldLog(Context& context);

 private:
  void look();
  void log_holders(const Dispatcher::Reports& reports);

  Context& context_;
  std::uint64_t waited_ns_ = 0;  // at the last look
  bool is_surveying_ = false;
};

}  // namespace mx::control
