// The index of an output queue: which frames lie where, and how each is to be handled. Shard thread.
#pragma once

#include "dataplane/queue/run.h"

namespace mx::dataplane {

// Whole frames that lie side by side in one block and are handled alike. A stream needs one for each block.
struct Segment {
  Block* block;
  std::uint32_t begin;  // of the first frame that is not fully written
  std::uint32_t end;
  Handling handling;
  bool is_private;  // the block is this queue's alone, and all its segments share one reference
  std::uint32_t frames = 0;
  std::uint32_t charged_bytes = 0;  // its part of a block that others share
  FanOut* fan_out = nullptr;
  Instant expires_at = kNeverExpires;
  Segment* next = nullptr;
  Segment* previous = nullptr;  // unless it is the first of its list

  std::string_view bytes() const { return {block->data() + begin, end - begin}; }
  bool is_fresh() const { return handling.is_latest || expires_at != kNeverExpires; }
  // One frame, which the index knows by its key.
  bool is_replaceable() const { return handling.is_latest && handling.is_indexed; }
  Run run() const {
    return {.bytes = bytes(),
            .block = is_private ? nullptr : block,
            .frames = frames,
            .handling = handling,
            .fan_out = fan_out,
            .expires_at = expires_at};
  }
};

class SegmentList {
 public:
  Segment* front() const { return front_; }
  Segment* back() const { return back_; }
  bool empty() const { return front_ == nullptr; }
  std::uint64_t bytes() const { return bytes_; }
  std::uint32_t frames() const { return frames_; }
  bool has_urgent() const { return urgent_segments_ > 0; }

  void push_back(Segment* segment) {
    segment->next = nullptr;
    segment->previous = back_;
    (back_ != nullptr ? back_->next : front_) = segment;
    back_ = segment;
    count_in(*segment);
  }

  void insert_before(Segment* later, Segment* segment) {
    segment->next = later;
    segment->previous = before(later);
    (later == front_ ? front_ : later->previous->next) = segment;
    later->previous = segment;
    count_in(*segment);
  }

  Segment* before(const Segment* segment) const { return segment == front_ ? nullptr : segment->previous; }

  void remove(Segment* segment) {
    Segment* const earlier = before(segment);
    (earlier != nullptr ? earlier->next : front_) = segment->next;
    (segment->next != nullptr ? segment->next->previous : back_) = earlier;
    count_out(*segment);
  }

  Segment* pop_front() {
    Segment* const segment = std::exchange(front_, front_->next);
    if (front_ == nullptr) back_ = nullptr;
    count_out(*segment);
    return segment;
  }

  void extend_back(std::uint32_t bytes, std::uint32_t frames) {
    back_->end += bytes;
    back_->frames += frames;
    bytes_ += bytes;
    frames_ += frames;
  }

  void resize(Segment* segment, std::uint32_t bytes) {
    bytes_ = bytes_ - (segment->end - segment->begin) + bytes;
    segment->end = segment->begin + bytes;
  }

  // The segment must have more.
  void pop_frames(Segment* segment, std::uint32_t bytes, std::uint32_t frames) {
    segment->begin += bytes;
    segment->frames -= frames;
    bytes_ -= bytes;
    frames_ -= frames;
  }

  // Moves all of `other` behind this list's own.
  void take_all(SegmentList& other) {
    if (other.empty()) return;
    (back_ != nullptr ? back_->next : front_) = other.front_;
    other.front_->previous = back_;
    back_ = other.back_;
    bytes_ += other.bytes_;
    frames_ += other.frames_;
    urgent_segments_ += other.urgent_segments_;
    other = {};
  }

 private:
  void count_in(const Segment& segment) {
    bytes_ += segment.end - segment.begin;
    frames_ += segment.frames;
    urgent_segments_ += segment.handling.is_urgent ? 1 : 0;
  }

  void count_out(const Segment& segment) {
    bytes_ -= segment.end - segment.begin;
    frames_ -= segment.frames;
    urgent_segments_ -= segment.handling.is_urgent ? 1 : 0;
  }

  Segment* front_ = nullptr;
  Segment* back_ = nullptr;
  std::uint64_t bytes_ = 0;
  std::uint32_t frames_ = 0;
  std::uint32_t urgent_segments_ = 0;
};

}  // namespace mx::dataplane
