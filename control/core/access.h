// Who may connect as which peer type. Any thread.
#pragma once

#include "control/core/policy.h"
#include "control/core/registry.h"

namespace mx::control {

std::string digest_token(std::string_view token);

// Each returns why not, or nothing. The text never holds the token.
std::optional<std::string> check_peer_type(const dataplane::RulesTable& rules, const Policy& policy,
                                           std::uint32_t type);
std::optional<std::string> check_access(const dataplane::RulesTable& rules, const Credentials& credentials);
// Once the rules limit anybody, a control request must come from the controller type that exists for it.
std::optional<std::string> check_controller(const dataplane::RulesTable& rules, const Credentials& credentials,
                                            std::uint32_t controller_type);

// A line for each peer type that needs neither a listed address nor a token.
std::vector<std::string> describe_open_access(const dataplane::RulesTable& rules);

// The peer types that anyone may connect as, for a log line. Empty if there is none.
std::string names_of_open_types(const dataplane::RulesTable& rules);

}  // namespace mx::control
