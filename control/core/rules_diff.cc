#include "control/core/rules_diff.h"

#include <fmt/format.h>
#include <google/protobuf/util/message_differencer.h>

#include <map>

namespace mx::control {
namespace {

template <typename Entry>
std::vector<std::string> changed_fields(const Entry& before, const Entry& after) {
  std::vector<std::string> names;
  google::protobuf::util::MessageDifferencer differencer;
  differencer.set_message_field_comparison(google::protobuf::util::MessageDifferencer::EQUIVALENT);
  for (int index = 0; index < Entry::descriptor()->field_count(); ++index) {
    const google::protobuf::FieldDescriptor* const field = Entry::descriptor()->field(index);
    if (!differencer.CompareWithFields(before, after, {field}, {field})) names.push_back(field->name());
  }
  return names;
}

template <typename Entry>
void compare_entries(const char* kind, const google::protobuf::RepeatedPtrField<Entry>& before,
                     const google::protobuf::RepeatedPtrField<Entry>& after, std::vector<std::string>& lines) {
  std::map<std::uint32_t, std::pair<const Entry*, const Entry*>> by_number;
  for (const Entry& entry : before) by_number[entry.type()].first = &entry;
  for (const Entry& entry : after) by_number[entry.type()].second = &entry;
  for (const auto& [number, entries] : by_number) {
    const auto [was, is] = entries;
    if (was == nullptr || is == nullptr) {
      const char* const verb = is != nullptr ? "added" : "removed";
      lines.push_back(fmt::format("{} {} {} ({})", verb, kind, number, (is != nullptr ? is : was)->name()));
    } else if (const auto fields = changed_fields(*was, *is); !fields.empty()) {
      lines.push_back(fmt::format("changed {} {} ({}): {}", kind, number, is->name(), fmt::join(fields, ", ")));
    }
  }
}

}  // namespace

std::vector<std::string> describe_changes(const multiplexer::MultiplexerRules& before,
                                          const multiplexer::MultiplexerRules& after) {
  constexpr std::size_t kMaxLines = 100;
  std::vector<std::string> lines;
  compare_entries("peer type", before.peer(), after.peer(), lines);
  compare_entries("message type", before.type(), after.type(), lines);
  if (const std::size_t count = lines.size(); count > kMaxLines) {
    lines.resize(kMaxLines);
    lines.push_back(fmt::format("and {} more changes", count - kMaxLines));
  }
  return lines;
}

}  // namespace mx::control
