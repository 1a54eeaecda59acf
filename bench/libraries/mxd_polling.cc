// The SDK as a Library with no thread of its own: two PolledClients, or two SyncClients that never wait. Generator
// thread, which thus runs both ends as the raw generator does.
#include <fmt/core.h>

#include <array>
#include <stdexcept>
#include <thread>

#include "bench/libraries/library.h"
#include "bench/rules.h"
#include "bench/sockets.h"
#include "multiplexer/client.h"
#include "multiplexer/polled_client.h"

namespace mxbench {
namespace {

using multiplexer::Event;
using multiplexer::MessageView;

template <typename Client>
auto on_sockets(const Workload& workload) {
  return [&workload](std::uint32_t peer_type) { return Client(peer_type, {.shared_memory = workload.shared_memory}); };
}

template <typename Client>
class PollingLibrary : public Library {
 protected:
  PollingLibrary(const Workload& workload, EventHandler on_event, const std::function<Client(std::uint32_t)>& make)
      : patience_(workload.patience),
        on_event_(std::move(on_event)),
        sender_(make(workload.shape == Shape::kStream ? peer_type::kProducer : peer_type::kAsker)),
        receiver_(make(workload.shape == Shape::kStream ? peer_type::kConsumer : peer_type::kAnswerer)) {
    if (workload.batch) sender_.set_delivery(message_type::kToAny, multiplexer::Delivery{.batch = true});
    sender_.connect(workload.address.host, workload.address.port);
    receiver_.connect(workload.consumer_address.host, workload.consumer_address.port);
  }

  template <typename Step>
  void repeat_until(const char* what, Step step) {
    for (const auto start = Clock::now(); !step();) {
      if (Clock::now() - start >= patience_)
        throw std::runtime_error(fmt::format("the SDK waited in vain for {}", what));
    }
  }

  void await_connections() {
    repeat_until("its connections",
                 [&] { return poll() && sender_.connections_count() + receiver_.connections_count() == 2; });
  }

  Seconds patience_;
  EventHandler on_event_;
  Client sender_;
  Client receiver_;
  std::optional<std::string> reply_;
};

class PolledLibrary final : public PollingLibrary<multiplexer::PolledClient> {
 public:
  PolledLibrary(const Workload& workload, EventHandler on_event, const PolledClientMaker& make)
      : PollingLibrary(workload, std::move(on_event), make) {
    await_connections();
    idle_.reserve(workload.idle);
    while (idle_.size() < workload.idle) {
      multiplexer::PolledClient& client = idle_.emplace_back(make(peer_type::kIdle));
      client.connect(workload.address.host, workload.address.port);
      repeat_until("an idle connection", [&] { return poll_once(client), client.connections_count() == 1; });
    }
    // Each has asked for its rings by now, and takes them in its next polls.
    for (int round = 0; round < 3 && !idle_.empty(); ++round) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      for (multiplexer::PolledClient& client : idle_) poll_once(client);
    }
  }

  void publish(std::string_view payload) override {
    if (sender_.send_span(message_type::kToAny, payload) == 0) {
      throw std::runtime_error("the window is beyond the SDK's max_held_bytes");
    }
  }

  bool poll() override {
    poll_once(sender_);
    while (poll_once(receiver_)) {
    }
    return true;
  }

  void flush() override {
    flushed_ = false;
    sender_.flush(1, -1);
    repeat_until("a flush", [&] { return poll() && flushed_; });
  }

  std::string request(std::string_view payload) override {
    sender_.query(multiplexer::view_of(message_type::kRequest, payload), {.token = 1});
    sender_.write();
    repeat_until("a request", [&] { return poll_once(receiver_); });
    receiver_.write();
    repeat_until("a reply", [&] { return poll_once(sender_) ? reply_.has_value() : (poll_once(receiver_), false); });
    return *std::exchange(reply_, std::nullopt);
  }

 private:
  bool poll_once(multiplexer::PolledClient& client) {
    const std::size_t count = client.poll(events_);
    for (const Event& event : std::span(events_).first(count)) {
      if (event.kind == Event::MESSAGE && event.message.type == message_type::kRequest) {
        client.reply(event.message, event.message.payload, message_type::kReply);
      } else if (event.kind == Event::MESSAGE) {
        on_event_(event.message.payload);
      } else if (event.kind == Event::REPLIED) {
        reply_ = event.message.payload;
      } else if (event.kind == Event::WRITTEN) {
        flushed_ = true;
      }
    }
    return count != 0;
  }

  std::array<Event, 64> events_;
  bool flushed_ = false;
  std::vector<multiplexer::PolledClient> idle_;
};

// Its query() would wait, on the thread that must answer it. So a request is a send, and its reply a receive.
class SyncLibrary final : public PollingLibrary<multiplexer::SyncClient> {
 public:
  SyncLibrary(const Workload& workload, EventHandler on_event)
      : PollingLibrary(workload, std::move(on_event), on_sockets<multiplexer::SyncClient>(workload)) {
    await_connections();
  }

  void publish(std::string_view payload) override {
    if (!burst_) burst_.emplace(sender_);
    sender_.send_span(message_type::kToAny, payload);
  }

  bool poll() override {
    burst_.reset();
    sender_.receive_views(take_, 0);
    receiver_.receive_views(take_, 0);
    return true;
  }

  void flush() override {
    repeat_until("a flush", [&] { return poll() && sender_.flush_all(0); });
  }

  std::string request(std::string_view payload) override {
    sender_.send_span(message_type::kRequest, payload);
    repeat_until("a request", [&] { return receiver_.receive_views(take_, 0) != 0; });
    repeat_until("a reply", [&] { return sender_.receive_views(take_, 0) != 0 && reply_; });
    return *std::exchange(reply_, std::nullopt);
  }

 private:
  const multiplexer::ViewHandler take_ = [this](const MessageView& message) {
    if (message.type == message_type::kRequest) {
      receiver_.reply_view(message, message.payload, message_type::kReply);
    } else if (message.type == message_type::kReply) {
      reply_ = message.payload;
    } else {
      on_event_(message.payload);
    }
  };
  std::optional<multiplexer::SyncClient::Burst> burst_;
};

}  // namespace

std::unique_ptr<Library> make_polling_mxd_library(const Workload& workload, Library::EventHandler on_event,
                                                  const PolledClientMaker& make_polled) {
  if (workload.client == SdkClient::kSync) return std::make_unique<SyncLibrary>(workload, std::move(on_event));
  return std::make_unique<PolledLibrary>(workload, std::move(on_event),
                                         make_polled ? make_polled : on_sockets<multiplexer::PolledClient>(workload));
}

}  // namespace mxbench
