// Holds our own parsers to libprotobuf's verdict. Each function throws std::logic_error when the two disagree.
#pragma once

#include <string_view>

namespace mx::proto::testing {

enum class Verdict { kInvalid, kScanned, kParsed };

Verdict compare_envelope(std::string_view body);
// Returns whether `second` was taken for having the shape of `first`.
bool compare_shape(std::string_view first, std::string_view second);
// Returns whether it is valid.
bool compare_batch(std::string_view batch);

}  // namespace mx::proto::testing
