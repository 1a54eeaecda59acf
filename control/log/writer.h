// One destination of the log, with a thread of its own, so that one that is blocked stalls nobody and no other
// destination. Any thread may call it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "control/log/levels.h"
#include "proto/descriptor.h"

namespace mx::log {

struct Line {
  Level level;
  std::string text;  // printable
  std::chrono::system_clock::time_point time = std::chrono::system_clock::now();
};

// Waits for room, also on a descriptor that does not block. False, with errno, if it takes no more.
bool write_all(int descriptor, std::string_view bytes);

// The thread shares the ownership, since it may be left behind in a write.
class Writer {
 public:
  struct Destination {
    int descriptor = -1;
    Descriptor file;   // owns `descriptor`, if it was opened from `path`
    std::string path;  // to reopen
    std::function<std::string(const Line&)> format;
    // With this, a failed write ends the output, since a reader could not find the entries after a torn one.
    std::function<void(const std::string&)> on_failure;
  };

  static std::shared_ptr<Writer> start(Destination destination);
  explicit Writer(Destination destination) : destination_(std::move(destination)) {}

  // When 4 MiB wait, further lines are counted instead.
  void add(const Line& line);
  // What is still unwritten goes to the file that the path names now.
  void reopen();
  // Waits until all is written, or until the deadline.
  void finish(std::chrono::steady_clock::time_point deadline);

 private:
  void run();
  void open_again();
  void emit(const std::vector<Line>& lines);

  // The thread's.
  Destination destination_;
  bool torn_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Line> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::uint64_t lost_lines_ = 0;
  bool reopening_ = false;
  bool finishing_ = false;
  bool finished_ = false;
};

}  // namespace mx::log
