#include "control/log/log.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>

#include <random>

#include "control/log/open_output.h"
#include "control/log/writer.h"
#include "multiplexer/Logging.pb.h"
#include "proto/delimited.h"
#include "proto/text.h"

namespace mx::log {
namespace {

using WallClock = std::chrono::system_clock;

constexpr auto kTimeToFinish = std::chrono::seconds(1);
constexpr const char* kVerbosityForms = "error, warning, info or debug, 0 to 3, or a list such as DEBUG:LOW,INFO:ZERO";

void apply_verbosity_flag(const Flags& flags, Levels& levels) {
  if (!flags.verbosity || levels.apply_flag(*flags.verbosity)) return;
  throw std::runtime_error(
      fmt::format("--verbosity is {}, not {}", kVerbosityForms, proto::in_quotes(*flags.verbosity)));
}

bool wants_json(const Flags& flags) {
  if (!flags.format || flags.format == "text" || flags.format == "json") return flags.format == "json";
  throw std::runtime_error("--log-format is text or json, not " + proto::in_quotes(*flags.format));
}

std::optional<int> given_descriptor(const Flags& flags) {
  if (!flags.descriptor) return std::nullopt;
  int descriptor = -1;
  const int mode = absl::SimpleAtoi(*flags.descriptor, &descriptor) ? fcntl(descriptor, F_GETFL) : -1;
  if (mode >= 0 && (mode & O_ACCMODE) != O_RDONLY) return descriptor;
  throw std::runtime_error("--logging-fd " + proto::in_quotes(*flags.descriptor) + " is not open for writing");
}

std::string as_text(bool json, const Line& line) {
  const auto microseconds = line.time.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000;
  const std::string time = fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(WallClock::to_time_t(line.time)), microseconds);
  if (!json) return fmt::format("{} {} {}\n", time, name_of(line.level), line.text);
  return fmt::format(R"({{"time":"{}","level":"{}","text":"{}"}})", time, name_of(line.level),
                     proto::escaped(line.text)) +
         '\n';
}

std::string as_entry(const std::string& program, const Line& line) {
  thread_local std::mt19937_64 random{std::random_device()()};
  logging::LogEntry entry;
  entry.set_id(random());
  entry.set_timestamp(WallClock::to_time_t(line.time));
  entry.set_context(program);
  entry.set_level(static_cast<std::uint32_t>(line.level));
  entry.set_text(line.text);
  entry.set_pid(getpid());
  entry.set_version(MX_VERSION);
  std::string bytes;
  proto::append_delimited(bytes, entry);
  return bytes;
}

struct Output {
  Levels levels;
  std::vector<std::shared_ptr<Writer>> writers;  // standard error's last, since the others report to it
};

std::unique_ptr<Output> output;

}  // namespace

void check(const Flags& flags) {
  Levels levels(flags.default_level);
  apply_verbosity_flag(flags, levels);
  wants_json(flags);
  given_descriptor(flags);
}

Session::Session(const std::string& program, const Flags& flags) {
  Levels levels(flags.default_level);
  const char* const variable = std::getenv("MX_LOG_VERBOSITY");
  const bool is_variable_good = variable == nullptr || levels.apply_environment(variable);
  apply_verbosity_flag(flags, levels);
  const auto format = std::bind_front(as_text, wants_json(flags));

  std::vector<Writer::Destination> streams;
  if (const auto descriptor = given_descriptor(flags)) streams.push_back({.descriptor = *descriptor});
  if (flags.file) {
    const auto say_so = [&] {
      const std::string text = "waiting for a reader of the pipe " + proto::printable(*flags.file);
      if (levels.is_on(Level::kInfo)) write_all(STDERR_FILENO, format(Line{Level::kInfo, text}));
    };
    const int file = or_throw(open_output(*flags.file, 0, 0666, say_so), "--logging-file " + *flags.file);
    streams.push_back({.descriptor = file, .file = Descriptor(file), .path = *flags.file});
  }

  output = std::make_unique<Output>(Output{levels, {}});
  const auto standard_error = Writer::start({.descriptor = STDERR_FILENO, .format = format});
  for (Writer::Destination& stream : streams) {
    stream.format = std::bind_front(as_entry, program);
    stream.on_failure = [standard_error](const std::string& text) {
      standard_error->add({Level::kError, proto::printable(text)});
    };
    output->writers.push_back(Writer::start(std::move(stream)));
  }
  output->writers.push_back(standard_error);
  if (is_variable_good) return;
  // No reason to fail: the variable is shared with other programs, which may know other forms.
  standard_error->add({Level::kWarning, fmt::format("MX_LOG_VERBOSITY is ignored: it is {}, not {}", kVerbosityForms,
                                                    proto::in_quotes(variable))});
}

Session::~Session() {
  flush_for_exit();
  output.reset();
}

void flush_for_exit() {
  const auto deadline = std::chrono::steady_clock::now() + kTimeToFinish;
  for (const auto& writer : output->writers) writer->finish(deadline);
}

void reopen() {
  for (const auto& writer : output->writers) writer->reopen();
}

bool enabled(Level level) { return output && output->levels.is_on(level); }

void write(Level level, std::string_view text) {
  if (!enabled(level)) return;
  const Line line{level, proto::printable(text)};
  for (const auto& writer : output->writers) writer->add(line);
}

}  // namespace mx::log
