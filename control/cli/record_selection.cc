#include "control/cli/record_selection.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <charconv>

#include "proto/text.h"

namespace mx::cli {

void RecordFlags::declare_selection(Command& command) {
  declare_rules_flag(command, rules);
  command.texts("--type", "TYPE", types, "Only messages of this type, by name or number; repeatable");
  command.texts("--key", "PATTERN", key_patterns, "Only messages whose whole key this RE2 pattern matches; repeatable");
  command.texts("--peer", "ID", peers, "Only what this instance sent, was sent or did; repeatable");
  command.text("--since", "TIME", since, "Only from this time on: 2030-01-02T03:04:05Z, or +SECONDS from the start");
  command.text("--until", "TIME", until, "Only before this time");
}

RecordSelection::RecordSelection(const RecordFlags& flags, const Names& names) {
  for (const std::string& type : flags.types) types_.insert(names.types.number(type));
  for (const std::string& peer : flags.peers) peers_.insert(parse_number("--peer", peer));
  // As in the Multiplexer's mxcontrol, 0 is no filter.
  types_.erase(0);
  peers_.erase(0);
  for (const std::string& pattern : flags.key_patterns) {
    const re2::RE2& key = keys_.emplace_back(pattern, re2::RE2::Quiet);
    if (!key.ok()) throw UsageError("--key " + proto::in_quotes(pattern) + ": " + key.error());
  }
  if (flags.since) since_ = parse_bound("--since", *flags.since);
  if (flags.until) until_ = parse_bound("--until", *flags.until);
  if (since_.is_from_start == until_.is_from_start && until_.microseconds <= since_.microseconds)
    throw UsageError("--until must be later than --since");
}

RecordSelection::Bound RecordSelection::parse_bound(const std::string& flag, const std::string& text) {
  using google::protobuf::util::TimeUtil;
  if (text.starts_with('+')) {
    double seconds = 0;
    const auto [end, error] = std::from_chars(text.data() + 1, text.data() + text.size(), seconds);
    if (error == std::errc() && *end == '\0' && seconds >= 0 && seconds <= 1e9)
      return {static_cast<std::int64_t>(seconds * 1e6), true};
  } else if (google::protobuf::Timestamp time; TimeUtil::FromString(text, &time)) {
    return {TimeUtil::TimestampToMicroseconds(time)};
  }
  throw UsageError(flag + " " + proto::in_quotes(text) +
                   " is neither a time with its zone, such as 2030-01-02T03:04:05Z, nor +SECONDS from the start");
}

bool RecordSelection::wants(const multiplexer::Record& record) {
  const auto time_us = static_cast<std::int64_t>(std::min<std::uint64_t>(record.timestamp_us(), INT64_MAX / 2));
  if (!start_us_) start_us_ = time_us;
  if (record.has_gap()) return true;  // what is missing may have been wanted
  if (time_us < time_of(since_) || time_us >= time_of(until_)) return false;
  const multiplexer::RoutedMessage& routed = record.routed();
  if (!types_.empty() && !(record.has_routed() && types_.contains(routed.type()))) return false;
  const auto matches = [&](const re2::RE2& pattern) { return re2::RE2::FullMatch(routed.key(), pattern); };
  if (!keys_.empty() && !(routed.has_key() && std::ranges::any_of(keys_, matches))) return false;
  return peers_.empty() || peers_.contains(record.peer().peer_id()) || peers_.contains(routed.sender()) ||
         peers_.contains(routed.recipient()) || peers_.contains(routed.to());
}

}  // namespace mx::cli
