// Serves RECORDING_CONTROL, and keeps the taps. Control thread.
#pragma once

#include "control/recording/file_keeper.h"
#include "control/recording/tap.h"

namespace mx::control {

class Recorder {
 public:
  // Starts --record, or throws std::runtime_error.
  explicit Recorder(Context& context);

  // Answers a RECORDING_CONTROL, now or later.
  void on_request(const Member& member, const std::shared_ptr<OpenRequest>& open);

  void on_recorded(dataplane::Recorded& notice) { feed_.add(notice); }
  void on_offer_dropped(const dataplane::OfferDropped& notice);
  void on_peer_event(multiplexer::PeerEvent::Kind kind, const Member& member);
  void on_new_rules();

  // Once the shards have quit.
  void finish(const Task& done) { file_.finish(done); }
  std::uint64_t file_progress() const { return file_.progress(); }

 private:
  void start_tap(const Member& member, std::uint32_t payload_limit);
  void stop_tap(ConnectionHandle connection, const Task& done);
  Tap* tap_of(ConnectionHandle connection) const;
  multiplexer::RecordingStatus status(ConnectionHandle asker) const;

  Context& context_;
  Feed feed_{context_};
  FileKeeper file_{context_, feed_};
  std::vector<std::unique_ptr<Tap>> taps_;
};

}  // namespace mx::control
