#include "control/recording/file_keeper.h"

#include <fmt/chrono.h>

#include "control/log/log.h"
#include "proto/text.h"

namespace mx::control {
namespace {

using multiplexer::RecordingControl;

constexpr std::uint64_t kDefaultMaxBytes = 1024 * proto::kMiB;

bool is_valid_label(const std::string& label) {
  return !label.empty() && label.size() <= 64 && std::all_of(label.begin(), label.end(), [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '_' || each == '-';
  });
}

}  // namespace

FileKeeper::FileKeeper(Context& context, Feed& feed) : context_(context), feed_(feed) {
  context.scheduler.every(FileSink::kTick, [this] {
    if (file_) file_->tick();
  });
  const Policy& policy = context.policy;
  if (policy.record_path.empty()) return;
  RecordingControl control;
  control.set_payload_limit(policy.record_payload_bytes);
  control.set_max_bytes(0);
  start(std::make_shared<RecordingFile>(policy.record_path, RecordingFile::Mode::kAppend), policy.record_path, control,
        /*is_waited_for=*/true);
}

void FileKeeper::start_on_demand(const RecordingControl& control, const Answer& answer) {
  if (!is_valid_label(control.label())) return answer("a label is 1 to 64 of A-Z, a-z, 0-9, _ and -");
  if (file_ || std::exchange(opening_file_, true)) return answer("a recording is running already");
  const std::uint64_t now_us = context_.shared.clock.microseconds_since_1970();
  const std::string path =
      fmt::format("{}/{}.{:%Y%m%dT%H%M%S}.{:06}Z.{}.rec", context_.policy.recording_folder, control.label(),
                  fmt::gmtime(static_cast<std::time_t>(now_us / 1'000'000)), now_us % 1'000'000, context_.broker_id());
  context_.scheduler.offload(Lane::kRecording, [this, path, control, answer]() -> Task {
    std::shared_ptr<RecordingFile> file;
    std::string error;
    try {
      file = std::make_shared<RecordingFile>(path, RecordingFile::Mode::kCreate);
    } catch (const std::runtime_error& failure) {
      error = failure.what();
    }
    return [this, path, control, answer, file, error] {
      opening_file_ = false;
      if (file) start(file, path, control, /*is_waited_for=*/false);
      answer(error);
    };
  });
}

void FileKeeper::start(std::shared_ptr<RecordingFile> file, const std::string& path, const RecordingControl& control,
                       bool is_waited_for) {
  // Every write is reported before the close is, so a sink that speaks is always `file_`.
  const auto on_end = [this](const std::string& cause) {
    stop(cause, [] {});
    file_->status.set_stopped(cause);
  };
  file_ = std::make_shared<FileSink>(
      context_, std::move(file),
      FileSink::Settings{control.payload_limit(), control.has_max_bytes() ? control.max_bytes() : kDefaultMaxBytes,
                         is_waited_for, std::bind_front(&Feed::review_senders, &feed_), on_end});
  file_->status.set_path(proto::printable(path));
  file_->status.set_label(control.label());
  file_->status.set_started_us(context_.shared.clock.microseconds_since_1970());
  context_.status.change([](Status& status) { status.recording = true; });
  log::info("recording to {}", path);
  feed_.begin(*file_, control.label());
  file_->tick();
  if (control.max_seconds() == 0) return;
  context_.scheduler.after(std::chrono::seconds(control.max_seconds()), [this, sink = std::weak_ptr(file_)] {
    if (sink.lock() == file_) stop("it reached max_seconds", [] {});
  });
}

void FileKeeper::stop(const std::string& cause, const Task& done) {
  if (!file_) return done();
  waiting_for_file_to_close_.push_back(done);
  if (file_->ending) return;
  file_->status.set_stopped(cause);
  feed_.end(*file_, [this, sink = std::weak_ptr(file_)] {
    if (sink.lock() == file_) close_file();
  });
}

void FileKeeper::close_file() {
  if (!file_) return;
  file_->close([this] {
    if (!file_) return;
    feed_.remove(*file_);
    last_file_ = file_->status;
    last_file_.set_dropped(std::exchange(file_, nullptr)->dropped());
    context_.status.change([](Status& status) { status.recording = false; });
    log::write(last_file_.dropped() > 0 ? log::Level::kError : log::Level::kInfo,
               fmt::format("recording to {} ended with {} records written and {} dropped: {}", last_file_.path(),
                           last_file_.records(), last_file_.dropped(), last_file_.stopped()));
    for (const Task& done : std::exchange(waiting_for_file_to_close_, {})) done();
  });
}

void FileKeeper::finish(const Task& done) {
  if (!file_) return done();
  waiting_for_file_to_close_.push_back(done);
  if (!std::exchange(file_->ending, true)) file_->status.set_stopped("the broker stopped");
  close_file();
}

multiplexer::RecordingStatus FileKeeper::status() const {
  multiplexer::RecordingStatus status = file_ ? file_->status : last_file_;
  status.set_recording(file_ != nullptr);
  if (file_) status.set_dropped(file_->dropped());
  return status;
}

}  // namespace mx::control
