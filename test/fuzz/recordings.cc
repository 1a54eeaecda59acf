// Fuzz target: a file that --record is to append to. It is refused untouched, or cut to its whole records.
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <sys/mman.h>

#include "control/recording/recording_file.h"
#include "multiplexer/Recording.pb.h"
#include "proto/delimited.h"
#include "test/fuzz/targets.h"
#include "test/rig/client.h"

namespace mx::fuzz {
namespace {

using rig::require;

// Nothing, unless it is whole records to its end.
std::optional<std::uint64_t> count_records(std::string_view bytes) {
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  multiplexer::Record record;
  for (std::uint64_t count = 0;; ++count) {
    const proto::ReadResult result = proto::read_delimited(stream, record);
    if (result == proto::ReadResult::kEnd) return count;
    if (result != proto::ReadResult::kMessage) return std::nullopt;
  }
}

void fuzz_recordings(std::string_view input) {
  const Descriptor file(or_throw(memfd_create("recording", MFD_CLOEXEC), "memfd_create"));
  const auto size = static_cast<off_t>(input.size());
  require(write(file.get(), input.data(), input.size()) == size, "cannot write the file");
  try {
    control::RecordingFile("/proc/self/fd/" + std::to_string(file.get()), control::RecordingFile::Mode::kAppend);
  } catch (const std::system_error&) {
    throw;
  } catch (const std::runtime_error&) {
    return require(lseek(file.get(), 0, SEEK_END) == size, "a file was refused and yet cut");
  }
  const std::string_view kept = input.substr(0, lseek(file.get(), 0, SEEK_END));
  const std::optional<std::uint64_t> count = count_records(kept);
  require(count.has_value(), "a torn record was kept");
  require(kept.size() == input.size() || !count_records(input), "whole records were cut off");
  require(control::whole_records_within(kept, kept.size()).count == count, "two readers count differently");
}

std::vector<std::string> recording_seeds() {
  std::string bytes;
  for (const char* const text : {
           "timestamp_us: 1 header { multiplexer_id: 1 rules_fingerprint: '0' label: 'l' }",
           "timestamp_us: 2 peer { kind: CONNECTED peer_id: 2 peer_type: 101 }",
           "timestamp_us: 3 routed { id: 3 type: 101 disposition: DELIVERED payload: 'payload' key: 'k' }",
           "timestamp_us: 4 rules { fingerprint: '1' path: 'p' }",
       }) {
    proto::append_delimited(bytes, rig::from_text<multiplexer::Record>(text));
  }
  return {bytes, bytes + std::string(9, '\0')};
}

}  // namespace

const Target kRecordings{"recordings", fuzz_recordings, recording_seeds};

}  // namespace mx::fuzz
