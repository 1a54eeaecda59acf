#include "control/recording/file_sink.h"

#include "control/log/log.h"

namespace mx::control {

FileSink::FileSink(Context& context, std::shared_ptr<RecordingFile> file, Settings settings)
    : Sink(context, settings.payload_limit),
      file_(std::move(file)),
      settings_(std::move(settings)),
      room_bytes_(settings_.max_bytes == 0 ? UINT64_MAX : settings_.max_bytes) {}

void FileSink::add_batch(const SharedBatch& batch) {
  gap_.add({batch->lost_before, batch->timestamp_us});
  if (!takes_records() || batch->records.empty()) return;
  if (waiting_batch_bytes_ > kMaxWaitingBatchBytes && !holds_senders()) {
    return drop(batch->records.size(), batch->timestamp_us);
  }
  enqueue({.batch = batch, .count = batch->records.size()});
}

void FileSink::add_events(std::string_view records, std::uint64_t count) {
  if (!takes_records()) return;
  if (waiting_event_bytes_ > kMaxWaitingEventBytes) return drop(count, context_.shared.clock.microseconds_since_1970());
  enqueue({.events = std::string(records), .count = count});
}

void FileSink::drop(std::uint64_t count, std::uint64_t timestamp_us) {
  note_dropped(count);
  gap_.add({count, timestamp_us});
}

void FileSink::enqueue(Waiting waiting) {
  waiting.gap = std::exchange(gap_, {});
  if (waiting.batch) waiting_batch_bytes_ += waiting.batch->memory_bytes();
  waiting_event_bytes_ += waiting.event_bytes();
  waiting_.push_back(std::move(waiting));
  gather();
}

void FileSink::gather() {
  while (!waiting_.empty() && bytes_with_worker_ < kMaxBytesWithWorker) {
    Waiting& first = waiting_.front();
    if (first.gap.records > 0) {
      if (!gathered_.empty()) flush();
      gathered_gap_.add(std::exchange(first.gap, {}));
    }
    if (room_bytes_ > 0 && first.gathered < first.count) gather_from(first);
    if (gathered_.size() >= kWriteFromBytes) flush();
    if (room_bytes_ > 0 && first.gathered < first.count) continue;
    if (first.batch) waiting_batch_bytes_ -= first.batch->memory_bytes();
    waiting_event_bytes_ -= first.event_bytes();
    waiting_.pop_front();
  }
  if (!on_closed_ || !waiting_.empty() || !file_) return;
  flush();
  context_.scheduler.offload(Lane::kRecording, [file = std::move(file_), done = on_closed_,
                                                now_us = context_.shared.clock.microseconds_since_1970()]() mutable {
    file->mark_failure(now_us);
    file.reset();
    return done;
  });
}

void FileSink::gather_from(Waiting& waiting) {
  const std::size_t offset = gathered_.size();
  WholeRecords added{0, waiting.batch ? 1 : waiting.count};
  if (waiting.batch) {
    append_routed(gathered_, *waiting.batch, waiting.batch->records[waiting.gathered], payload_limit_bytes());
  } else {
    gathered_ += waiting.events;
  }
  added.bytes = gathered_.size() - offset;
  const bool fits = added.bytes <= room_bytes_;
  if (!fits) added = whole_records_within(std::string_view(gathered_).substr(offset), room_bytes_);
  gathered_.resize(offset + added.bytes);
  gathered_count_ += added.count;
  waiting.gathered += added.count;
  room_bytes_ = fits ? room_bytes_ - added.bytes : 0;
  if (room_bytes_ == 0) settings_.on_end("it reached max_bytes");
}

void FileSink::flush() {
  if (gathered_.empty() && gathered_gap_.records == 0) return;
  const std::size_t bytes = gathered_.size() + sizeof(Gap);
  bytes_with_worker_ += bytes;
  context_.scheduler.offload(
      Lane::kRecording,
      [self = shared_from_this(), file = file_, bytes, gap = std::exchange(gathered_gap_, {}),
       records = std::exchange(gathered_, {}), count = std::exchange(gathered_count_, 0)]() -> Task {
        const WholeRecords written = file->append(gap, records, count);
        return std::bind_front(&FileSink::on_written, self, bytes, count, written, file->failure());
      });
}

void FileSink::on_written(std::size_t bytes, std::uint64_t count, WholeRecords written, const std::string& failure) {
  bytes_with_worker_ -= bytes;
  status.set_bytes(status.bytes() + written.bytes);
  status.set_records(status.records() + written.count);
  if (!failure.empty()) {
    note_dropped(count - written.count);
    settings_.on_end("writing failed: " + failure);
  }
  gather();
  settings_.on_progress();
}

void FileSink::tick() {
  if (!file_) return;
  watch_progress();
  if (gap_.records > 0 && waiting_.empty()) enqueue({});
  if (file_ && bytes_with_worker_ < kMaxBytesWithWorker) flush();
}

void FileSink::watch_progress() {
  const std::uint64_t progress = this->progress();
  const bool has_moved = std::exchange(last_progress_, progress) != progress;
  idle_ = has_moved || bytes_with_worker_ == 0 ? Duration::zero() : idle_ + kTick;
  const std::chrono::seconds patience = context_.stopping ? kPatienceInAStop : kPatience;
  const bool was_stalled = std::exchange(is_stalled_, idle_ >= patience);
  if (!settings_.is_waited_for || is_stalled_ == was_stalled) return;
  if (was_stalled) {
    log::info("{} takes records again, and senders wait for it", status.path());
  } else {
    log::error("{} has taken nothing for {} s: senders no longer wait for it, and it may lose records", status.path(),
               patience.count());
  }
  settings_.on_progress();
}

void FileSink::close(const Task& done) {
  if (on_closed_) return;
  on_closed_ = done;
  enqueue({});
}

}  // namespace mx::control
