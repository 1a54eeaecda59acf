// A device's configuration: text values by name. Any thread.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace multiplexer::device {

// A value comes from the first of three layers that has it: set(), the channel configuration, the defaults.
class Properties {
 public:
  using Values = std::map<std::string, std::string>;

  // A property that is also the flag --NAME of run_device().
  struct Flag {
    std::string name;
    std::string help;
  };

  void set(const std::string& key, std::string value);
  void set_defaults(const Values& values);
  void declare(const std::string& key, std::string default_value, std::string help);
  // Replaces the middle layer, which the device does each time it enters INITIALIZING DEVICE.
  void set_configured(Values values);

  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;

  // Each throws std::invalid_argument, naming the property, if it is missing or not of that kind.
  [[nodiscard]] std::string text(const std::string& key) const;
  [[nodiscard]] std::uint64_t integer(const std::string& key) const;  // 0 or more
  [[nodiscard]] double number(const std::string& key) const;
  [[nodiscard]] bool boolean(const std::string& key) const;  // true, false, 1 or 0

  // The items of a value separated by ';'. None if the property is missing or empty.
  [[nodiscard]] std::vector<std::string> list(const std::string& key) const;

  [[nodiscard]] Values all() const;
  [[nodiscard]] std::vector<Flag> flags() const;

 private:
  mutable std::mutex mutex_;
  Values set_;
  Values configured_;
  Values defaults_;
  std::vector<Flag> flags_;
};

}  // namespace multiplexer::device
