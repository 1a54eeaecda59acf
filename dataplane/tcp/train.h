// Joins the segments that merely continue another into one, checking them as it copies them. Any thread.
#pragma once

#include <span>
#include <string_view>

#include "dataplane/tcp/link.h"
#include "dataplane/tcp/packet.h"

namespace mx::tcp {

// `segment` was parsed from `frame`. Takes as many of `next` as fit `space`, are sound, carry the following bytes, and
// say nothing else that it did not. Returns their number, and unless that is 0 makes `segment` stand for them all,
// with its payload in `space`. More of `space` than that may be overwritten.
std::size_t join_train(std::string_view frame, Segment& segment, std::span<const IncomingFrame> next,
                       std::span<char> space);

}  // namespace mx::tcp
