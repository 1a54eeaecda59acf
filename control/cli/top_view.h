// What `top` shows: each broker's rates, from the difference between two readings of its monitor. Any thread.
#pragma once

#include "control/cli/interrupt.h"
#include "control/cli/monitor_client.h"

namespace mx::cli {

struct Reading {
  std::string monitor;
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

// What `top --json` prints for one broker, with its `rows` busiest types and peers.
Json view_of(const Reading& before, const Reading& now, std::size_t rows);

// One screen for all the views. One that has `error` stands for a broker that did not answer.
std::string draw_screen(const std::vector<Json>& views, std::size_t rows);

}  // namespace mx::cli
