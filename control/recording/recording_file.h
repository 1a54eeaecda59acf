// A recording on disk. One thread at a time, and never the control thread once the broker serves.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "control/recording/records.h"
#include "proto/descriptor.h"

namespace mx::control {

class RecordingFile {
 public:
  enum class Mode : std::uint8_t { kCreate, kAppend };

  // kAppend first cuts off a torn tail, and refuses a file that is no recording or is in use. Throws runtime_error.
  RecordingFile(std::string path, Mode mode);

  // Writes the gap, if it is one, and the records. Returns the bytes written, and how many of `records`. That is all,
  // unless failure() then says why not; the file is whole either way.
  WholeRecords append(const Gap& gap, std::string_view records, std::uint64_t count);
  // Ends a file that has failed with a gap for all that it lacks, if that still fits.
  void mark_failure(std::uint64_t timestamp_us);
  const std::string& failure() const { return failure_; }

  // Grows whenever the disk or the pipe takes something. For any thread, and it outlives the file.
  using Progress = std::atomic<std::uint64_t>;
  std::shared_ptr<const Progress> progress() const { return progress_; }

 private:
  off_t end_of_whole_records() const;
  WholeRecords write_records(std::string_view records, std::uint64_t count);
  std::size_t write_gap(std::uint64_t timestamp_us);

  const std::string path_;
  Descriptor file_;
  off_t size_bytes_ = 0;
  std::size_t write_bytes_ = 1 << 20;  // at a time
  std::string failure_;
  std::uint64_t unmarked_records_ = 0;
  const std::shared_ptr<Progress> progress_ = std::make_shared<Progress>(0);
};

}  // namespace mx::control
