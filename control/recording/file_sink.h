// Gathers records for a file, and has a worker write them. Control thread.
#pragma once

#include "control/recording/recording_file.h"
#include "control/recording/sink.h"
#include "multiplexer/Recording.pb.h"

namespace mx::control {

class FileSink final : public Sink, public std::enable_shared_from_this<FileSink> {
 public:
  // `max_bytes` 0 is no limit. `on_end` is told why it can take no more: the size limit, or the disk.
  FileSink(Context& context, std::shared_ptr<RecordingFile> file, std::uint32_t payload_limit, std::uint64_t max_bytes,
           std::function<void(const std::string& cause)> on_end);

  void add(std::string_view records, std::uint64_t count) override;
  void flush();
  // `done` runs when everything is written and the file is closed.
  void close(const Task& done);

  // Its path, label, start and cause of stopping are the keeper's to set; its bytes and records are on disk.
  multiplexer::RecordingStatus status;

 private:
  static constexpr std::size_t kWriteFromBytes = 256 * proto::kKiB;
  static constexpr std::size_t kMaxBacklogBytes = 32 * proto::kMiB;

  void on_written(std::size_t bytes, std::uint64_t count, WholeRecords written, const std::string& failure);

  std::shared_ptr<RecordingFile> file_;
  std::uint64_t room_bytes_;
  std::function<void(const std::string&)> on_end_;
  std::string gathered_;
  std::uint64_t gathered_count_ = 0;
  std::size_t backlog_bytes_ = 0;  // with the worker
};

}  // namespace mx::control
