// Starts and ends the recording and the taps, and feeds them. Control thread.
#pragma once

#include "control/recording/file_sink.h"
#include "control/recording/tap.h"

namespace mx::control {

class Recorder {
 public:
  // Starts --record, or throws std::runtime_error.
  explicit Recorder(Context& context);

  // Answers a RECORDING_CONTROL, now or later.
  void on_request(const Member& member, const std::shared_ptr<OpenRequest>& open);

  void on_recorded(const dataplane::Recorded& notice);
  void on_offer_dropped(const dataplane::OfferDropped& notice);
  void on_peer_event(multiplexer::PeerEvent::Kind kind, const Member& member);
  void on_new_rules();

  // Once the shards have quit.
  void finish(const Task& done);

 private:
  using Answer = std::function<void(const std::string& error)>;

  void start_on_demand(const multiplexer::RecordingControl& control, const Answer& answer);
  void start_file(std::shared_ptr<RecordingFile> file, const std::string& path,
                  const multiplexer::RecordingControl& control);
  void stop_file(const std::string& cause, const Task& done);
  void close_file();
  void start_tap(const Member& member, std::uint32_t payload_limit);
  void stop_tap(ConnectionHandle connection, const Task& done);

  void begin(Sink& sink, const std::string& label);
  // `then` runs when the sink has had the last of its records.
  void end(Sink& sink, const Task& then);
  dataplane::ChangeNumber configure_shards();
  std::vector<Sink*> sinks() const;
  Tap* tap_of(ConnectionHandle connection) const;
  void add_to_all(multiplexer::Record record);
  std::string stamp(multiplexer::Record record) const;
  multiplexer::RecordingStatus status(ConnectionHandle asker) const;

  Context& context_;
  bool opening_file_ = false;
  std::shared_ptr<FileSink> file_;
  std::vector<Task> waiting_for_file_to_close_;
  multiplexer::RecordingStatus last_file_;
  std::vector<std::shared_ptr<Tap>> taps_;
};

}  // namespace mx::control
