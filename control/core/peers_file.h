// Keeps --peers-file up to date. Control thread; the file is written on a worker.
#pragma once

#include "control/core/context.h"

namespace mx::control {

class PeersFile {
 public:
  // Writes it empty, or throws std::system_error.
  explicit PeersFile(Context& context);

  // Changes that come close together share one write.
  void note_change();
  // Writes it a last time.
  void finish(const Task& done);

 private:
  void write();

  Context& context_;
  bool changed_ = false;
  bool busy_ = false;
  bool failing_ = false;
};

}  // namespace mx::control
