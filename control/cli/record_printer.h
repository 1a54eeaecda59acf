// Shows the records of a recording or a tap, one a line. Main thread.
#pragma once

#include "control/cli/record_selection.h"

namespace mx::cli {

class RecordPrinter {
 public:
  explicit RecordPrinter(const RecordFlags& flags) : names_(flags.rules), json_(flags.json) {}

  void print(const multiplexer::Record& record) const;
  const Names& names() const { return names_; }

 private:
  Names names_;
  bool json_;
};

}  // namespace mx::cli
