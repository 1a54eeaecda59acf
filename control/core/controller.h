// The control logic as a whole: takes the shards' notices to the parts that deal with them. Control thread.
// It has no thread or socket of its own, so tests step it beside real shards.
#pragma once

#include "control/core/admission.h"
#include "control/core/drop_log.h"
#include "control/core/hold_log.h"
#include "control/core/limits.h"
#include "control/core/memory_limit.h"
#include "control/core/peers_file.h"
#include "control/core/rules_keeper.h"
#include "control/core/stop_sequence.h"
#include "control/recording/recorder.h"

namespace mx::control {

class Controller {
 public:
  // `on_quit` runs when the shards have been told to quit. Throws std::runtime_error when a file cannot be written.
  Controller(dataplane::SharedState& shared, Scheduler& scheduler, const Policy& policy,
             std::shared_ptr<const LoadedRules> rules, RulesReader reader, Task on_quit);

  // Returns whether there was any.
  bool take_notices();

  void reload_rules(RulesKeeper::Done done) { rules_.reload(std::move(done)); }
  // A second call stops at once.
  void stop() { stop_.stop(); }
  // Once the shards have quit: `done` runs when all is logged and written.
  void finish(const Task& done);
  std::uint64_t recording_progress() const { return recorder_.file_progress(); }

  Context& context() { return context_; }

 private:
  void take(dataplane::Opened& notice);
  void take(dataplane::Requested& notice);
  void take(dataplane::Retired& notice);
  void take(dataplane::Closed& notice);
  void take(dataplane::LeavingDone& notice) { member(notice.connection).owes_leaving_done = false; }
  void take(dataplane::NewKindOfDrop&) { has_new_drops_ = true; }
  void take(dataplane::MemoryTight&) { memory_limit_.relieve(); }
  void take(dataplane::Recorded& notice) { recorder_.on_recorded(notice); }
  void take(dataplane::OfferDropped& notice) { recorder_.on_offer_dropped(notice); }
  void take(dataplane::Surveyed& notice) { context_.shards.on_surveyed(notice); }

  // Every notice from a connection's own shard comes between its Opened and its Closed.
  Member& member(ConnectionHandle connection) { return *context_.registry.find(connection); }
  void serve_request(ConnectionHandle connection);
  void serve_rules_control(const Member& member, const std::shared_ptr<OpenRequest>& open);
  void on_peer_event(multiplexer::PeerEvent::Kind kind, const Member& member);
  void on_new_rules();
  void count_connections();

  Context context_;
  RulesKeeper rules_;
  Recorder recorder_{context_};
  PeersFile peers_file_{context_};
  Admission admission_;
  Limits limits_{context_};
  MemoryLimit memory_limit_{context_};
  DropLog drop_log_{context_};
  HoldLog hold_log_{context_};
  StopSequence stop_;
  bool has_new_drops_ = false;
};

}  // namespace mx::control
