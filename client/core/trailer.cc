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
  using mx::proto::number_tag;
  mx::proto::WireField field;
  const char* const end = body.end();
  if (mx::proto::read_field(end - envelope.trailer_bytes, end, field) != end || field.tag != mx::proto::kStampTag)
    return std::nullopt;
  StampFields stamp;
  for (const char* at = field.bytes.data(); at != end;) {
    at = mx::proto::read_field(at, end, field);
    if (at == nullptr) return std::nullopt;
    if (field.tag == number_tag(Stamp::kCopyFieldNumber)) stamp.copy = field.number;
    if (field.tag == number_tag(Stamp::kQueryFieldNumber)) stamp.query = field.number;
    if (field.tag == number_tag(Stamp::kKeepMsFieldNumber)) stamp.keep_ms = static_cast<std::uint32_t>(field.number);
    if (field.tag == kCheckTag) std::memcpy(&stamp.check, at - sizeof stamp.check, sizeof stamp.check);
    if (field.tag == kDeadlineTag) std::memcpy(&stamp.deadline_us, at - sizeof deadline_us, sizeof deadline_us);
  }
  const bool is_own = stamp.check == check_of(envelope.id ^ (stamp.copy == 0 ? multiplexer_id : 0), envelope.sender);
  return is_own ? std::optional(stamp) : std::nullopt;
}

}  // namespace multiplexer::core
