// Gathers records for a file, and has a worker write them. Control thread.
#pragma once

#include <deque>

#include "control/recording/recording_file.h"
#include "control/recording/sink.h"
#include "multiplexer/Recording.pb.h"

namespace mx::control {

class FileSink final : public Sink, public std::enable_shared_from_this<FileSink> {
 public:
  static constexpr Duration kTick = std::chrono::milliseconds(500);

  struct Settings {
    std::uint32_t payload_limit = 0;
    std::uint64_t max_bytes = 0;                           // 0 is no limit
    bool is_waited_for = false;                            // by senders, while it makes progress
    std::function<void()> on_progress;                     // also when it stalls
    std::function<void(const std::string& cause)> on_end;  // it can take no more: the size limit, or the disk
  };

  FileSink(Context& context, std::shared_ptr<RecordingFile> file, Settings settings);

  void add_batch(const SharedBatch& batch) override;
  void add_events(std::string_view records, std::uint64_t count) override;
  bool holds_senders() const override { return settings_.is_waited_for && !is_stalled_; }

  std::uint64_t progress() const { return progress_->load(std::memory_order_relaxed); }

  // Has what is gathered written, and sees whether the disk gets on. Every kTick.
  void tick();
  // `done` runs when everything is written and the file is closed. A second call does nothing.
  void close(const Task& done);

  // Its path, label, start and cause of stopping are the keeper's to set; its bytes and records are on disk.
  multiplexer::RecordingStatus status;

 private:
  static constexpr std::size_t kWriteFromBytes = 256 * proto::kKiB;
  static constexpr std::size_t kMaxBytesWithWorker = proto::kMiB;
  static constexpr std::size_t kMaxWaitingBatchBytes = 24 * proto::kMiB;  // leaves taps a part of SharedState::records
  static constexpr std::size_t kMaxWaitingEventBytes = 4 * proto::kMiB;
  static constexpr std::chrono::seconds kPatience{5};
  static constexpr std::chrono::seconds kPatienceInAStop{1};  // what held senders have sent is lost when routing ends

  // A gap, then a batch or events. Batches are written out only as the worker takes them, since one can make gigabytes.
  struct Waiting {
    std::size_t event_bytes() const { return batch ? 0 : sizeof(Waiting) + events.size(); }

    Gap gap;
    SharedBatch batch;
    std::string events;
    std::uint64_t count = 0;
    std::uint64_t gathered = 0;
  };

  bool takes_records() const { return !on_closed_ && room_bytes_ > 0; }
  void drop(std::uint64_t count, std::uint64_t timestamp_us);
  void enqueue(Waiting waiting);
  void gather();
  void gather_from(Waiting& waiting);
  void flush();
  void on_written(std::size_t bytes, std::uint64_t count, WholeRecords written, const std::string& failure);
  void watch_progress();

  std::shared_ptr<RecordingFile> file_;
  const std::shared_ptr<const RecordingFile::Progress> progress_ = file_->progress();
  const Settings settings_;
  std::uint64_t room_bytes_;
  Task on_closed_;

  Gap gap_;  // behind all that waits
  std::deque<Waiting> waiting_;
  std::size_t waiting_batch_bytes_ = 0;
  std::size_t waiting_event_bytes_ = 0;

  // The next write.
  Gap gathered_gap_;
  std::string gathered_;
  std::uint64_t gathered_count_ = 0;

  std::size_t bytes_with_worker_ = 0;
  std::uint64_t last_progress_ = 0;
  Duration idle_{};  // counted in ticks, of which a pause of the whole broker makes only one
  bool is_stalled_ = false;
};

}  // namespace mx::control
