// Peer and message types by name or number: the system's, and those of a rules file. Any thread, once made.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "control/cli/command.h"

namespace mx::cli {

// The text that `generate_rules` writes.
std::string_view system_rules();

// One kind of names.
class NameTable {
 public:
  explicit NameTable(std::string kind) : kind_(std::move(kind)) {}
  void define(std::uint32_t number, const std::string& name);  // the later definition wins

  // Throws UsageError for a name that is not defined.
  std::uint32_t number(const std::string& name_or_number) const;
  std::string name(std::uint32_t number) const;  // the digits, when it has none

 private:
  std::string kind_;
  std::map<std::uint32_t, std::string> names_;
  std::map<std::string, std::uint32_t> numbers_;
};

struct Names {
  explicit Names(const std::optional<std::string>& rules_path);

  NameTable peers{"peer type"};
  NameTable types{"message type"};
  std::string fingerprint;  // empty without a file
};

// --rules FILE, or MX_RULES.
void declare_rules_flag(Command& command, std::optional<std::string>& path);

}  // namespace mx::cli
