#include "control/core/rules_keeper.h"

#include "control/core/rules_diff.h"
#include "control/log/log.h"
#include "proto/checksum.h"
#include "proto/text.h"

namespace mx::control {

std::shared_ptr<const LoadedRules> load_rules(std::string_view bytes, const std::string& path,
                                              const LoadedRules* previous) {
  proto::RulesFile file = proto::parse_rules(bytes, path);
  auto table = std::make_shared<dataplane::RulesTable>(file, previous != nullptr ? previous->table.get() : nullptr);
  return std::make_shared<LoadedRules>(LoadedRules{std::move(table), std::move(file), proto::xxh3(bytes)});
}

RulesKeeper::RulesKeeper(Context& context, RulesReader reader, Task on_change)
    : context_(context), reader_(std::move(reader)), on_change_(std::move(on_change)) {
  announce("loaded");
  if (context.policy.rules_check_interval == Duration::zero()) return;
  context.scheduler.every(context.policy.rules_check_interval, [this] { start_reading(); });
}

void RulesKeeper::reload(Done done) {
  waiting_for_next_read_.push_back(std::move(done));
  start_reading();
}

void RulesKeeper::start_reading() {
  if (std::exchange(reading_, true)) return;
  served_by_this_read_ = std::exchange(waiting_for_next_read_, {});
  context_.scheduler.offload(Lane::kFiles, [this, at_once = !served_by_this_read_.empty()]() -> Task {
    return [this, reading = read(at_once)] { finish_reading(reading); };
  });
}

RulesKeeper::Reading RulesKeeper::read(bool at_once) const {
  const LoadedRules& in_force = *context_.rules;
  Reading reading;
  std::string bytes;
  try {
    bytes = reader_(context_.policy.rules_path);
  } catch (const proto::RulesError& error) {
    bytes = reading.error = error.what();  // a missing file too must be so twice in a row
  }
  reading.content_hash = proto::xxh3(bytes);
  const bool is_unchanged = reading.content_hash == in_force.content_hash;
  const bool has_settled = reading.content_hash == last_seen_hash_ && reading.content_hash != refused_hash_;
  reading.judged = at_once || is_unchanged || has_settled;
  if (!reading.judged || is_unchanged || !reading.error.empty()) return reading;
  try {
    reading.rules = load_rules(bytes, context_.policy.rules_path, &in_force);
    reading.changes = describe_changes(in_force.file.rules, reading.rules->file.rules);
  } catch (const proto::RulesError& error) {
    reading.error = error.what();
  }
  return reading;
}

void RulesKeeper::finish_reading(const Reading& reading) {
  reading_ = false;
  last_seen_hash_ = reading.content_hash;
  if (reading.judged) {
    if (!reading.error.empty()) log::error("the rules stay as they are: {}", reading.error);
    last_error_ = reading.error;
    refused_hash_ = last_error_.empty() ? std::nullopt : std::optional(reading.content_hash);
    context_.status.change([&](Status& status) { status.rules_file_failing = !last_error_.empty(); });
  }
  if (reading.rules) {
    context_.rules = reading.rules;
    announce("reloaded");
    for (const std::string& change : reading.changes) log::info("rules: {}", change);
    context_.shards.change(dataplane::SetRules{reading.rules->table});
    on_change_();
  }
  for (const Done& done : std::exchange(served_by_this_read_, {})) {
    multiplexer::RulesStatus outcome = status();
    outcome.set_reloaded(reading.rules != nullptr);
    if (!reading.error.empty()) outcome.set_error(reading.error);
    done(outcome);
  }
  if (!waiting_for_next_read_.empty()) start_reading();
}

void RulesKeeper::announce(const char* verb) {
  const proto::RulesFile& file = context_.rules->file;
  loaded_us_ = context_.shared.clock.microseconds_since_1970();
  context_.status.change([&](Status& status) {
    status.rules = context_.rules->table;
    status.fingerprint = file.fingerprint;
  });
  log::info("rules {} from {}: {} message types, {} peer types, fingerprint {}", verb, context_.policy.rules_path,
            file.rules.type_size(), file.rules.peer_size(), file.fingerprint);
  for (const std::string& warning : file.warnings) log::warning("{}", warning);
}

multiplexer::RulesStatus RulesKeeper::status() const {
  const proto::RulesFile& file = context_.rules->file;
  multiplexer::RulesStatus status;
  status.set_multiplexer_id(context_.broker_id());
  status.set_path(proto::printable(context_.policy.rules_path));
  status.set_fingerprint(file.fingerprint);
  status.set_loaded_us(loaded_us_);
  status.set_message_types(file.rules.type_size());
  status.set_peer_types(file.rules.peer_size());
  if (!last_error_.empty()) status.set_last_error(last_error_);
  return status;
}

}  // namespace mx::control
