// The NATS C client as a Library. Generator thread, and libnats's reader, flusher and delivery threads.
#include <fmt/core.h>
#include <nats/nats.h>

#include <future>
#include <stdexcept>

#include "bench/libraries/library.h"
#include "bench/sockets.h"

namespace mxbench {
namespace {

template <typename Object>
using NatsHandle = std::unique_ptr<Object, void (*)(Object*)>;

void check_nats(natsStatus status, std::string_view what) {
  if (status != NATS_OK) {
    throw std::runtime_error(fmt::format("libnats cannot {}: {}", what, natsStatus_GetText(status)));
  }
}

std::string_view payload_of(const natsMsg* message) {
  return {natsMsg_GetData(message), static_cast<std::size_t>(natsMsg_GetDataLength(message))};
}

class NatsLibrary final : public Library {
 public:
  NatsLibrary(const Workload& workload, EventHandler on_event)
      : on_event_(std::move(on_event)),
        patience_ms_(std::chrono::ceil<std::chrono::milliseconds>(workload.patience).count()),
        sender_(connect(workload, workload.address)),
        receiver_(connect(workload, workload.consumer_address)) {
    const bool answers = workload.shape == Shape::kRoundTrip;
    natsSubscription* subscription = nullptr;
    check_nats(natsConnection_Subscribe(&subscription, receiver_.get(), answers ? "q" : "e", deliver, this),
               "subscribe");
    subscription_.reset(subscription);
    check_nats(natsSubscription_SetPendingLimits(subscription, -1, -1), "lift its limits");
    check_nats(natsConnection_FlushTimeout(receiver_.get(), patience_ms_), "subscribe");
    const auto on_end = [](void* ended) { static_cast<std::promise<void>*>(ended)->set_value(); };
    check_nats(natsSubscription_SetOnCompleteCB(subscription, on_end, &deliveries_ended_), "subscribe");
  }

  ~NatsLibrary() override {
    auto ended = deliveries_ended_.get_future();
    natsConnection_Close(receiver_.get());
    ended.wait();
  }

  void publish(std::string_view payload) override {
    check_nats(natsConnection_Publish(sender_.get(), "e", payload.data(), static_cast<int>(payload.size())), "publish");
  }

  void flush() override { check_nats(natsConnection_FlushTimeout(sender_.get(), patience_ms_), "flush"); }

  std::string request(std::string_view payload) override {
    natsMsg* reply = nullptr;
    check_nats(natsConnection_Request(&reply, sender_.get(), "q", payload.data(), static_cast<int>(payload.size()),
                                      patience_ms_),
               "get a reply");
    const NatsHandle<natsMsg> owner(reply, natsMsg_Destroy);
    return std::string(payload_of(reply));
  }

 private:
  static NatsHandle<natsConnection> connect(const Workload& workload, const Address& address) {
    natsOptions* options = nullptr;
    check_nats(natsOptions_Create(&options), "start");
    const NatsHandle<natsOptions> owner(options, natsOptions_Destroy);
    check_nats(natsOptions_SetURL(options, ("nats://" + to_string(address)).c_str()), "use the address");
    check_nats(natsOptions_SetAllowReconnect(options, false), "start");
    // A reply otherwise waits a millisecond for the flusher thread; a stream is faster for that wait.
    check_nats(natsOptions_SetSendAsap(options, workload.shape == Shape::kRoundTrip), "start");
    check_nats(natsOptions_SetIOBufSize(options, 256 * 1024), "start");
    natsConnection* connection = nullptr;
    check_nats(natsConnection_Connect(&connection, options), "connect to " + to_string(address));
    return {connection, natsConnection_Destroy};
  }

  static void deliver(natsConnection* connection, natsSubscription* /*subscription*/, natsMsg* message, void* self) {
    const NatsHandle<natsMsg> owner(message, natsMsg_Destroy);
    if (const char* inbox = natsMsg_GetReply(message); inbox != nullptr) {
      // A failure shows as the request's timeout.
      natsConnection_Publish(connection, inbox, natsMsg_GetData(message), natsMsg_GetDataLength(message));
    } else {
      static_cast<NatsLibrary*>(self)->on_event_(payload_of(message));
    }
  }

  EventHandler on_event_;
  std::int64_t patience_ms_;
  std::promise<void> deliveries_ended_;
  NatsHandle<natsConnection> sender_;
  NatsHandle<natsConnection> receiver_;
  NatsHandle<natsSubscription> subscription_{nullptr, natsSubscription_Destroy};
};

}  // namespace

std::unique_ptr<Library> make_nats_library(const Workload& workload, Library::EventHandler on_event) {
  if (workload.batch || workload.confirm || workload.whole_messages) {
    throw std::runtime_error("--batch, --confirm and --whole-messages are for mxd");
  }
  return std::make_unique<NatsLibrary>(workload, std::move(on_event));
}

}  // namespace mxbench
