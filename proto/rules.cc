#include "proto/rules.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>

#include "proto/bounds.h"
#include "proto/checksum.h"
#include "proto/network.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::proto {
namespace {

using google::protobuf::TextFormat;
using multiplexer::MultiplexerMessageDescription;
using multiplexer::MultiplexerPeerDescription;
using multiplexer::MultiplexerRules;
using Rule = MultiplexerMessageDescription::RoutingRule;

std::string at_line(const std::string& path, std::ptrdiff_t line, const std::string& text) {
  return printable(path) + ":" + std::to_string(line) + ": " + text;
}

[[noreturn]] void refuse_rules(const std::string& path, std::ptrdiff_t line, const std::string& cause) {
  throw RulesError(at_line(path, line, cause));
}

struct FirstError : google::protobuf::io::ErrorCollector {
  void AddError(int zero_based_line, int /*column*/, const std::string& message) override {
    if (!cause.empty()) return;
    line = std::max(zero_based_line, 0) + 1;
    cause = message.starts_with("Interpreting non ascii")
                ? "outside quotes and comments only ASCII may stand; look for a no-break space or a curly quote"
                : printable(message);
  }
  int line = 1;
  std::string cause;
};

// Where in the file one message stands.
struct Place {
  const TextFormat::ParseInfoTree* tree;
  const google::protobuf::Descriptor* descriptor;
  int line;

  Place field(const char* name, int index = -1) const {
    const auto* described = descriptor->FindFieldByName(name);
    // A list in brackets has one location for all its items.
    const int found = tree == nullptr ? -1 : tree->GetLocation(described, index).line;
    return {tree == nullptr ? nullptr : tree->GetTreeForNested(described, index), described->message_type(),
            found < 0 ? line : found + 1};
  }

  bool mentions_list(const char* name) const {
    return tree != nullptr && tree->GetLocation(descriptor->FindFieldByName(name), 0).line >= 0;
  }
};

class RulesChecker {
 public:
  RulesChecker(const std::string& path, MultiplexerRules& rules, Place top) : path_(path), rules_(rules), top_(top) {}

  void check() {
    if (rules_.peer().empty()) {
      refuse(top_, "the file defines no peer type; add one such as: peer { type: 100 name: \"CLIENT\" }");
    }
    for (int index = 0; index < rules_.peer_size(); ++index) {
      define(peers_, "peer", rules_.peer(index), top_.field("peer", index));
    }
    for (int index = 0; index < rules_.type_size(); ++index) {
      define(types_, "type", rules_.type(index), top_.field("type", index));
    }
    for (int index = 0; index < rules_.peer_size(); ++index) check_peer(rules_.peer(index), top_.field("peer", index));
    for (int index = 0; index < rules_.type_size(); ++index) {
      MultiplexerMessageDescription& type = *rules_.mutable_type(index);
      const Place place = top_.field("type", index);
      for (int rule = 0; rule < type.to_size(); ++rule) resolve(*type.mutable_to(rule), place.field("to", rule));
      check_freshness(type, place);
    }
  }

  std::vector<std::string> warnings() const {
    std::vector<std::string> lines;
    for (int index = 0; index < rules_.peer_size(); ++index) {
      const MultiplexerPeerDescription& peer = rules_.peer(index);
      const Place place = top_.field("peer", index);
      const std::string name = printable(peer.name());
      if (peer.has_queue_bytes() && !peer.has_when_full()) {
        lines.push_back(at_line(path_, place.field("queue_bytes").line,
                                name + " has queue_bytes and no when_full, so it loses messages from " +
                                    std::to_string(peer.queue_size()) +
                                    " waiting frames or that many bytes; add `when_full: WAIT` or `when_full: DROP`"));
      }
      const auto check_list = [&](const char* field, int size) {
        if (size > 0 || !place.mentions_list(field)) return;
        lines.push_back(
            at_line(path_, place.field(field, 0).line,
                    std::string("the empty ") + field + " of " + name + " limits nothing, as if it were left out"));
      };
      check_list("allow_from", peer.allow_from_size());
      check_list("token_sha256", peer.token_sha256_size());
      check_list("may_send", peer.may_send_size());
    }
    return lines;
  }

 private:
  struct Definitions {
    std::map<std::string, std::uint32_t> number_of;
    std::map<std::uint32_t, int> line_of;
  };

  [[noreturn]] void refuse(const Place& place, const std::string& cause) const {
    refuse_rules(path_, place.line, cause);
  }

  template <typename Entry>
  void define(Definitions& known, const std::string& kind, const Entry& entry, const Place& place) {
    if (!entry.has_type()) refuse(place, "this " + kind + " entry has no `type` number");
    if (entry.name().empty()) refuse(place, "this " + kind + " entry has no `name`");
    if (const auto [first, fresh] = known.line_of.emplace(entry.type(), place.line); !fresh) {
      refuse(place.field("type"), kind + " number " + std::to_string(entry.type()) + " is already used on line " +
                                      std::to_string(first->second));
    }
    if (const auto [first, fresh] = known.number_of.emplace(entry.name(), entry.type()); !fresh) {
      refuse(place.field("name"), kind + " name " + in_quotes(entry.name()) + " is already used on line " +
                                      std::to_string(known.line_of.at(first->second)));
    }
  }

  void check_peer(const MultiplexerPeerDescription& peer, const Place& place) const {
    if (!(peer.max_wait_seconds() >= 0 && peer.max_wait_seconds() <= 1e9)) {
      refuse(place.field("max_wait_seconds"), "max_wait_seconds must be from 0 to 1e9");
    }
    const auto check_rate = [&](const char* name, bool is_set, double rate) {
      if (is_set && !(rate >= 1e-3 && rate <= 1e15))
        refuse(place.field(name), std::string(name) + " must be from 0.001 to 1e15; leave it out for no limit");
    };
    check_rate("max_messages_per_second", peer.has_max_messages_per_second(), peer.max_messages_per_second());
    check_rate("max_bytes_per_second", peer.has_max_bytes_per_second(), peer.max_bytes_per_second());
    for (int index = 0; index < peer.allow_from_size(); ++index) {
      if (CidrBlock::parse(peer.allow_from(index))) continue;
      refuse(place.field("allow_from", index),
             "allow_from " + in_quotes(peer.allow_from(index)) + " is no CIDR block such as \"10.0.0.0/8\"");
    }
    for (int index = 0; index < peer.token_sha256_size(); ++index) {
      const std::string& digest = peer.token_sha256(index);
      if (digest.size() == 64 && digest.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos) continue;
      // The value is not shown: it may be the token itself.
      refuse(place.field("token_sha256", index), "token_sha256 must be the 64 hex digits that sha256sum prints");
    }
    for (int index = 0; index < peer.may_send_size(); ++index) {
      if (types_.number_of.contains(peer.may_send(index))) continue;
      refuse(place.field("may_send", index),
             "may_send names " + in_quotes(peer.may_send(index)) + ", which no type entry defines");
    }
  }

  // After its rules are resolved.
  void check_freshness(const MultiplexerMessageDescription& type, const Place& place) const {
    const auto& rules = type.to();
    const bool has_latest = std::any_of(rules.begin(), rules.end(), [](const Rule& rule) { return rule.latest(); });
    if (type.type() <= message_type::kLastReserved && (has_latest || type.retain() || type.has_max_age_seconds()))
      refuse(place, "latest, retain and max_age_seconds are not for the protocol's types; yours are above 99");
    if (type.has_max_age_seconds() && !(type.max_age_seconds() >= 1e-3 && type.max_age_seconds() <= 1e9)) {
      refuse(place.field("max_age_seconds"), "max_age_seconds must be from 0.001 to 1e9; leave it out for no limit");
    }
    if (type.has_retain_bytes() && !type.retain())
      refuse(place.field("retain_bytes"), "retain_bytes needs `retain: true`");
    if (type.retain_bytes() == 0) refuse(place.field("retain_bytes"), "retain_bytes must not be 0");
    if (type.retain() &&
        std::none_of(rules.begin(), rules.end(), [](const Rule& rule) { return rule.whom() == Rule::ALL; }))
      refuse(place.field("retain"), "retain needs a rule with `whom: ALL`, since only those give retained values");
    if (!has_latest) return;
    std::map<std::uint32_t, int> rules_for;  // by peer type
    for (const Rule& rule : rules) ++rules_for[rule.peer_type()];
    for (int index = 0; index < rules.size(); ++index) {
      const std::uint32_t target = rules[index].peer_type();
      const bool overlaps = rules_for[target] > 1 || (rules.size() > 1 && rules_for.contains(peer_type::kAllTypes));
      if (!rules[index].latest() || !overlaps) continue;
      refuse(
          place.field("to", index).field("latest"),
          "latest needs a rule that is the only one of this type for its peers, or one copy would replace the other");
    }
  }

  void resolve(Rule& rule, const Place& place) const {
    if (rule.has_peer()) {
      const auto found = peers_.number_of.find(rule.peer());
      if (found == peers_.number_of.end() && rule.peer() != "ALL_TYPES") {
        refuse(place.field("peer"), "the rule routes to " + in_quotes(rule.peer()) + ", which no peer entry defines");
      }
      const std::uint32_t number = found == peers_.number_of.end() ? peer_type::kAllTypes : found->second;
      if (rule.has_peer_type() && rule.peer_type() != number) refuse(place, "the rule's peer and peer_type disagree");
      rule.set_peer_type(number);
    } else if (!rule.has_peer_type()) {
      refuse(place, "the rule names no `peer`");
    } else if (rule.peer_type() != peer_type::kAllTypes && !peers_.line_of.contains(rule.peer_type())) {
      refuse(place,
             "the rule routes to peer type " + std::to_string(rule.peer_type()) + ", which no peer entry defines");
    }
    if (rule.has_partitions() && rule.whom() != Rule::OWNER) {
      refuse(place.field("partitions"), "partitions needs `whom: OWNER`");
    }
    if (rule.partitions() == 0 || rule.partitions() > kMaxPartitions) {
      refuse(place.field("partitions"), "partitions must be from 1 to " + std::to_string(kMaxPartitions));
    }
  }

  const std::string& path_;
  MultiplexerRules& rules_;
  const Place top_;
  Definitions peers_;
  Definitions types_;
};

void check_rules_text(std::string_view bytes, const std::string& path) {
  const auto line_at = [&](std::size_t offset) { return 1 + std::count(bytes.begin(), bytes.begin() + offset, '\n'); };
  if (bytes.size() > kMaxRulesFileBytes) {
    refuse_rules(path, 1, "the file is over the limit of " + std::to_string(kMaxRulesFileBytes / kMiB) + " MiB");
  }
  if (const std::size_t nul = bytes.find('\0'); nul != std::string_view::npos) {
    refuse_rules(path, line_at(nul), "the file holds a NUL byte, so it is not UTF-8 text; save it as UTF-8");
  }
  // Only a line feed ends a comment, so one comment would silently swallow the rest of such a file.
  if (bytes.find('\r') != std::string_view::npos && bytes.find('\n') >= bytes.size() - 1 &&
      bytes.find('\r') + 2 < bytes.size()) {
    refuse_rules(path, 1, "lines end in a carriage return alone; save the file with LF or CRLF line ends");
  }
}

}  // namespace

RulesFile parse_rules(std::string_view bytes, const std::string& path) {
  check_rules_text(bytes, path);
  RulesFile file{.fingerprint = rules_fingerprint(bytes)};
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);

  FirstError error;
  TextFormat::ParseInfoTree tree;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&tree);
  parser.AllowPartialMessage(true);  // the checker names the entry that lacks a field; the parser would not
  parser.SetRecursionLimit(kMaxNesting);
  google::protobuf::io::ArrayInputStream input(bytes.data(), static_cast<int>(bytes.size()));
  if (!parser.Parse(&input, &file.rules)) refuse_rules(path, error.line, error.cause);

  RulesChecker checker(path, file.rules, {&tree, MultiplexerRules::descriptor(), 1});
  checker.check();
  file.warnings = checker.warnings();
  return file;
}

std::string read_rules_bytes(const std::string& path) {
  const auto unreadable = [&] {
    return RulesError(printable(path) + ": cannot read the rules file: " + std::strerror(errno));
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), &std::fclose);
  if (!file) throw unreadable();
  std::string bytes;
  char block[16 * kKiB];
  while (bytes.size() <= kMaxRulesFileBytes && std::feof(file.get()) == 0) {
    bytes.append(block, std::fread(block, 1, sizeof block, file.get()));
    if (std::ferror(file.get()) != 0) throw unreadable();
  }
  return bytes;
}

std::string rules_fingerprint(std::string_view bytes) {
  char digits[9];
  std::snprintf(digits, sizeof digits, "%08x", crc32(bytes));
  return digits;
}

}  // namespace mx::proto
