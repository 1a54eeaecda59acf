// Stores a device's properties and reads them as typed values. Any thread.
#include "multiplexer/device/properties.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <stdexcept>

#include "client/libraries/device/split.h"

namespace multiplexer::device {
namespace {

[[noreturn]] void refuse_property(const std::string& key, const std::string& value, const char* kind) {
  throw std::invalid_argument(fmt::format("the property {} is {:?}, which is not {}", key, value, kind));
}

template <typename Number>
bool parse_whole_text(const std::string& text, Number& number) {
  const char* const end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, number);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace

void Properties::set(const std::string& key, std::string value) {
  const std::lock_guard lock(mutex_);
  set_[key] = std::move(value);
}

void Properties::set_defaults(const Values& values) {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, value] : values) {
    defaults_[key] = value;
  }
}

void Properties::declare(const std::string& key, std::string default_value, std::string help) {
  const std::lock_guard lock(mutex_);
  defaults_[key] = std::move(default_value);
  std::erase_if(flags_, [&](const Flag& flag) { return flag.name == key; });
  flags_.push_back({key, std::move(help)});
}

void Properties::set_configured(Values values) {
  const std::lock_guard lock(mutex_);
  configured_ = std::move(values);
}

std::optional<std::string> Properties::find(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  for (const Values* layer : {&set_, &configured_, &defaults_}) {
    if (const auto found = layer->find(key); found != layer->end()) {
      return found->second;
    }
  }
  return std::nullopt;
}

std::string Properties::text(const std::string& key) const {
  std::optional<std::string> value = find(key);
  if (!value) {
    throw std::invalid_argument(fmt::format("the property {} is not set", key));
  }
  return std::move(*value);
}

std::uint64_t Properties::integer(const std::string& key) const {
  const std::string value = text(key);
  std::uint64_t result = 0;
  if (!parse_whole_text(value, result)) {
    refuse_property(key, value, "a whole number of 0 or more");
  }
  return result;
}

double Properties::number(const std::string& key) const {
  const std::string value = text(key);
  double result = 0;
  if (!parse_whole_text(value, result) || std::isnan(result)) {
    refuse_property(key, value, "a number");
  }
  return result;
}

bool Properties::boolean(const std::string& key) const {
  const std::string value = text(key);
  if (value != "true" && value != "1" && value != "false" && value != "0") {
    refuse_property(key, value, "true, false, 1 or 0");
  }
  return value == "true" || value == "1";
}

std::vector<std::string> Properties::list(const std::string& key) const { return split(find(key).value_or(""), ';'); }

Properties::Values Properties::all() const {
  const std::lock_guard lock(mutex_);
  Values values = set_;
  values.insert(configured_.begin(), configured_.end());
  values.insert(defaults_.begin(), defaults_.end());
  return values;
}

std::vector<Properties::Flag> Properties::flags() const {
  const std::lock_guard lock(mutex_);
  return flags_;
}

}  // namespace multiplexer::device
