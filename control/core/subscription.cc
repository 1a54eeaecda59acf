#include "control/core/subscription.h"

#include <fmt/core.h>
#include <google/protobuf/wire_format_lite.h>

#include "proto/reserved.h"

namespace mx::control {
namespace {

using google::protobuf::internal::WireFormatLite;

constexpr std::size_t kSmallRequestBytes = 4 * proto::kKiB;

// A parsed field takes some 50 bytes and may have come in two, so they are counted first. Returns whether there are
// no more than a request within the limits has. Bytes that are no protobuf are left for the parser to refuse.
bool has_few_fields(std::string_view message, std::size_t& fields, std::span<const int> nested = {}) {
  constexpr std::size_t kMaxFields = 2 * (proto::kMaxPatternsPerPeer + proto::kMaxFiltersPerPeer);
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(message.data()),
                                               static_cast<int>(message.size()));
  while (const std::uint32_t tag = input.ReadTag()) {
    if (++fields > kMaxFields) return false;
    const WireFormatLite::WireType kind = WireFormatLite::GetTagWireType(tag);
    if (kind == WireFormatLite::WIRETYPE_START_GROUP || kind == WireFormatLite::WIRETYPE_END_GROUP) continue;
    if (kind == WireFormatLite::WIRETYPE_LENGTH_DELIMITED &&
        std::count(nested.begin(), nested.end(), WireFormatLite::GetTagFieldNumber(tag)) > 0) {
      int size = 0;
      if (!input.ReadVarintSizeAsInt(&size)) break;
      if (!has_few_fields(message.substr(input.CurrentPosition(), size), fields)) return false;
      if (!input.Skip(size)) break;
    } else if (!WireFormatLite::SkipField(&input, tag)) {
      break;
    }
  }
  return true;
}

template <typename Message>
std::optional<std::string> parse_bounded(const std::string& payload, Message& message) {
  const int nested[] = {Message::kRoutingFieldNumber, Message::kKeyFilterFieldNumber};
  if (std::size_t fields = 0; !has_few_fields(payload, fields, nested)) {
    return fmt::format("a peer may have {} key patterns at most", proto::kMaxPatternsPerPeer);
  }
  if (!message.ParsePartialFromString(payload) || !message.IsInitialized()) {
    return "it holds no valid " + Message::descriptor()->name();
  }
  message.DiscardUnknownFields();
  return std::nullopt;
}

std::optional<std::string> parse_request(OpenRequest& open) {
  if (open.request.too_large) return fmt::format("a request may have {} MiB", proto::kMaxControlBytes / proto::kMiB);
  if (open.request.type == proto::message_type::kWelcome) return parse_bounded(open.request.payload, open.subscription);
  multiplexer::PeerControl control;
  std::optional<std::string> failure = parse_bounded(open.request.payload, control);
  *open.subscription.mutable_routing() = control.routing();
  open.subscription.mutable_key_filter()->Swap(control.mutable_key_filter());
  return failure;
}

std::optional<std::string> compile_request(OpenRequest& open) {
  try {
    open.filters = std::make_shared<dataplane::KeyFilters>(open.subscription.key_filter());
    return std::nullopt;
  } catch (const dataplane::FilterRefused& refusal) {
    return refusal.what();
  }
}

void offload_step(Context& context, Member& member, std::optional<std::string> (*step)(OpenRequest&),
                  const AfterStep& then) {
  const bool is_small = member.open_request->request.payload.size() <= kSmallRequestBytes;
  context.scheduler.offload(
      is_small ? Lane::kSmallFilters : Lane::kLargeFilters,
      [&context, step, then, connection = member.connection, weak = std::weak_ptr(member.open_request)]() -> Task {
        const std::shared_ptr<OpenRequest> open = weak.lock();
        if (!open) return nullptr;
        return [&context, then, connection, failure = step(*open)] {
          if (Member* const still_here = context.registry.find(connection)) then(*still_here, failure);
        };
      });
}

}  // namespace

void parse_subscription(Context& context, Member& member, const AfterStep& then) {
  OpenRequest& open = *member.open_request;
  if (open.request.payload.size() <= kSmallRequestBytes) return then(member, parse_request(open));
  offload_step(context, member, parse_request, then);
}

void compile_filters(Context& context, Member& member, const AfterStep& then) {
  if (member.open_request->subscription.key_filter().empty()) return then(member, std::nullopt);
  offload_step(context, member, compile_request, then);
}

}  // namespace mx::control
