#include "control/core/subscription.h"

#include <fmt/core.h>

#include "proto/reserved.h"
#include "proto/wire_field.h"

namespace mx::control {
namespace {

constexpr std::size_t kSmallRequestBytes = 4 * proto::kKiB;
// A small request that takes longer starts again among the large ones.
constexpr Duration kSmallCompileTime = std::chrono::milliseconds(5);

// A parsed field takes some 50 bytes and may have come in two, so they are counted first. Returns whether there are
// no more than a request within the limits has. Bytes that are no protobuf are left for the parser to refuse.
bool has_few_fields(std::string_view message, std::size_t& fields, std::span<const int> nested = {}) {
  constexpr std::size_t kMaxFields = 2 * (proto::kMaxPatternsPerPeer + proto::kMaxFiltersPerPeer);
  const char* const end = message.data() + message.size();
  for (const char* at = message.data(); at != nullptr && at != end;) {
    if (++fields > kMaxFields) return false;
    proto::WireField field;
    const char* const after_tag = proto::read_varint(at, end, field.number);
    if (after_tag != nullptr && (field.number & 7) == proto::kGroupStart) {
      at = after_tag;  // the fields inside it count too
      continue;
    }
    at = proto::read_field(at, end, field);
    const bool is_nested = at != nullptr && std::ranges::count(nested, static_cast<int>(field.tag >> 3)) > 0;
    if (is_nested && !has_few_fields(field.bytes, fields)) return false;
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

// `work` gets the request on the lane, and returns what is then to be done with the member on the control thread.
using MemberTask = std::function<void(Member&)>;
void offload_step(Context& context, Member& member, Lane lane, const std::function<MemberTask(OpenRequest&)>& work) {
  context.scheduler.offload(
      lane, [&context, work, connection = member.connection, weak = std::weak_ptr(member.open_request)]() -> Task {
        const std::shared_ptr<OpenRequest> open = weak.lock();
        if (!open) return nullptr;
        return [&context, connection, then = work(*open)] {
          if (Member* const still_here = context.registry.find(connection)) then(*still_here);
        };
      });
}

MemberTask ending_with(const AfterStep& then, const std::optional<std::string>& failure) {
  return [then, failure](Member& member) { then(member, failure); };
}

// Ordinary filters always get in, so that those who hold the memory are shed for it and the newcomer is not.
std::size_t memory_for_filters(const dataplane::Budget& memory) {
  const std::int64_t share_bytes = std::min(memory.limit_bytes() - memory.used_bytes(), memory.limit_bytes() / 4);
  return std::clamp<std::int64_t>(share_bytes, proto::kMiB, proto::kMaxFilterMemoryBytes);
}

void compile_on(Lane lane, Context& context, Member& member, const AfterStep& then) {
  offload_step(context, member, lane, [lane, &context, then](OpenRequest& open) -> MemberTask {
    const dataplane::SharedState& shared = context.shared;
    dataplane::FilterLimits limits{shared.clock, shared.settings.shards, memory_for_filters(shared.memory)};
    if (lane == Lane::kSmallFilters) limits.thread_time = kSmallCompileTime;
    try {
      open.filters = std::make_shared<dataplane::KeyFilters>(open.subscription.key_filter(), limits);
      return ending_with(then, std::nullopt);
    } catch (const dataplane::CompilingTookTooLong& refusal) {
      if (lane == Lane::kLargeFilters) return ending_with(then, refusal.what());
      return [&context, then](Member& member) { compile_on(Lane::kLargeFilters, context, member, then); };
    } catch (const dataplane::FilterRefused& refusal) {
      return ending_with(then, refusal.what());
    }
  });
}

bool is_small(const OpenRequest& open) { return open.request.payload.size() <= kSmallRequestBytes; }

}  // namespace

void parse_subscription(Context& context, Member& member, const AfterStep& then) {
  if (is_small(*member.open_request)) return then(member, parse_request(*member.open_request));
  offload_step(context, member, Lane::kLargeFilters, [&context, then](OpenRequest& open) {
    const std::optional<std::string> failure = parse_request(open);
    open.subscription_credit = context.shared.memory.borrow(open.subscription.SpaceUsedLong());
    return ending_with(then, failure);
  });
}

void compile_filters(Context& context, Member& member, const AfterStep& then) {
  if (member.open_request->subscription.key_filter().empty()) return then(member, std::nullopt);
  compile_on(is_small(*member.open_request) ? Lane::kSmallFilters : Lane::kLargeFilters, context, member, then);
}

// Whoever lets go last frees them, and for thousands of expressions that must not be a shard.
void discard_filters(Context& context, Member& member) {
  std::shared_ptr<const dataplane::KeyFilters> filters = std::exchange(member.peer.filters, nullptr);
  member.filters.reset();
  if (!filters || filters->memory_bytes() < proto::kMiB) return;
  context.scheduler.after(Duration::zero(), [&context, filters] {
    context.shards.catch_up(
        [&context, filters] { context.scheduler.offload(Lane::kSmallFilters, [filters] { return Task(); }); });
  });
}

}  // namespace mx::control
