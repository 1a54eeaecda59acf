// Starts and ends the one recording that goes to a file. Control thread.
#pragma once

#include "control/recording/feed.h"
#include "control/recording/file_sink.h"

namespace mx::control {

class FileKeeper {
 public:
  using Answer = std::function<void(const std::string& error)>;

  // Starts --record, or throws std::runtime_error.
  FileKeeper(Context& context, Feed& feed);

  void start_on_demand(const multiplexer::RecordingControl& control, const Answer& answer);
  // For both, `done` runs when no file is open.
  void stop(const std::string& cause, const Task& done);
  void finish(const Task& done);  // once the shards have quit

  // Changes whenever the disk takes something.
  std::uint64_t progress() const { return file_ ? file_->progress() : 0; }

  // Of the running recording, or else of the last one.
  multiplexer::RecordingStatus status() const;

 private:
  void start(std::shared_ptr<RecordingFile> file, const std::string& path, const multiplexer::RecordingControl& control,
             bool is_waited_for);
  void close_file();

  Context& context_;
  Feed& feed_;
  bool opening_file_ = false;
  std::shared_ptr<FileSink> file_;
  std::vector<Task> waiting_for_file_to_close_;
  multiplexer::RecordingStatus last_file_;
};

}  // namespace mx::control
