#include "control/cli/top_view.h"

#include <fmt/core.h>

#include <algorithm>

#include "control/cli/output.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

using Ranked = std::vector<std::pair<double, Json>>;

Json busiest(Ranked ranked, std::size_t rows) {
  std::stable_sort(ranked.begin(), ranked.end(), [](auto& one, auto& other) { return one.first > other.first; });
  Json list = Json::array();
  for (std::size_t at = 0; at < std::min(rows, ranked.size()); ++at) list.push_back(std::move(ranked[at].second));
  return list;
}

double number_in(const Json& object, const char* field) { return object[field].get<double>(); }

double activity_of_type(const Json& type) {
  return number_in(type, "per_second") + number_in(type, "dropped_per_second");
}

double activity_of_peer(const Json& peer) {
  return number_in(peer, "queued_messages") + number_in(peer, "received_per_second") +
         number_in(peer, "sent_per_second") + number_in(peer, "dropped_per_second");
}

class Rates {
 public:
  Rates(const Reading& before, const Reading& now)
      : before_(before), now_(now), seconds_(std::chrono::duration<double>(now.time - before.time).count()) {}

  Json view(std::size_t rows) const {
    Ranked all_peers = peers();
    Json holding = Json::array();  // whatever `rows` says, since such a reader may be the least busy of all
    for (const auto& [activity, peer] : all_peers) {
      if (peer["held_senders"] > 0 || peer["held_share"] > 0) holding.push_back(peer);
    }
    return {{"monitor", now_.monitor},
            {"version", now_.label_of("mx_build_info", "version")},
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
            {"peers", busiest(std::move(all_peers), rows)},
            {"holding", std::move(holding)}};
  }

 private:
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
      const Json row{{"type", type},
                     {"per_second", messages},
                     {"bytes_per_second", bytes[type]},
                     {"dropped_per_second", dropped[type]}};
      ranked.emplace_back(activity_of_type(row), row);
    }
    return ranked;
  }

  Ranked peers() const {
    std::map<std::string, const Json*> earlier;
    for (const Json& peer : before_.peers) earlier[peer["id"].get<std::string>()] = &peer;
    Ranked ranked;
    for (const Json& peer : now_.peers) {
      const Json* was = earlier[peer["id"].get<std::string>()];
      const auto rate_of = [&](const std::string& field) {
        return rate(was == nullptr ? 0 : was->value(field, 0.0), peer.value(field, 0.0));
      };
      Json row{{"monitor", now_.monitor},
               {"id", peer["id"]},
               {"type_name", peer["type_name"]},
               {"queued_messages", peer.at("queued_messages")}};
      for (const std::string count : {"received", "sent", "dropped"})
        row[count + "_per_second"] = rate_of(count + "_messages");
      for (const char* field : {"name", "host", "pid", "sdk_version", "filters"}) {
        if (peer.contains(field)) row[field] = peer[field];
      }
      row["held_senders"] = peer.value("held_senders", 0U);
      row["held_share"] = std::min(rate_of("held_seconds"), 1.0);
      ranked.emplace_back(activity_of_peer(row), row);
    }
    return ranked;
  }

  const Reading& before_;
  const Reading& now_;
  double seconds_;
};

std::string amount_in(const Json& object, const char* field) { return format_quantity(number_in(object, field)); }
std::string word_in(const Json& object, const char* field) { return object[field].get<std::string>(); }

std::string remarks_on(const Json& view) {
  std::string remarks;
  if (view["rules_file_failing"].get<bool>()) remarks += ", RULES FILE FAILING";
  if (view["recording"].get<bool>()) remarks += ", recording";
  if (view["stopping"].get<bool>()) remarks += ", STOPPING";
  return remarks;
}

std::string draw_one_broker(const Json& view) {
  if (view.contains("error")) return "";
  const std::string title =
      fmt::format("mxd {} at {}, rules {}, {} peers{}", word_in(view, "version"), word_in(view, "monitor"),
                  word_in(view, "rules_fingerprint"), amount_in(view, "peer_count"), remarks_on(view));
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

std::string draw_brokers(const std::vector<Json>& views) {
  Table table(
      {"BROKER", "VERSION", "RULES", ">PEERS", ">IN/S", ">OUT/S", ">DROPPED/S", ">QUEUED", ">BUSIEST", ">MEMORY", ""});
  for (const Json& view : views) {
    if (view.contains("error")) {
      table.add({word_in(view, "monitor"), "DOWN"});
      continue;
    }
    double dropped = 0;
    for (const Json& per_second : view["dropped_per_second"]) dropped += per_second.get<double>();
    double busy = 0;
    for (const Json& share : view["shard_busy"]) busy = std::max(busy, std::min(share.get<double>(), 1.0));
    table.add({word_in(view, "monitor"), word_in(view, "version"), word_in(view, "rules_fingerprint"),
               amount_in(view, "peer_count"), amount_in(view, "received_per_second"),
               amount_in(view, "delivered_per_second"), format_quantity(dropped), amount_in(view, "queued_messages"),
               fmt::format("{:.0f}%", 100 * busy), amount_in(view, "memory_used_bytes") + "B",
               remarks_on(view).erase(0, 2)});
  }
  return table.text();
}

std::string draw_trouble(const std::vector<Json>& views) {
  std::string text;
  for (const Json& view : views) {
    if (view.contains("error")) text += proto::printable(word_in(view, "error")) + "\n";
    for (const Json& peer : view.value("holding", Json::array())) {
      text += fmt::format("HOLDING   {} ({:.0f}% of the time)\n", proto::printable(holding_notice(peer)),
                          100 * number_in(peer, "held_share"));
    }
  }
  return text;
}

std::string draw_types(const std::vector<Json>& views, std::size_t rows) {
  std::map<std::string, Json> sums;
  for (const Json& view : views) {
    for (const Json& type : view.value("types", Json::array())) {
      const auto [sum, is_first] = sums.try_emplace(word_in(type, "type"), type);
      if (is_first) continue;
      for (const char* field : {"per_second", "bytes_per_second", "dropped_per_second"}) {
        sum->second[field] = number_in(sum->second, field) + number_in(type, field);
      }
    }
  }
  Ranked ranked;
  for (const auto& [name, type] : sums) ranked.emplace_back(activity_of_type(type), type);
  Table table({"MESSAGE TYPE", ">MESSAGES/S", ">BYTES/S", ">DROPPED/S"});
  for (const Json& type : busiest(std::move(ranked), rows)) {
    table.add({word_in(type, "type"), amount_in(type, "per_second"), amount_in(type, "bytes_per_second"),
               amount_in(type, "dropped_per_second")});
  }
  return table.text();
}

std::string draw_peers(const std::vector<Json>& views, std::size_t rows) {
  Ranked ranked;
  for (const Json& view : views) {
    for (const Json& peer : view.value("peers", Json::array())) ranked.emplace_back(activity_of_peer(peer), peer);
  }
  const bool several = views.size() > 1;
  Table table({"PEER TYPE", "ID", ">FROM IT/S", ">TO IT/S", ">DROPPED/S", ">QUEUED", several ? "BROKER" : "", "NAME",
               "HOST", ">PID", "SDK", "FILTERS"});
  for (const Json& peer : busiest(std::move(ranked), rows)) {
    std::vector<std::string> cells{word_in(peer, "type_name"),
                                   word_in(peer, "id"),
                                   amount_in(peer, "received_per_second"),
                                   amount_in(peer, "sent_per_second"),
                                   amount_in(peer, "dropped_per_second"),
                                   amount_in(peer, "queued_messages"),
                                   several ? word_in(peer, "monitor") : ""};
    std::ranges::move(label_cells(peer), std::back_inserter(cells));
    table.add(std::move(cells));
  }
  return table.text();
}

}  // namespace

Json view_of(const Reading& before, const Reading& now, std::size_t rows) { return Rates(before, now).view(rows); }

std::string draw_screen(const std::vector<Json>& views, std::size_t rows) {
  return (views.size() == 1 ? draw_one_broker(views.front()) : draw_brokers(views)) + draw_trouble(views) + "\n" +
         draw_types(views, rows) + "\n" + draw_peers(views, rows);
}

}  // namespace mx::cli
