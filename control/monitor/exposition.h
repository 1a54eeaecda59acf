// Writes Prometheus's text format. Any thread.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "proto/text.h"

namespace mx::control {

using Labels = std::vector<std::pair<std::string, std::string>>;

class Exposition {
 public:
  // Starts a metric: a counter if its name ends in _total, else a gauge, unless `type` says otherwise.
  Exposition& metric(std::string_view name, std::string_view help, std::string_view type = {}) {
    name_ = name;
    if (type.empty()) type = name.ends_with("_total") ? "counter" : "gauge";
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    return *this;
  }

  // Adds a series to the metric last started.
  template <typename Number>
  void value(Number number, const Labels& labels = {}, std::string_view suffix = {}) {
    text_.append(name_).append(suffix);
    char separator = '{';
    for (const auto& [label, text] : labels) {
      text_.append(1, std::exchange(separator, ',')).append(label).append("=\"").append(proto::escaped(text)) += '"';
    }
    text_ += fmt::format("{} {}\n", labels.empty() ? "" : "}", number);
  }

  const std::string& name() const { return name_; }
  std::string take_text() { return std::move(text_); }

 private:
  std::string text_;
  std::string name_;
};

}  // namespace mx::control
