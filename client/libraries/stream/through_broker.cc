// The broker semantics: each value is one plain message, and nothing else crosses. See session.h for the threads.
#include <fmt/format.h>

#include "client/libraries/stream/ends.h"
#include "proto/reserved.h"

namespace multiplexer::stream {
namespace {

// Pending values wait in the SDK, which keeps them in order across reconnects. This only counts them.
class BrokerExposer final : public Exposer {
 public:
  explicit BrokerExposer(Route given)
      : Exposer(std::move(given)),
        // A lane keeps the order when there are several brokers, but the SDK batches and confirms only without one.
        lane_(route().batch || route().confirm ? nullptr : std::make_shared<Lane>()),
        held_(route().capacity, route().capacity_bytes) {
    if (!lane_) {
      client().set_delivery(route().type, {.batch = route().batch, .confirm = route().confirm, .timeout = -1});
    }
  }

 private:
  [[nodiscard]] const flow::Budget& held() const override { return held_; }

  void take(const std::string& value) override {
    MultiplexerMessage message = client().new_message(route().type, value);
    if (route().key) {
      message.set_key(*route().key);
    }
    client().send_serialized(message.SerializeAsString(), message.id(), route().type, lane_, -1,
                             [this, bytes = value.size()](unsigned int written) { sent(bytes, written != 0); });
    held_.add(value.size());
  }

  // The io thread.
  void sent(std::size_t bytes, bool written) {
    const std::lock_guard lock(values_mutex);
    ++progress;
    if (held_.remove(bytes)) {
      room.notify_all();
    }
    if (!written) {
      post([this] { count_lost(); });
    }
    if (draining_ && held_.messages() == 0) {
      post([this] { await_routing(); });
    }
  }

  void on_message(const IncomingMessage& incoming) override {
    if (incoming.third->type() == mx::proto::message_type::kDeliveryError) {
      count_lost();
    }
  }

  void count_lost() {
    if (status().lost++ == 0) {
      warn("a value reached no consumer; the channel's state counts those that follow");
    }
    if (!brokers().empty()) {
      publish();
    }
  }

  void on_source_end(const std::optional<std::string>& /*error*/, bool /*cut_short*/) override {
    std::unique_lock lock(values_mutex);
    draining_ = true;
    if (held_.messages() == 0) {
      lock.unlock();
      await_routing();
    }
  }

  // Written is not yet routed. A broker answers a control request only after all that came before it, reports included.
  void await_routing() {
    all_written_ = true;
    // Also when brokers() is empty: a write may be told before its connection is.
    stop_routing([this] { finish(); });
  }

  void on_connection(const ConnectionWrapper& connection, bool up) override {
    if (all_written_ && brokers().empty()) {
      finish(Reason::CONNECTION_LOST, "the connection ended before the broker had routed the last values");
    } else {
      Exposer::on_connection(connection, up);
    }
  }

  const LanePtr lane_;
  flow::Budget held_;      // under values_mutex
  bool draining_ = false;  // under values_mutex
  bool all_written_ = false;
};

class BrokerConsumer final : public Consumer {
 public:
  explicit BrokerConsumer(Route given) : Consumer(std::move(given)) {
    client().confirm_after_on_message(false);
    client().set_loss_observer([this](const LossNotice& notice) {
      if (notice.dropped() == 0) return;
      const char* const why = notice.cause() == LossNotice::OVERTAKEN ? "newer ones had come through another broker"
                                                                      : "the broker's queue for this consumer was full";
      post([this, dropped = notice.dropped(), why] { count_lost(dropped, why); });
    });
  }

 private:
  void on_message(const IncomingMessage& incoming) override {
    const MultiplexerMessage& message = *incoming.third;
    if (message.type() <= mx::proto::message_type::kLastReserved) {
      return;
    }
    if (message.type() != route().type) {
      count_lost(1, fmt::format("the rules also route type {} to peer type {}", message.type(), route().peer_type));
      return;
    }
    Confirmed outcome = Confirmed::PROCESSED;
    try {
      observer().on_next(message.message());
    } catch (...) {
      outcome = Confirmed::FAILED;
      count_lost(1, describe(std::current_exception()));
    }
    if (message.has_confirmation()) {
      client().confirm(message, outcome);
    }
    if (closing()) {
      arm(Timer::CLOSE, route().close_timeout);
    }
  }

  void count_lost(std::uint64_t values, const std::string& cause) {
    if (std::exchange(status().lost, status().lost + values) == 0) {
      warn(fmt::format("a value is lost: {}; the channel's state counts those that follow", cause));
    }
    if (!brokers().empty()) {
      publish();
    }
  }

  // The acknowledgement comes behind all that was routed here.
  void on_close() override {
    stop_routing([this] { finish(); });
  }

  void on_timer(Timer timer) override {
    if (timer == Timer::CLOSE) {
      finish(Reason::UNFINISHED,
             "a broker did not acknowledge the close in time, and may hold values for this consumer");
    } else {
      Consumer::on_timer(timer);
    }
  }
};

}  // namespace

std::shared_ptr<Exposer> make_broker_exposer(Route route) { return std::make_shared<BrokerExposer>(std::move(route)); }

std::shared_ptr<Consumer> make_broker_consumer(Route route) {
  return std::make_shared<BrokerConsumer>(std::move(route));
}

}  // namespace multiplexer::stream
