// Which records of a recording or a tap a command is to take. Main thread.
#pragma once

#include <re2/re2.h>

#include <list>
#include <set>

#include "control/cli/command.h"
#include "control/cli/names.h"
#include "multiplexer/Recording.pb.h"

namespace mx::cli {

struct RecordFlags {
  std::optional<std::string> rules;
  std::vector<std::string> types;
  std::vector<std::string> peers;
  std::vector<std::string> key_patterns;
  std::optional<std::string> since;
  std::optional<std::string> until;
  bool json = false;

  void declare_selection(Command& command);
};

class RecordSelection {
 public:
  // Throws UsageError.
  RecordSelection(const RecordFlags& flags, const Names& names);

  // Must see every record, in order, since a time may count from the first.
  bool wants(const multiplexer::Record& record);

 private:
  struct Bound {
    std::int64_t microseconds;
    bool is_from_start = false;
  };

  static Bound parse_bound(const std::string& flag, const std::string& text);
  std::int64_t time_of(const Bound& bound) const { return bound.microseconds + (bound.is_from_start ? *start_us_ : 0); }

  std::set<std::uint32_t> types_;
  std::set<std::uint64_t> peers_;
  std::list<re2::RE2> keys_;
  Bound since_{0};
  Bound until_{INT64_MAX};
  std::optional<std::int64_t> start_us_;
};

}  // namespace mx::cli
