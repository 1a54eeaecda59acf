// Writes and reads a stamp without building one.
#include "client/core/trailer.h"

#include "multiplexer/Multiplexer.pb.h"
#include "proto/wire_field.h"

namespace multiplexer::core {
namespace {

constexpr std::uint32_t kCheckTag = Stamp::kCheckFieldNumber << 3 | mx::proto::kFixed32;
constexpr std::uint32_t kDeadlineTag = Stamp::kDeadlineUsFieldNumber << 3 | mx::proto::kFixed64;

template <typename Number>
char* write_fixed(char* at, std::uint32_t tag, Number value) {
  *at = static_cast<char>(tag);
  std::memcpy(at + 1, &value, sizeof value);
  return at + 1 + sizeof value;
}

}  // namespace

char* StampFields::write(char* at) const {
  using mx::proto::write_number_field;
  char* const length = mx::proto::write_varint(at, mx::proto::kStampTag);
  at = length + 1;
  if (copy != 0) at = write_number_field(at, Stamp::kCopyFieldNumber, copy);
  if (query != 0) at = write_number_field(at, Stamp::kQueryFieldNumber, query);
  if (keep_ms != 0) at = write_number_field(at, Stamp::kKeepMsFieldNumber, keep_ms);
  at = write_fixed(at, kCheckTag, check);
  if (copy == 0) at = write_fixed(at, kDeadlineTag, deadline_us);
  *length = static_cast<char>(at - length - 1);
  return at;
}

void StampFields::address(char* end, std::uint32_t check, std::uint64_t multiplexer_id, std::uint64_t deadline_us) {
  char* const at = end - (2 + sizeof check + sizeof deadline_us);
  write_fixed(write_fixed(at, kCheckTag, check ^ static_cast<std::uint32_t>(multiplexer_id)), kDeadlineTag,
              deadline_us);
}

std::optional<StampFields> StampFields::read(std::string_view body, const mx::proto::Envelope& envelope,
                                             std::uint64_t multiplexer_id) {
  const char* const end = body.end();
  std::uint64_t number = 0;
  const char* at = mx::proto::read_varint(end - envelope.trailer_bytes, end, number);
  if (at == nullptr || number != mx::proto::kStampTag) return std::nullopt;
  at = mx::proto::read_varint(at, end, number);
  // Serializers write fields by number.
  const auto next_is = [&](std::uint32_t tag) { return at != nullptr && at != end && *at == static_cast<char>(tag); };
  const auto read_number = [&](std::uint32_t field) {
    number = 0;
    if (next_is(mx::proto::number_tag(field))) at = mx::proto::read_varint(at + 1, end, number);
    return number;
  };
  const auto read_fixed = [&](std::uint32_t tag, auto& value) {
    if (!next_is(tag) || static_cast<std::size_t>(end - at) <= sizeof value) return;
    std::memcpy(&value, at + 1, sizeof value);
    at += 1 + sizeof value;
  };
  StampFields stamp;
  stamp.copy = read_number(Stamp::kCopyFieldNumber);
  stamp.query = read_number(Stamp::kQueryFieldNumber);
  stamp.keep_ms = static_cast<std::uint32_t>(read_number(Stamp::kKeepMsFieldNumber));
  read_fixed(kCheckTag, stamp.check);
  read_fixed(kDeadlineTag, stamp.deadline_us);
  const bool is_own = stamp.check == check_of(envelope.id ^ (stamp.copy == 0 ? multiplexer_id : 0), envelope.sender);
  return is_own ? std::optional(stamp) : std::nullopt;
}

}  // namespace multiplexer::core
