// Reads what a welcome or a PEER_CONTROL asks for, and compiles its filters, off the control thread when that is slow.
#pragma once

#include "control/core/context.h"

namespace mx::control {

// Gets why the step failed, or nothing. It is not called when the connection has closed in the meantime.
using AfterStep = std::function<void(Member& member, const std::optional<std::string>& failure)>;

// Each works on `member.open_request`. Control thread.
void parse_subscription(Context& context, Member& member, const AfterStep& then);
void compile_filters(Context& context, Member& member, const AfterStep& then);

// Takes its filters from the member. The shards must be told in the same task.
void discard_filters(Context& context, Member& member);

}  // namespace mx::control
