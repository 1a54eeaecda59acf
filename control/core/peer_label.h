// What a peer says about itself, for people to tell who it is. None of it is checked. Any thread.
#pragma once

#include <cstdint>
#include <string>

#include "dataplane/routing/key_filter.h"

namespace mx::control {

// The texts are cut to their limits, and are the peer's own bytes.
struct PeerLabel {
  PeerLabel() = default;
  explicit PeerLabel(const multiplexer::WelcomeMessage& welcome);

  bool operator==(const PeerLabel&) const = default;

  void set_filters(const dataplane::WireFilters& wire);
  // For the end of a log line: ` name="feed" host="a" ...`, without what is empty.
  std::string to_text() const;
  // Members of a JSON object.
  std::string to_json() const;

  std::string name;
  std::string host;
  std::uint32_t pid = 0;
  std::string sdk_version;
  std::string identity;
  std::string filters;  // as in `300: eu.* us.*; 301:`
};

}  // namespace mx::control
