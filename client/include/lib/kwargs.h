// Named arguments, each stored by its static type. One thread at a time.
#pragma once

#include <any>
#include <map>
#include <string>
#include <utility>

#include "lib/exception.h"

namespace mx::util::kwargs {

class Kwargs {
 public:
  template <typename Value>
  Kwargs& set(const std::string& key, Value value) {
    values_[key] = std::move(value);
    return *this;
  }

  template <typename Value>
  Kwargs& set_default(const std::string& key, Value value) {
    values_.try_emplace(key, std::move(value));
    return *this;
  }

  bool has_key(const std::string& key) const { return values_.count(key) != 0; }

  // Null when the key is absent or holds another type.
  template <typename Value>
  const Value* find(const std::string& key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : std::any_cast<Value>(&found->second);
  }

  // Throws AssertionError when the key is absent or holds another type.
  template <typename Value>
  const Value& get(const std::string& key) const {
    if (const auto* value = find<Value>(key)) return *value;
    throw AssertionError("the argument \"" + key + (has_key(key) ? "\" has the wrong type" : "\" is missing"));
  }

  template <typename Value>
  Value get(const std::string& key, Value fallback) const {
    return has_key(key) ? get<Value>(key) : std::move(fallback);
  }

  const std::map<std::string, std::any>& values() const { return values_; }

 private:
  std::map<std::string, std::any> values_;
};

}  // namespace mx::util::kwargs
