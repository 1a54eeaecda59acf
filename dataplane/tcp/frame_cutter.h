// For a link: cuts what a stack sends into frames that fit the wire, and completes their checksums. Any thread.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "dataplane/tcp/checksum.h"
#include "dataplane/tcp/link.h"

namespace mx::tcp {

// For each of `frames()`, either `take_frame`, or else `begin`, `take_piece` while there is `payload_left`, and
// `write_headers`.
class FrameCutter {
 public:
  // What a device does by itself. One that segments also sums, and gets the frame uncut.
  enum class Offload : std::uint8_t { kNone, kChecksum, kSegmentation };

  explicit FrameCutter(const OutgoingFrame& frame, Offload offload = Offload::kNone);

  std::size_t frames() const { return cuts_ ? (frame_.payload_bytes - 1) / frame_.segment_bytes + 1 : 1; }
  // Whether `write_headers` needs the payload's sum.
  bool sums() const { return sums_; }

  // The next frame, whole.
  std::string take_frame();

  void begin() {
    start_ = end_;
    end_ = cuts_ ? std::min(start_ + frame_.segment_bytes, frame_.payload_bytes) : frame_.payload_bytes;
    left_ = end_ - start_;
  }
  std::size_t payload_left() const { return left_; }
  std::string_view take_piece() {
    if (piece_.empty()) piece_ = frame_.payload[pieces_taken_++];
    const std::string_view taken = piece_.substr(0, left_);
    piece_.remove_prefix(taken.size());
    left_ -= taken.size();
    return taken;
  }
  void write_headers(char* to, const Checksum& payload) const;

 private:
  const OutgoingFrame& frame_;
  const bool cuts_;
  const bool sums_;
  // Of the TCP header as the stack wrote it, and so of the pseudo-header too.
  Checksum header_sum_;
  // The current frame's part of the payload.
  std::size_t start_ = 0;
  std::size_t end_ = 0;
  std::size_t left_ = 0;
  std::string_view piece_;
  std::size_t pieces_taken_ = 0;
};

}  // namespace mx::tcp
