#include "control/log/writer.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "proto/bounds.h"

namespace mx::log {

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR && errno != EAGAIN) return false;
    pollfd room{descriptor, POLLOUT, 0};
    if (written < 0) poll(&room, 1, -1);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return true;
}

std::shared_ptr<Writer> Writer::start(Destination destination) {
  auto writer = std::make_shared<Writer>(std::move(destination));
  std::thread([writer] { writer->run(); }).detach();
  return writer;
}

void Writer::add(const Line& line) {
  constexpr std::size_t kMaxWaitingBytes = 4 * proto::kMiB;
  const std::lock_guard lock(mutex_);
  if (waiting_bytes_ > kMaxWaitingBytes) return void(++lost_lines_);
  waiting_bytes_ += sizeof line + line.text.size();
  waiting_.push_back(line);
  changed_.notify_all();
}

void Writer::reopen() {
  const std::lock_guard lock(mutex_);
  reopening_ = true;
  changed_.notify_all();
}

void Writer::finish(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  finishing_ = true;
  changed_.notify_all();
  changed_.wait_until(lock, deadline, [this] { return finished_; });
}

void Writer::run() {
  pthread_setname_np(pthread_self(), "mx-log");
  sigset_t signals;  // a closed pipe and a file size limit are then errors of the write
  sigemptyset(&signals);
  for (const int signal : {SIGPIPE, SIGXFSZ}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  std::unique_lock lock(mutex_);
  while (!finishing_ || !waiting_.empty()) {
    changed_.wait(lock, [this] { return !waiting_.empty() || reopening_ || finishing_; });
    std::vector<Line> lines = std::exchange(waiting_, {});
    waiting_bytes_ = 0;
    if (const std::uint64_t lost = std::exchange(lost_lines_, 0)) {
      lines.push_back({Level::kError, fmt::format("{} lines lost: the log is too slow", lost)});
    }
    const bool reopening = std::exchange(reopening_, false);
    lock.unlock();
    if (reopening && !destination_.path.empty()) open_again();
    if (!torn_) emit(lines);
    lock.lock();
  }
  finished_ = true;
  changed_.notify_all();
}

void Writer::open_again() {
  // Without O_NONBLOCK a named pipe would wait for a reader.
  const int file = open(destination_.path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
  if (file < 0) {
    const char* const cause = std::strerror(errno);
    return destination_.on_failure(
        fmt::format("cannot reopen {}, so the old file stays: {}", destination_.path, cause));
  }
  destination_.file = Descriptor(file);
  destination_.descriptor = file;
  torn_ = torn_ && lseek(file, 0, SEEK_END) > 0;
}

void Writer::emit(const std::vector<Line>& lines) {
  std::string bytes;
  for (const Line& line : lines) bytes += destination_.format(line);
  if (write_all(destination_.descriptor, bytes) || !destination_.on_failure) return;
  torn_ = true;
  destination_.on_failure(fmt::format("the binary log ends here: {}", std::strerror(errno)));
}

}  // namespace mx::log
