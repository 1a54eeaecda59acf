// Parses and checks a rules file. Any thread.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "multiplexer/Multiplexer.pb.h"

namespace mx::proto {

// Its text is "PATH:LINE: cause".
struct RulesError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct RulesFile {
  multiplexer::MultiplexerRules rules;  // every rule has its `peer_type`
  std::string fingerprint;
  std::vector<std::string> warnings;  // "PATH:LINE: text", of what is valid but loses or admits more than it seems to
};

// `path` only names the file in errors. Throws RulesError.
RulesFile parse_rules(std::string_view bytes, const std::string& path);

// The bytes of a rules file, up to its size limit and one more. Throws RulesError. The one call here that does I/O.
std::string read_rules_bytes(const std::string& path);

std::string rules_fingerprint(std::string_view bytes);

}  // namespace mx::proto
