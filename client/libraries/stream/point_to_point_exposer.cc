// The sending end of a point-to-point stream: opens it, sends what the credit allows, and ends it. A value with credit
// goes from the source's thread; all else happens on the stream's thread.
#include <fmt/format.h>

#include "client/libraries/stream/credit.h"
#include "client/libraries/stream/ends.h"
#include "client/libraries/stream/wire.h"
#include "proto/text.h"

namespace multiplexer::stream {
namespace {

class PointToPointExposer final : public Exposer {
 public:
  explicit PointToPointExposer(Route given)
      : Exposer(std::move(given)), window_(route().capacity, route().capacity_bytes) {}

 private:
  static constexpr double FIRST_OPEN_PAUSE_SECONDS = 0.05;
  static constexpr double LAST_OPEN_PAUSE_SECONDS = 1;

  [[nodiscard]] const flow::Budget& held() const override { return window_.budget(); }

  void take(const std::string& value) override {
    window_.push(value);
    pump();
  }

  // Under values_mutex. A frame that the lane refuses is found out by the next keepalive.
  void pump() {
    if (!wire_) {
      return;
    }
    while (const std::string* const value = window_.take()) {
      wire_->send(make_frame(StreamFrame::NEXT, window_.next_number() - 1, *value));
    }
    if (last_frame_ && window_.all_sent() && said_last_ == Said::NOTHING) {
      last_frame_->set_number(window_.next_number());
      wire_->send(*last_frame_);
      said_last_ = Said::END;
    }
  }

  void on_source_end(const std::optional<std::string>& error, bool cut_short) override {
    constexpr std::size_t MAX_ERROR_BYTES = 4096;
    std::unique_lock lock(values_mutex);
    last_frame_ = error ? make_frame(StreamFrame::FAILED, 0, error->substr(0, MAX_ERROR_BYTES))
                        : make_frame(StreamFrame::COMPLETED, 0);
    pump();
    lock.unlock();
    cut_short_ = cut_short;
    finish_if_pointless();
  }

  // A closed exposer with no consumer does not wait for one only to tell it so.
  void finish_if_pointless() {
    if (cut_short_ && !wire_ && !offer_ && pending() == 0) {
      finish();
    }
  }

  void on_connection(const ConnectionWrapper& connection, bool up) override {
    if (!up && wire_ && wire_->lane->connection() == connection) {
      give_up(Reason::CONNECTION_LOST, "the connection to the stream's broker ended");
      return;
    }
    if (!up && offer_ && offer_->lane->connection() == connection) {
      offer_.reset();
    }
    make_offer();
  }

  void on_timer(Timer timer) override {
    if (timer == Timer::CONNECT && brokers().empty()) {
      give_up(Reason::UNREACHABLE, unreachable_text());
    } else if (timer == Timer::CONNECT) {
      give_up(Reason::NO_PEER, fmt::format("no consumer accepted the stream within {} s", route().connect_timeout));
    } else if (timer == Timer::CLOSE) {
      Exposer::on_timer(timer);
    } else if (wire_) {
      keep_alive();
    } else {
      make_offer();
    }
  }

  // Each attempt takes the next broker, since the consumer may be behind only one of them.
  void make_offer() {
    if (wire_ || offer_ || brokers().empty()) {
      return;
    }
    const ConnectionWrapper& broker = brokers()[offers_++ % brokers().size()];
    offer_ = Wire{&client(), route().type, std::make_shared<Lane>(broker, true), route().to, client().random64()};
    offer_message_ = offer_->send(make_frame(StreamFrame::OPEN, position()), route().key);
    if (offer_message_ == 0) {
      offer_again_later();
    }
  }

  void offer_again_later() {
    offer_.reset();
    arm(Timer::TICK, open_pause_seconds_);
    open_pause_seconds_ = std::min(2 * open_pause_seconds_, LAST_OPEN_PAUSE_SECONDS);
    finish_if_pointless();
  }

  std::uint64_t position() {
    const std::lock_guard lock(values_mutex);
    return window_.acknowledged();
  }

  void keep_alive() {
    std::unique_lock lock(values_mutex);
    const bool sent = wire_->send(make_frame(StreamFrame::ALIVE, window_.next_number())) != 0;
    lock.unlock();
    if (sent) {
      arm(Timer::TICK, KEEPALIVE_SECONDS);
    } else {
      give_up(Reason::CONNECTION_LOST, "the stream's broker has left");
    }
  }

  void on_message(const IncomingMessage& incoming) override {
    const MultiplexerMessage& message = *incoming.third;
    const std::optional<StreamFrame> frame = read_frame(message, route().type);
    if (!frame) {
      if (offer_ && message.references() == offer_message_) {
        offer_again_later();
      } else if (wire_ && wire_->bounced(message)) {
        give_up(Reason::PEER_GONE, "the consumer is gone, or the broker's queue for it is full");
      }
    } else if (wire_ && frame->connection() == wire_->id && message.sender() == wire_->peer) {
      hear(*frame);
    } else if (offer_ && frame->connection() == offer_->id && frame->kind() == StreamFrame::ACCEPT) {
      open(Wire::back(client(), incoming, *frame), *frame);
    } else if (offer_ && frame->connection() == offer_->id) {
      offer_again_later();
    } else if (frame->kind() != StreamFrame::RESET) {
      Wire::back(client(), incoming, *frame).send(make_frame(StreamFrame::RESET, 0, "it has given this stream up"));
    }
  }

  void open(Wire wire, const StreamFrame& accept) {
    offer_.reset();
    disarm(Timer::CONNECT);
    arm(Timer::TICK, KEEPALIVE_SECONDS);
    status().peer = wire.peer;
    status().position = position();
    publish();
    const std::lock_guard lock(values_mutex);
    wire_ = std::move(wire);
    said_last_ = Said::NOTHING;
    window_.open({accept.window_values(), accept.window_bytes()});
    pump();
  }

  void hear(const StreamFrame& frame) {
    std::unique_lock lock(values_mutex);
    const bool was_full = window_.budget().full();
    const bool plausible = window_.acknowledge(frame.number());
    progress = window_.acknowledged();
    if (was_full && !window_.budget().full()) {
      room.notify_all();
    }
    if (frame.kind() == StreamFrame::STOP && said_last_ == Said::NOTHING) {
      window_.revoke();
      wire_->send(make_frame(StreamFrame::STOPPED, window_.next_number()));
      said_last_ = Said::STOPPED;
    }
    pump();
    const Said said = said_last_;
    lock.unlock();
    if (!plausible) {
      give_up(Reason::PEER_GONE, "the consumer acknowledged values that were never sent");
    } else if (frame.kind() == StreamFrame::RESET) {
      give_up(Reason::PEER_GONE, "the consumer ended the stream: " + mx::proto::printable(frame.data()));
    } else if (frame.kind() == StreamFrame::CLOSED && said == Said::END) {
      drop_wire("");
      finish();
    } else if (frame.kind() == StreamFrame::CLOSED) {
      drop_wire("");
      give_up(Reason::PEER_GONE, "the consumer has left");
    }
  }

  // Tells the consumer `cause`, if there is one and the lane still takes it.
  void drop_wire(const std::string& cause) {
    const std::lock_guard lock(values_mutex);
    if (wire_ && !cause.empty()) {
      wire_->send(make_frame(StreamFrame::RESET, window_.next_number(), cause));
    }
    wire_.reset();
  }

  void give_up(Reason reason, const std::string& text) {
    drop_wire(text);
    offer_.reset();
    open_pause_seconds_ = FIRST_OPEN_PAUSE_SECONDS;
    disarm(Timer::TICK);
    trouble(reason, text, Reconnect::ON_SUBSCRIBE);
    finish_if_pointless();
  }

  enum class Said { NOTHING, END, STOPPED };

  // Under values_mutex. The stream's thread alone writes wire_, so it reads that without the lock.
  SendWindow window_;
  std::optional<Wire> wire_;
  std::optional<StreamFrame> last_frame_;
  Said said_last_ = Said::NOTHING;

  // The stream's thread.
  bool cut_short_ = false;
  std::optional<Wire> offer_;  // an OPEN that awaits its answer
  std::uint64_t offer_message_ = 0;
  std::size_t offers_ = 0;
  double open_pause_seconds_ = FIRST_OPEN_PAUSE_SECONDS;
};

}  // namespace

std::shared_ptr<Exposer> make_point_to_point_exposer(Route route) {
  return std::make_shared<PointToPointExposer>(std::move(route));
}

}  // namespace multiplexer::stream
