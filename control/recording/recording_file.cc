#include "control/recording/recording_file.h"

#include <fcntl.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <sys/file.h>

#include <climits>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "control/log/log.h"
#include "control/log/open_output.h"
#include "multiplexer/Recording.pb.h"
#include "proto/delimited.h"

namespace mx::control {
namespace {

off_t start_of_next_page(off_t offset) { return (offset + 4095) / 4096 * 4096; }

std::string gap_record(std::uint64_t timestamp_us, std::optional<std::uint64_t> records) {
  multiplexer::Record record;
  record.set_timestamp_us(timestamp_us);
  multiplexer::RecordingGap* const gap = record.mutable_gap();
  if (records) gap->set_records(*records);
  std::string bytes;
  proto::append_delimited(bytes, record);
  return bytes;
}

// A power cut can leave zeros where the last pages should be.
bool is_zeros_from(const std::string& path, off_t offset) {
  std::ifstream file(path, std::ios::binary);
  file.seekg(offset);
  return file.peek() == 0 && std::all_of(std::istreambuf_iterator<char>(file), {}, [](char byte) { return byte == 0; });
}

// Every record that the broker writes begins with its timestamp, which tells a torn header from a short text.
bool begins_like_a_record(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return file.ignore(1).get() == static_cast<int>(proto::number_tag(multiplexer::Record::kTimestampUsFieldNumber));
}

}  // namespace

RecordingFile::RecordingFile(std::string path, Mode mode) : path_(std::move(path)) {
  const std::string failure = "cannot record to " + path_;
  const int file = log::open_output(path_, mode == Mode::kCreate ? O_EXCL : 0, 0640,
                                    [this] { log::info("waiting for a reader of the pipe {}", path_); });
  file_ = Descriptor(or_throw(file, failure));
  // A write to a pipe returns only when all of it is taken, so a slow reader would look like one that has stopped.
  if (std::filesystem::is_fifo(path_)) write_bytes_ = PIPE_BUF;
  if (mode == Mode::kCreate || !std::filesystem::is_regular_file(path_)) return;

  if (flock(file_.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
    throw std::runtime_error(failure + ": another broker is recording to it");
  }
  size_bytes_ = end_of_whole_records();
  if (const off_t torn_bytes = lseek(file_.get(), 0, SEEK_END) - size_bytes_) {
    // A damaged length in the middle of the file looks the same, so what is cut is kept.
    log::warning("moving a torn tail of {0} bytes from {1} to {1}.torn", torn_bytes, path_);
    std::ifstream tail(path_, std::ios::binary);
    std::ofstream kept(path_ + ".torn", std::ios::binary | std::ios::app);
    if (!(kept << tail.seekg(size_bytes_).rdbuf() << std::flush)) {
      log::error("the torn tail is lost: cannot write {}.torn: {}", path_, std::strerror(errno));
    }
    or_throw(ftruncate(file_.get(), size_bytes_), failure);
  }
}

off_t RecordingFile::end_of_whole_records() const {
  const Descriptor file(or_throw(open(path_.c_str(), O_RDONLY | O_CLOEXEC), path_));
  google::protobuf::io::FileInputStream stream(file.get());
  multiplexer::Record record;
  for (off_t end = 0;; end = stream.ByteCount()) {
    const proto::ReadResult result = proto::read_delimited(stream, record);
    if (stream.GetErrno() != 0) throw std::system_error(stream.GetErrno(), std::generic_category(), path_);
    const bool is_record = end == 0 ? record.has_header() : record.ByteSizeLong() > 0;
    if (result == proto::ReadResult::kMessage && is_record) continue;
    const bool is_torn = result == proto::ReadResult::kTorn && (end > 0 || begins_like_a_record(path_));
    if (result == proto::ReadResult::kEnd || is_torn ||
        (end > 0 && (is_zeros_from(path_, end) || is_zeros_from(path_, start_of_next_page(end)))))
      return end;
    throw std::runtime_error(
        fmt::format("cannot record to {}: {}; move it away, or name another file", path_,
                    end == 0 ? "it is not a recording" : fmt::format("it is damaged at byte {}", end)));
  }
}

WholeRecords RecordingFile::append(const Gap& gap, std::string_view records, std::uint64_t count) {
  unmarked_records_ += gap.records;
  const std::size_t gap_bytes = failure_.empty() ? write_gap(gap.timestamp_us) : 0;
  const WholeRecords written = failure_.empty() ? write_records(records, count) : WholeRecords{};
  unmarked_records_ += count - written.count;
  return {gap_bytes + written.bytes, written.count};
}

// The second gap has no number, since nobody counts what is routed after the recording has ended.
void RecordingFile::mark_failure(std::uint64_t timestamp_us) {
  if (failure_.empty()) return;
  write_gap(timestamp_us);
  write_records(gap_record(timestamp_us, std::nullopt), 1);
}

std::size_t RecordingFile::write_gap(std::uint64_t timestamp_us) {
  if (unmarked_records_ == 0) return 0;
  const WholeRecords written = write_records(gap_record(timestamp_us, unmarked_records_), 1);
  if (written.count == 1) unmarked_records_ = 0;
  return written.bytes;
}

WholeRecords RecordingFile::write_records(std::string_view records, std::uint64_t count) {
  constexpr std::size_t kRoomForGapsBytes = 48;
  for (std::size_t done_bytes = 0; done_bytes < records.size();) {
    const std::string_view piece = records.substr(done_bytes, write_bytes_);
    const ssize_t written = write(file_.get(), piece.data(), piece.size());
    if (written < 0 && errno != EINTR) {
      failure_ = std::strerror(errno);
      const WholeRecords kept = whole_records_within(records, done_bytes - std::min(done_bytes, kRoomForGapsBytes));
      size_bytes_ += static_cast<off_t>(kept.bytes);
      std::ignore = ftruncate(file_.get(), size_bytes_);  // a pipe cannot be cut
      return kept;
    }
    done_bytes += std::max<ssize_t>(written, 0);
    progress_->fetch_add(1, std::memory_order_relaxed);
  }
  size_bytes_ += static_cast<off_t>(records.size());
  return {records.size(), count};
}

}  // namespace mx::control
