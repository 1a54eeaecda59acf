#include "control/core/access.h"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::control {
namespace {

bool is_controller(std::uint32_t type) {
  return type == proto::peer_type::kRulesController || type == proto::peer_type::kRecordingController;
}

const dataplane::PeerType& entry_of(const dataplane::RulesTable& rules, std::uint32_t type) {
  return rules.peer_types()[rules.find_peer_type(type)];
}

bool is_listed(const std::string& digest, const std::vector<std::string>& listed) {
  bool found = false;
  for (const std::string& each : listed) {
    found |= each.size() == digest.size() && CRYPTO_memcmp(each.data(), digest.data(), digest.size()) == 0;
  }
  return found;
}

bool can_connect(const dataplane::PeerType& type) {
  return is_controller(type.number) || (type.in_file && type.number > proto::peer_type::kLastReserved);
}

bool is_open(const dataplane::PeerType& type) {
  return !type.confined && type.allow_from.empty() && type.token_digests.empty();
}

}  // namespace

std::string digest_token(std::string_view token) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

std::optional<std::string> check_peer_type(const dataplane::RulesTable& rules, const Policy& policy,
                                           std::uint32_t type) {
  if (type == proto::peer_type::kRecordingController && !policy.admits_recording_controllers()) {
    return "recording needs --recording-dir or --allow-tap";
  }
  if (is_controller(type)) return std::nullopt;
  if (type <= proto::peer_type::kLastReserved) return fmt::format("peer type {} is reserved", type);
  if (!entry_of(rules, type).in_file) return fmt::format("the rules have no peer type {}", type);
  return std::nullopt;
}

std::optional<std::string> check_access(const dataplane::RulesTable& rules, const Credentials& credentials) {
  const dataplane::PeerType& type = entry_of(rules, credentials.peer_type);
  if (type.confined && !credentials.address.is_loopback()) {
    return type.name + " is let in from loopback only, unless its entry has allow_from or token_sha256";
  }
  if (!type.in_file) return std::nullopt;
  const auto has_address = [&](const proto::CidrBlock& block) { return block.contains(credentials.address); };
  if (!type.allow_from.empty() && std::none_of(type.allow_from.begin(), type.allow_from.end(), has_address)) {
    return "its address is not in the allow_from of " + type.name;
  }
  if (type.token_digests.empty()) return std::nullopt;
  if (credentials.token_digest == nullptr) return "it has no token for " + type.name;
  if (!is_listed(*credentials.token_digest, type.token_digests)) return "its token is not one of " + type.name;
  return std::nullopt;
}

std::optional<std::string> check_controller(const dataplane::RulesTable& rules, const Credentials& credentials,
                                            std::uint32_t controller_type) {
  if (!rules.enforces_access() || credentials.peer_type == controller_type) return std::nullopt;
  return "the rules limit access, so only a " + entry_of(rules, controller_type).name + " may ask this";
}

std::string names_of_open_types(const dataplane::RulesTable& rules) {
  std::string names;
  for (const dataplane::PeerType& type : rules.peer_types()) {
    if (can_connect(type) && is_open(type)) names += (names.empty() ? "" : ", ") + proto::printable(type.name);
  }
  return names;
}

std::vector<std::string> describe_open_access(const dataplane::RulesTable& rules) {
  if (!rules.enforces_access())
    return {"no entry limits access: whoever reaches the broker may connect as any peer type"};
  std::vector<std::string> lines;
  for (const dataplane::PeerType& type : rules.peer_types()) {
    if (!can_connect(type)) continue;
    const std::string name = fmt::format("{} ({})", proto::printable(type.name), type.number);
    if (type.confined) {
      lines.push_back("open on loopback: " + name + ", which may send its own types only");
    } else if (is_open(type)) {
      lines.push_back("open to anyone: " + name + ", which may send " +
                      (type.may_send.empty() ? "any type" : "what its may_send lists"));
    }
  }
  std::stable_partition(lines.begin(), lines.end(),
                        [](const std::string& line) { return line.starts_with("open to"); });
  return lines;
}

}  // namespace mx::control
