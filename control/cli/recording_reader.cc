#include "control/cli/recording_reader.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>

#include "control/cli/output.h"
#include "proto/delimited.h"

namespace mx::cli {
namespace {

class RecordingReader {
 public:
  explicit RecordingReader(const std::string& path) : path_(path), stream_(open_for_reading(path)) {
    stream_.SetCloseOnDelete(true);
  }

  const multiplexer::Record& record() const { return record_; }
  const std::string& path() const { return path_; }
  const std::string& damage() const { return damage_; }
  std::uint64_t gaps() const { return gaps_; }
  bool breaks_off() const { return breaks_off_; }
  std::uint64_t missing_records() const { return missing_records_; }

  // False at the end, and at damage.
  bool advance() {
    const std::int64_t offset = stream_.ByteCount();
    proto::ReadResult result = proto::read_delimited(stream_, record_);
    // Almost any bytes parse as unknown fields, so a file must show at its start that it is a recording.
    if (result == proto::ReadResult::kMessage && offset == 0 && !looks_like_a_record()) {
      result = proto::ReadResult::kCorrupt;
    }
    if (stream_.GetErrno() != 0) {
      damage_ = std::string("cannot read it: ") + std::strerror(stream_.GetErrno());
    } else if (result == proto::ReadResult::kTorn) {
      damage_ = fmt::format("torn: it ends inside the record at byte {}", offset);
    } else if (result == proto::ReadResult::kCorrupt) {
      damage_ = offset == 0 ? "this is not a recording" : fmt::format("damaged: no record starts at byte {}", offset);
    }
    if (!damage_.empty() || result != proto::ReadResult::kMessage) return false;
    gaps_ += record_.gap().has_records() ? 1 : 0;
    breaks_off_ |= record_.has_gap() && !record_.gap().has_records();
    missing_records_ += record_.gap().records();
    // A file names its broker once, in the header; a tap's records each name theirs.
    if (record_.has_header()) broker_id_ = record_.header().multiplexer_id();
    if (!record_.has_multiplexer_id()) record_.set_multiplexer_id(broker_id_);
    return true;
  }

 private:
  static int open_for_reading(const std::string& path) {
    const int descriptor = path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) throw_errno("cannot open " + path);
    return descriptor;
  }

  bool looks_like_a_record() const {
    return record_.has_timestamp_us() && record_.event_case() != multiplexer::Record::EVENT_NOT_SET;
  }

  std::string path_;
  google::protobuf::io::FileInputStream stream_;
  multiplexer::Record record_;
  std::uint64_t broker_id_ = 0;
  std::string damage_;
  std::uint64_t gaps_ = 0;
  std::uint64_t missing_records_ = 0;
  bool breaks_off_ = false;
};

}  // namespace

std::vector<std::string> read_recordings(
    const std::vector<std::string>& paths,
    const std::function<bool(const multiplexer::Record&, const std::string&)>& take) {
  std::list<RecordingReader> readers(paths.begin(), paths.end());
  std::vector<RecordingReader*> unfinished;
  for (RecordingReader& reader : readers) {
    if (reader.advance()) unfinished.push_back(&reader);
  }
  while (!unfinished.empty()) {
    const auto earliest =
        std::min_element(unfinished.begin(), unfinished.end(), [](const auto* one, const auto* other) {
          return one->record().timestamp_us() < other->record().timestamp_us();
        });
    RecordingReader& reader = **earliest;
    if (!take(reader.record(), reader.path())) break;
    if (!reader.advance()) unfinished.erase(earliest);
  }
  std::vector<std::string> complaints;
  for (const RecordingReader& reader : readers) {
    if (reader.gaps() > 0) {
      complaints.push_back(fmt::format("{}: incomplete: {} records are missing, in {} gap{}", reader.path(),
                                       reader.missing_records(), reader.gaps(), reader.gaps() == 1 ? "" : "s"));
    }
    if (reader.breaks_off())
      complaints.push_back(reader.path() + ": incomplete: it broke off, and what it missed then is unknown");
    if (!reader.damage().empty()) complaints.push_back(reader.path() + ": " + reader.damage());
  }
  return complaints;
}

}  // namespace mx::cli
