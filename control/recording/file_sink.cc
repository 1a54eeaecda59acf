#include "control/recording/file_sink.h"

namespace mx::control {

FileSink::FileSink(Context& context, std::shared_ptr<RecordingFile> file, std::uint32_t payload_limit,
                   std::uint64_t max_bytes, std::function<void(const std::string&)> on_end)
    : Sink(context, payload_limit),
      file_(std::move(file)),
      room_bytes_(max_bytes == 0 ? UINT64_MAX : max_bytes),
      on_end_(std::move(on_end)) {}

void FileSink::add(std::string_view records, std::uint64_t count) {
  if (!file_ || room_bytes_ == 0) return;
  if (backlog_bytes_ > kMaxBacklogBytes) return note_dropped(count);
  WholeRecords taken{records.size(), count};
  if (taken.bytes > room_bytes_) taken = whole_records_within(records, room_bytes_);
  room_bytes_ = taken.count < count ? 0 : room_bytes_ - taken.bytes;
  gathered_.append(records.substr(0, taken.bytes));
  gathered_count_ += taken.count;
  if (gathered_.size() >= kWriteFromBytes) flush();
  if (room_bytes_ == 0) on_end_("it reached max_bytes");
}

void FileSink::flush() {
  if (gathered_.empty()) return;
  backlog_bytes_ += gathered_.size();
  context_.scheduler.offload(Lane::kRecording,
                             [self = shared_from_this(), file = file_, records = std::exchange(gathered_, {}),
                              count = std::exchange(gathered_count_, 0)]() -> Task {
                               const WholeRecords written = file->append(records, count);
                               return std::bind_front(&FileSink::on_written, self, records.size(), count, written,
                                                      file->failure());
                             });
}

void FileSink::on_written(std::size_t bytes, std::uint64_t count, WholeRecords written, const std::string& failure) {
  backlog_bytes_ -= bytes;
  status.set_bytes(status.bytes() + written.bytes);
  status.set_records(status.records() + written.count);
  if (failure.empty()) return;
  note_dropped(count - written.count);
  on_end_("writing failed: " + failure);
}

void FileSink::close(const Task& done) {
  flush();
  context_.scheduler.offload(Lane::kRecording, [file = std::move(file_), done]() mutable {
    file.reset();
    return done;
  });
}

}  // namespace mx::control
