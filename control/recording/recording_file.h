// A recording on disk. One thread at a time, and never the control thread once the broker serves.
#pragma once

#include <string>

#include "control/recording/records.h"
#include "proto/descriptor.h"

namespace mx::control {

class RecordingFile {
 public:
  enum class Mode : std::uint8_t { kCreate, kAppend };

  // kAppend first cuts off a torn tail, and refuses a file that is no recording or is in use. Throws runtime_error.
  RecordingFile(std::string path, Mode mode);

  // Returns what was written. That is all of it, unless failure() then says why not; the file is whole either way.
  WholeRecords append(std::string_view records, std::uint64_t count);
  const std::string& failure() const { return failure_; }

 private:
  off_t end_of_whole_records() const;

  const std::string path_;
  Descriptor file_;
  off_t size_bytes_ = 0;
  std::string failure_;
};

}  // namespace mx::control
