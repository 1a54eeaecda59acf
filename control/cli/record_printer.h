// Shows the records of a recording or a tap, one a line. Main thread.
#pragma once

#include <set>

#include "control/cli/command.h"
#include "control/cli/names.h"
#include "multiplexer/Recording.pb.h"

namespace mx::cli {

struct RecordFlags {
  std::optional<std::string> rules;
  std::vector<std::string> types;
  std::vector<std::string> peers;
  bool json = false;

  void declare(Command& command);
};

class RecordPrinter {
 public:
  explicit RecordPrinter(const RecordFlags& flags);

  bool wants(const multiplexer::Record& record) const;
  void print(const multiplexer::Record& record) const;
  const Names& names() const { return names_; }

 private:
  Names names_;
  std::set<std::uint32_t> types_;
  std::set<std::uint64_t> peers_;
  bool json_;
};

}  // namespace mx::cli
