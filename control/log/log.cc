#include "control/log/log.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <poll.h>
#include <strings.h>
#include <unistd.h>

#include <charconv>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "control/log/open_output.h"
#include "multiplexer/Logging.pb.h"
#include "proto/bounds.h"
#include "proto/delimited.h"
#include "proto/text.h"

namespace mx::log {
namespace {

using WallClock = std::chrono::system_clock;

constexpr std::size_t kMaxWaitingBytes = 4 * proto::kMiB;
// Least verbose first: a level's place is its number for --verbosity.
constexpr std::pair<Level, const char*> kLevels[] = {
    {Level::kError, "ERROR"}, {Level::kWarning, "WARNING"}, {Level::kInfo, "INFO"}, {Level::kDebug, "DEBUG"}};

const char* name_of(Level level) {
  return std::find_if(std::begin(kLevels), std::end(kLevels), [&](auto each) { return each.first == level; })->second;
}

std::optional<unsigned> whole_number(const std::string& text) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

Level least_level(const Flags& flags) {
  if (!flags.verbosity) return Level::kInfo;
  if (const auto number = whole_number(*flags.verbosity)) return kLevels[std::min(*number, 3U)].first;
  for (const auto& [level, name] : kLevels) {
    if (strcasecmp(flags.verbosity->c_str(), name) == 0) return level;
  }
  throw std::runtime_error("--verbosity (or MX_LOG_VERBOSITY) is error, warning, info or debug, or 0 to 3, not " +
                           proto::in_quotes(*flags.verbosity));
}

bool wants_json(const Flags& flags) {
  if (!flags.format || flags.format == "text" || flags.format == "json") return flags.format == "json";
  throw std::runtime_error("--log-format is text or json, not " + proto::in_quotes(*flags.format));
}

std::optional<int> given_descriptor(const Flags& flags) {
  if (!flags.descriptor) return std::nullopt;
  const int descriptor = static_cast<int>(whole_number(*flags.descriptor).value_or(-1));
  const int mode = fcntl(descriptor, F_GETFL);
  if (mode >= 0 && (mode & O_ACCMODE) != O_RDONLY) return descriptor;
  throw std::runtime_error("--logging-fd " + proto::in_quotes(*flags.descriptor) + " is not open for writing");
}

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

class Output {
 public:
  Output(std::string program, const Flags& flags)
      : least(least_level(flags)), program_(std::move(program)), json_(wants_json(flags)) {
    if (const auto descriptor = given_descriptor(flags)) streams_.push_back(*descriptor);
    if (flags.file) {
      file_ = open_output(*flags.file, 0, 0666, [&] {
        const std::string text = "waiting for a reader of the pipe " + proto::printable(*flags.file);
        if (least <= Level::kInfo) write_all(STDERR_FILENO, as_text({Level::kInfo, WallClock::now(), text}));
      });
      if (file_ < 0) throw std::system_error(errno, std::generic_category(), "--logging-file " + *flags.file);
      streams_.push_back(file_);
    }
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  ~Output() {
    thread_ = {};
    if (file_ >= 0) close(file_);
  }

  void add(Level level, std::string_view text) {
    const std::lock_guard lock(mutex_);
    if (waiting_bytes_ > kMaxWaitingBytes) return void(++lost_lines_);
    waiting_bytes_ += sizeof(Line) + text.size();
    waiting_.push_back({level, WallClock::now(), std::string(text)});
    arrived_.notify_one();
  }

  const Level least;

 private:
  struct Line {
    Level level;
    WallClock::time_point time;
    std::string text;
  };

  void run(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "mx-log");
    std::unique_lock lock(mutex_);
    while (arrived_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
      std::vector<Line> lines = std::exchange(waiting_, {});
      waiting_bytes_ = 0;
      if (const std::uint64_t lost = std::exchange(lost_lines_, 0)) {
        lines.push_back({Level::kError, WallClock::now(), fmt::format("{} lines lost: the log is too slow", lost)});
      }
      lock.unlock();
      emit(lines);
      lock.lock();
    }
  }

  void emit(std::vector<Line>& lines) {
    std::string text;
    std::string binary;
    for (Line& line : lines) {
      line.text = proto::printable(line.text);
      text += as_text(line);
      if (!streams_.empty()) proto::append_delimited(binary, as_entry(line));
    }
    write_all(STDERR_FILENO, text);
    std::erase_if(streams_, [&](int stream) {
      if (write_all(stream, binary)) return false;
      add(Level::kError, fmt::format("the binary log ends here: {}", std::strerror(errno)));
      return true;
    });
  }

  std::string as_text(const Line& line) const {
    const auto microseconds = line.time.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000;
    const std::string time = fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(WallClock::to_time_t(line.time)), microseconds);
    if (!json_) return fmt::format("{} {} {}\n", time, name_of(line.level), line.text);
    return fmt::format(R"({{"time":"{}","level":"{}","text":"{}"}})", time, name_of(line.level),
                       proto::escaped(line.text)) +
           '\n';
  }

  logging::LogEntry as_entry(const Line& line) {
    logging::LogEntry entry;
    entry.set_id(random_());
    entry.set_timestamp(WallClock::to_time_t(line.time));
    entry.set_context(program_);
    entry.set_level(static_cast<std::uint32_t>(line.level));
    entry.set_text(line.text);
    entry.set_pid(getpid());
    entry.set_version(MX_VERSION);
    return entry;
  }

  const std::string program_;
  const bool json_;
  int file_ = -1;

  // The writing thread's.
  std::vector<int> streams_;
  std::mt19937_64 random_{std::random_device()()};

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::vector<Line> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::uint64_t lost_lines_ = 0;

  std::jthread thread_;
};

Output* output = nullptr;

}  // namespace

void check(const Flags& flags) {
  least_level(flags);
  wants_json(flags);
  given_descriptor(flags);
}

Session::Session(const std::string& program, const Flags& flags) { output = new Output(program, flags); }

Session::~Session() { delete std::exchange(output, nullptr); }

bool enabled(Level level) { return output != nullptr && level >= output->least; }

void write(Level level, std::string_view text) {
  if (enabled(level)) output->add(level, text);
}

}  // namespace mx::log
