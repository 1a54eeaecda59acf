// `top`: reads the brokers' monitors again and again, and shows their rates. Main thread.
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <sstream>

#include "control/cli/commands.h"
#include "control/cli/output.h"
#include "control/cli/top_view.h"

namespace mx::cli {
namespace {

struct TopFlags {
  std::vector<std::string> monitors{kDefaultMonitor};
  double interval = 1;
  double timeout = 5;
  std::uint64_t count = 0;
  std::uint32_t rows = 10;
  bool json = false;
};

// Overwrites in place, which does not flicker, with line wrap off, so that a narrow window cuts the lines.
void show_on_terminal(const std::string& screen) {
  winsize window{};
  int rows_left = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0 ? window.ws_row : INT32_MAX;
  std::string frame = "\x1b[H\x1b[?7l";
  std::istringstream lines(screen);
  for (std::string line; --rows_left > 0 && std::getline(lines, line);) frame += line + "\x1b[K\n";
  print(frame + "\x1b[J\x1b[?7h");
}

struct Watched {
  MonitorClient monitor;
  std::optional<Reading> last;

  // Its first reading only sets where rates start from, and shows them as 0.
  Json look(std::size_t rows) {
    try {
      Reading now{monitor.address(), monitor.metrics(), Deadline::clock::now(), monitor.peers()};
      if (!last) (last = now)->time -= std::chrono::seconds(1);
      Json view = view_of(*last, now, rows);
      last = std::move(now);
      return view;
    } catch (const std::runtime_error& error) {
      return {{"monitor", monitor.address()}, {"error", error.what()}};
    }
  }
};

// All at once, so that one that hangs does not skew the times of the others.
std::vector<Json> look_at_all(std::vector<Watched>& brokers, std::size_t rows) {
  std::vector<std::future<Json>> pending;
  pending.reserve(brokers.size());
  for (Watched& broker : brokers) pending.push_back(std::async(std::launch::async, &Watched::look, &broker, rows));
  std::vector<Json> views;
  views.reserve(brokers.size());
  for (auto& view : pending) views.push_back(view.get());
  return views;
}

bool is_down(const Json& view) { return view.contains("error"); }

bool complain_if_all_down(const std::vector<Json>& views) {
  if (!std::all_of(views.begin(), views.end(), is_down)) return false;
  for (const Json& view : views) complain(view["error"].get<std::string>());
  return true;
}

int run_top(const TopFlags& flags) {
  std::vector<Watched> brokers;
  for (const std::string& address : flags.monitors) brokers.push_back({MonitorClient(address, flags.timeout)});
  const bool live = !flags.json && ::isatty(STDOUT_FILENO) != 0;
  const bool waits_for_restarts = live && flags.count == 0;
  // A sum over brokers needs the types that are not among the busiest of each.
  const std::size_t rows = flags.json || brokers.size() == 1 ? flags.rows : SIZE_MAX;
  if (complain_if_all_down(look_at_all(brokers, 0))) return kFailed;
  catch_interrupts();
  int status = kSucceeded;
  for (std::uint64_t shown = 0; flags.count == 0 || shown < flags.count; ++shown) {
    const Deadline next = deadline_in(flags.interval);
    while (!interrupted() && !has_passed(next)) wait_until(next);
    const std::vector<Json> views = interrupted() ? std::vector<Json>() : look_at_all(brokers, rows);
    if (interrupted()) return kSucceeded;
    if (!waits_for_restarts && complain_if_all_down(views)) return kFailed;
    if (std::any_of(views.begin(), views.end(), is_down)) status = kFailed;
    if (flags.json) {
      for (const Json& view : views) print_json(view);
    } else {
      const std::string screen = draw_screen(views, flags.rows);
      live ? show_on_terminal(screen) : print_line(screen);
    }
    flush_output();
  }
  return status;
}

}  // namespace

void add_top_command(Command& program) {
  const auto flags = std::make_shared<TopFlags>();
  Command top = program.subcommand("top", "Watch brokers' rates, drops, shards and busiest peers");
  top.details("On a terminal it redraws until Ctrl-C; elsewhere it prints one screen after another.");
  top.texts("-m,--monitor-address", "HOST:PORT", flags->monitors, "A broker's monitor; repeatable");
  top.seconds("--interval", flags->interval, "The time between readings");
  top.number("-n,--count", flags->count, "End after this many screens", 1);
  top.number("--rows", flags->rows, "How many of the busiest types, and of the busiest peers");
  top.seconds("--timeout", flags->timeout, "How long to wait for each broker");
  top.toggle("--json", flags->json, "One JSON object for each broker and screen");
  top.action([flags] { return run_top(*flags); });
}

}  // namespace mx::cli
