// The receiving end of a point-to-point stream: accepts one exposer, checks the numbers and returns credit.
// The stream's thread.
#include <fmt/format.h>

#include "client/libraries/stream/credit.h"
#include "client/libraries/stream/ends.h"
#include "client/libraries/stream/wire.h"
#include "proto/text.h"

namespace multiplexer::stream {
namespace {

class PointToPointConsumer final : public Consumer {
 public:
  explicit PointToPointConsumer(Route given) : Consumer(std::move(given)) {
    status().phase = ChannelState::Phase::LISTENING;
  }

 private:
  // A slow observer still shows the exposer this often that it makes progress.
  static constexpr std::chrono::milliseconds MAX_CREDIT_DELAY{250};

  void on_message(const IncomingMessage& incoming) override {
    const MultiplexerMessage& message = *incoming.third;
    const std::optional<StreamFrame> frame = read_frame(message, route().type);
    if (!frame) {
      if (wire_ && wire_->bounced(message)) {
        finish(Reason::PEER_GONE, "the exposer is gone");
      } else if (message.type() > mx::proto::message_type::kLastReserved && !std::exchange(warned_of_stray_, true)) {
        warn(fmt::format("dropping messages of type {} that belong to no point-to-point stream", message.type()));
      }
    } else if (wire_ && frame->connection() == wire_->id && message.sender() == wire_->peer) {
      hear(*frame);
    } else if (!wire_ && frame->kind() == StreamFrame::OPEN && !closing()) {
      accept(Wire::back(client(), incoming, *frame), frame->number());
    } else if (frame->kind() != StreamFrame::RESET) {
      Wire::back(client(), incoming, *frame).send(make_frame(StreamFrame::RESET, 0, "it has another stream"));
    }
  }

  void accept(Wire wire, std::uint64_t first_number) {
    stop_routing();
    wire_ = std::move(wire);
    window_ = ReceiveWindow({route().capacity, route().capacity_bytes}, first_number);
    StreamFrame frame = make_frame(StreamFrame::ACCEPT, first_number);
    frame.set_window_values(route().capacity);
    frame.set_window_bytes(route().capacity_bytes);
    wire_->send(std::move(frame));
    arm(Timer::TICK, KEEPALIVE_SECONDS);
    status().phase = ChannelState::Phase::CONNECTED;
    status().peer = wire_->peer;
    status().position = first_number;
    publish();
  }

  void hear(const StreamFrame& frame) {
    if (frame.kind() == StreamFrame::RESET) {
      finish(Reason::PEER_GONE, "the exposer ended the stream: " + mx::proto::printable(frame.data()));
    } else if (frame.number() != window_.handled()) {
      break_off(Reason::GAP,
                fmt::format("a gap in the stream: value {} was due, and {} came", window_.handled(), frame.number()));
    } else if (frame.kind() == StreamFrame::NEXT) {
      give(frame.data());
    } else if (frame.kind() == StreamFrame::FAILED) {
      observer().on_error(std::make_exception_ptr(RemoteError(mx::proto::printable(frame.data()))));
      answer_last_frame();
    } else if (frame.kind() == StreamFrame::COMPLETED) {
      observer().on_completed();
      answer_last_frame();
    } else if (frame.kind() == StreamFrame::STOPPED) {
      answer_last_frame();
    }
  }

  void give(const std::string& value) {
    // A bad value counts as handled, or the exposer would bring it again on every retry.
    window_.count(value.size());
    try {
      observer().on_next(value);
    } catch (...) {
      break_off(Reason::BAD_VALUE,
                fmt::format("value {}: {}", window_.handled() - 1, describe(std::current_exception())));
      return;
    }
    if (window_.credit_due(flow::Clock::now() - credited_at_ > MAX_CREDIT_DELAY)) {
      return_credit();
    }
    if (closing()) {
      arm(Timer::CLOSE, route().close_timeout);
    }
  }

  bool return_credit() {
    window_.credit_sent();
    credited_at_ = flow::Clock::now();
    return wire_->send(make_frame(StreamFrame::CREDIT, window_.handled())) != 0;
  }

  void answer_last_frame() {
    wire_->send(make_frame(StreamFrame::CLOSED, window_.handled()));
    finish();
  }

  // Unlike network trouble, this says that the values are wrong, so their observer hears of it too.
  void break_off(Reason reason, const std::string& text) {
    wire_->send(make_frame(StreamFrame::RESET, window_.handled(), text));
    finish(reason, text);
    observer().on_error(std::make_exception_ptr(ChannelError(reason, text, false)));
  }

  void on_idle() override {
    if (wire_ && window_.credit_due(true)) {
      return_credit();
    }
  }

  void on_connection(const ConnectionWrapper& connection, bool up) override {
    if (!wire_) {
      Consumer::on_connection(connection, up);
    } else if (!up && wire_->lane->connection() == connection) {
      finish(Reason::CONNECTION_LOST, "the connection to the stream's broker ended");
    }
  }

  // What is on its way comes before the exposer's STOPPED; what it has not sent stays with it, for another consumer.
  void on_close() override {
    if (wire_) {
      wire_->send(make_frame(StreamFrame::STOP, window_.handled()));
    } else {
      stop_routing([this] { finish(); });
    }
  }

  void on_timer(Timer timer) override {
    if (timer == Timer::CLOSE) {
      finish(Reason::UNFINISHED, "the close was not acknowledged in time");
    } else if (timer == Timer::CONNECT) {
      Consumer::on_timer(timer);
    } else if (return_credit()) {
      arm(Timer::TICK, KEEPALIVE_SECONDS);
    } else {
      finish(Reason::CONNECTION_LOST, "the stream's broker has left");
    }
  }

  std::optional<Wire> wire_;
  ReceiveWindow window_;
  flow::Clock::time_point credited_at_;
  bool warned_of_stray_ = false;
};

}  // namespace

std::shared_ptr<Consumer> make_point_to_point_consumer(Route route) {
  return std::make_shared<PointToPointConsumer>(std::move(route));
}

}  // namespace multiplexer::stream
