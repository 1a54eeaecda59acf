// A peer's key filters, compiled. Built on a worker thread, then shared by all shards and never changed.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "multiplexer/Multiplexer.pb.h"

namespace mx::dataplane {

// Its text goes to the peer and to the log.
struct FilterRefused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The keys of one message type that a peer takes.
class KeyFilter {
 public:
  // Throws FilterRefused, also when the patterns need more than `memory_limit_bytes`.
  KeyFilter(const multiplexer::KeyFilter& wire, std::size_t memory_limit_bytes);
  KeyFilter(KeyFilter&&) noexcept;
  ~KeyFilter();

  // Whether the pattern matches one string only, and so needs no compiling.
  static bool is_literal(std::string_view pattern);

  std::uint32_t type() const { return type_; }
  bool takes(std::string_view key) const;
  bool has_expressions() const { return expressions_ != nullptr; }

  // Every key that it takes starts with one of these. They are few, and may be just "".
  const std::vector<std::string>& prefixes() const { return prefixes_; }

  // The most that it can grow to.
  std::size_t memory_bytes() const { return memory_bytes_; }

 private:
  class Expressions;

  std::uint32_t type_;
  absl::flat_hash_set<std::string> literals_;
  std::unique_ptr<Expressions> expressions_;
  std::vector<std::string> prefixes_;
  std::size_t memory_bytes_ = 0;
};

using WireFilters = google::protobuf::RepeatedPtrField<multiplexer::KeyFilter>;

class KeyFilters {
 public:
  // Throws FilterRefused.
  explicit KeyFilters(const WireFilters& wire);

  // Null when the peer takes every key of that type.
  const KeyFilter* find(std::uint32_t type) const;
  const std::vector<KeyFilter>& all() const { return filters_; }
  std::size_t memory_bytes() const { return memory_bytes_; }

 private:
  std::vector<KeyFilter> filters_;  // by type
  std::size_t memory_bytes_ = 0;
};

}  // namespace mx::dataplane
