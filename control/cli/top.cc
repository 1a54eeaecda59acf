// `top`: one broker's rates, from the difference between two readings of its monitor. Main thread.
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "control/cli/commands.h"
#include "control/cli/interrupt.h"
#include "control/cli/monitor_client.h"
#include "control/cli/output.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

struct TopFlags {
  std::string monitor = kDefaultMonitor;
  double interval = 1;
  double timeout = 5;
  std::uint64_t count = 0;
  std::uint32_t rows = 10;
  bool json = false;
};

struct Reading {
  Metrics metrics;
  Deadline time;
  Json peers;

  // The sums of a metric's series, by the value of one label.
  std::map<std::string, double> by(const std::string& name, const std::string& label) const {
    std::map<std::string, double> sums;
    const auto found = metrics.find(name);
    if (found == metrics.end()) return sums;
    for (const Sample& sample : found->second) {
      sums[sample.labels.contains(label) ? sample.labels.at(label) : ""] += sample.value;
    }
    return sums;
  }

  double total(const std::string& name) const { return by(name, "")[""]; }

  std::string label_of(const std::string& name, const std::string& label) const {
    const auto values = by(name, label);
    return values.empty() ? "" : values.begin()->first;
  }
};

class Rates {
 public:
  Rates(const Reading& before, const Reading& now)
      : before_(before), now_(now), seconds_(std::chrono::duration<double>(now.time - before.time).count()) {}

  // What `top --json` prints, and what the screen is drawn from.
  Json view(std::size_t rows) const {
    return {{"version", now_.label_of("mx_build_info", "version")},
            {"rules_fingerprint", now_.label_of("mx_rules_info", "fingerprint")},
            {"rules_file_failing", now_.total("mx_rules_file_failing") > 0},
            {"stopping", now_.total("mx_stopping") > 0},
            {"recording", now_.total("mx_recording_active") > 0},
            {"seconds", seconds_},
            {"peer_count", now_.peers.size()},
            {"received_per_second", by("mx_messages_received_total", "")[""]},
            {"received_bytes_per_second", by("mx_received_bytes_total", "")[""]},
            {"delivered_per_second", by("mx_messages_delivered_total", "")[""]},
            {"dropped_per_second", by("mx_messages_dropped_total", "reason")},
            {"queued_messages", now_.total("mx_queued_messages")},
            {"memory_used_bytes", now_.total("mx_memory_used_bytes")},
            {"memory_limit_bytes", now_.total("mx_memory_limit_bytes")},
            {"shard_busy", by("mx_shard_busy_seconds_total", "shard")},
            {"types", busiest(types(), rows)},
            {"peers", busiest(peers(), rows)}};
  }

 private:
  using Ranked = std::vector<std::pair<double, Json>>;

  // A counter that went down began again at 0: the broker restarted, or the peer reconnected.
  double rate(double before, double now) const { return (now >= before ? now - before : now) / seconds_; }

  std::map<std::string, double> by(const std::string& name, const std::string& label) const {
    auto earlier = before_.by(name, label);
    auto rates = now_.by(name, label);
    for (auto& [value, amount] : rates) amount = rate(earlier[value], amount);
    return rates;
  }

  Ranked types() const {
    auto bytes = by("mx_bytes_by_type_total", "type");
    auto dropped = by("mx_messages_dropped_total", "type");
    Ranked ranked;
    for (const auto& [type, messages] : by("mx_messages_by_type_total", "type")) {
      if (messages + dropped[type] == 0) continue;
      ranked.emplace_back(messages + dropped[type], Json{{"type", type},
                                                         {"per_second", messages},
                                                         {"bytes_per_second", bytes[type]},
                                                         {"dropped_per_second", dropped[type]}});
    }
    return ranked;
  }

  Ranked peers() const {
    std::map<std::string, const Json*> earlier;
    for (const Json& peer : before_.peers) earlier[peer["id"].get<std::string>()] = &peer;
    Ranked ranked;
    for (const Json& peer : now_.peers) {
      const Json* was = earlier[peer["id"].get<std::string>()];
      Json row{{"id", peer["id"]}, {"type_name", peer["type_name"]}, {"queued_messages", peer.at("queued_messages")}};
      double activity = row["queued_messages"].get<double>();
      for (const std::string count : {"received", "sent", "dropped"}) {
        const std::string field = count + "_messages";
        const double per_second = rate(was == nullptr ? 0 : was->value(field, 0.0), peer.value(field, 0.0));
        row[count + "_per_second"] = per_second;
        activity += per_second;
      }
      ranked.emplace_back(activity, std::move(row));
    }
    return ranked;
  }

  static Json busiest(Ranked ranked, std::size_t rows) {
    std::stable_sort(ranked.begin(), ranked.end(), [](auto& one, auto& other) { return one.first > other.first; });
    Json list = Json::array();
    for (std::size_t at = 0; at < std::min(rows, ranked.size()); ++at) list.push_back(std::move(ranked[at].second));
    return list;
  }

  const Reading& before_;
  const Reading& now_;
  double seconds_;
};

std::string amount_in(const Json& object, const char* field) { return format_quantity(object[field].get<double>()); }
std::string word_in(const Json& object, const char* field) { return object[field].get<std::string>(); }

std::string draw_summary(const std::string& address, const Json& view) {
  std::string title = fmt::format("mxd {} at {}, rules {}, {} peers", word_in(view, "version"), address,
                                  word_in(view, "rules_fingerprint"), amount_in(view, "peer_count"));
  if (view["rules_file_failing"].get<bool>()) title += ", RULES FILE FAILING";
  if (view["recording"].get<bool>()) title += ", recording";
  if (view["stopping"].get<bool>()) title += ", STOPPING";
  std::string drops;
  for (const auto& reason : view["dropped_per_second"].items()) {
    const double per_second = reason.value().get<double>();
    if (per_second > 0) drops += fmt::format("{} {}/s  ", reason.key(), format_quantity(per_second));
  }
  std::string shards;
  for (const auto& shard : view["shard_busy"].items()) {
    shards += fmt::format("{}: {:.0f}%  ", shard.key(), 100 * std::min(shard.value().get<double>(), 1.0));
  }
  return fmt::format(
      "{}\nmessages  {}/s in ({}B/s), {}/s out, {} queued\ndropped   {}\nbusy      {}\nmemory    {}B of {}B\n",
      proto::printable(title), amount_in(view, "received_per_second"), amount_in(view, "received_bytes_per_second"),
      amount_in(view, "delivered_per_second"), amount_in(view, "queued_messages"),
      drops.empty() ? "none" : proto::printable(drops), proto::printable(shards), amount_in(view, "memory_used_bytes"),
      amount_in(view, "memory_limit_bytes"));
}

std::string draw_screen(const std::string& address, const Json& view) {
  Table types({"MESSAGE TYPE", ">MESSAGES/S", ">BYTES/S", ">DROPPED/S"});
  for (const Json& type : view["types"]) {
    types.add({word_in(type, "type"), amount_in(type, "per_second"), amount_in(type, "bytes_per_second"),
               amount_in(type, "dropped_per_second")});
  }
  Table peers({"PEER TYPE", "ID", ">FROM IT/S", ">TO IT/S", ">DROPPED/S", ">QUEUED"});
  for (const Json& peer : view["peers"]) {
    peers.add({word_in(peer, "type_name"), word_in(peer, "id"), amount_in(peer, "received_per_second"),
               amount_in(peer, "sent_per_second"), amount_in(peer, "dropped_per_second"),
               amount_in(peer, "queued_messages")});
  }
  return draw_summary(address, view) + "\n" + types.text() + "\n" + peers.text();
}

// Overwrites in place, which does not flicker, with line wrap off, so that a narrow window cuts the lines.
void show_on_terminal(const std::string& screen) {
  winsize window{};
  int rows_left = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0 ? window.ws_row : INT32_MAX;
  std::string frame = "\x1b[H\x1b[?7l";
  std::istringstream lines(screen);
  for (std::string line; --rows_left > 0 && std::getline(lines, line);) frame += line + "\x1b[K\n";
  print(frame + "\x1b[J\x1b[?7h");
}

Reading read_monitor(const MonitorClient& monitor) {
  return {.metrics = monitor.metrics(), .time = Deadline::clock::now(), .peers = monitor.peers()};
}

int run_top(const TopFlags& flags) {
  const MonitorClient monitor(flags.monitor, flags.timeout);
  const bool live = !flags.json && ::isatty(STDOUT_FILENO) != 0;
  Reading before = read_monitor(monitor);
  catch_interrupts();
  for (std::uint64_t shown = 0; flags.count == 0 || shown < flags.count; ++shown) {
    const Deadline next = deadline_in(flags.interval);
    while (!interrupted() && !has_passed(next)) wait_until(next);
    if (interrupted()) break;
    try {
      Reading now = read_monitor(monitor);
      const Json view = Rates(before, now).view(flags.rows);
      before = std::move(now);
      if (flags.json) {
        print_json(view);
      } else {
        const std::string screen = draw_screen(monitor.address(), view);
        live ? show_on_terminal(screen) : print_line(screen);
      }
    } catch (const std::runtime_error& error) {
      if (!live || flags.count != 0) throw;
      show_on_terminal(proto::printable(error.what()));  // someone who watches a restart wants to see it come back
    }
    flush_output();
  }
  return kSucceeded;
}

}  // namespace

void add_top_command(Command& program) {
  const auto flags = std::make_shared<TopFlags>();
  Command top = program.subcommand("top", "Watch a broker's rates, drops, shards and busiest peers");
  top.details("On a terminal it redraws until Ctrl-C; elsewhere it prints one screen after another.");
  top.text("-m,--monitor-address", "HOST:PORT", flags->monitor, "The broker's monitor");
  top.seconds("--interval", flags->interval, "The time between readings");
  top.number("-n,--count", flags->count, "End after this many screens", 1);
  top.number("--rows", flags->rows, "How many of the busiest types, and of the busiest peers");
  top.seconds("--timeout", flags->timeout, "How long to wait for the broker");
  top.toggle("--json", flags->json, "One JSON object for each screen");
  top.action([flags] { return run_top(*flags); });
}

}  // namespace mx::cli
