// Keeps the rules in force in step with their file. Control thread; the file is read and compiled on a worker.
#pragma once

#include "control/core/context.h"

namespace mx::control {

// Returns the file's bytes, or throws proto::RulesError. Called on a worker.
using RulesReader = std::function<std::string(const std::string& path)>;

// Throws proto::RulesError. Any thread.
std::shared_ptr<const LoadedRules> load_rules(std::string_view bytes, const std::string& path,
                                              const LoadedRules* previous = nullptr);

class RulesKeeper {
 public:
  using Done = std::function<void(const multiplexer::RulesStatus& status)>;

  // `on_change` runs when new rules have been sent to the shards.
  RulesKeeper(Context& context, RulesReader reader, Task on_change);

  // Reads the file at once. `done` gets the outcome of a read that began after this call.
  void reload(Done done);
  multiplexer::RulesStatus status() const;

 private:
  // What one read found. Unless it was `judged`, the content is new and must show a second time, or is known to be bad.
  struct Reading {
    std::uint64_t content_hash = 0;
    bool judged = false;
    std::string error;
    std::shared_ptr<const LoadedRules> rules;  // null when unchanged
    std::vector<std::string> changes;
  };

  void start_reading();
  Reading read(bool at_once) const;
  void finish_reading(const Reading& reading);
  void announce(const char* verb);

  Context& context_;
  const RulesReader reader_;
  const Task on_change_;

  // The worker reads these, and `context_.rules`, while `reading_` keeps this thread from changing them.
  std::uint64_t last_seen_hash_ = 0;
  std::optional<std::uint64_t> refused_hash_;

  bool reading_ = false;
  std::vector<Done> served_by_this_read_;
  std::vector<Done> waiting_for_next_read_;
  std::string last_error_;
  std::uint64_t loaded_us_ = 0;
};

}  // namespace mx::control
