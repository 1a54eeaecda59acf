// The SDK as a Library: two ThreadedClients, the class most like libnats. Generator thread, and their io threads.
#include <fmt/core.h>

#include <stdexcept>

#include "bench/libraries/library.h"
#include "bench/rules.h"
#include "bench/sockets.h"
#include "multiplexer/threaded_client.h"

namespace mxbench {
namespace {

using multiplexer::ThreadedClient;

class MxdLibrary final : public Library {
 public:
  MxdLibrary(const Workload& workload, EventHandler on_event)
      : on_event_(std::move(on_event)),
        patience_(static_cast<float>(workload.patience.count())),
        whole_messages_(workload.whole_messages),
        sender_(workload.shape == Shape::kStream ? peer_type::kProducer : peer_type::kAsker, {},
                {.shared_memory = workload.shared_memory}),
        receiver_(workload.shape == Shape::kStream ? peer_type::kConsumer : peer_type::kAnswerer,
                  [this](const multiplexer::IncomingMessage& message) { on_event_(message.third->message()); },
                  {.shared_memory = workload.shared_memory}) {
    if (!whole_messages_) {
      receiver_.set_view_handler([this](const multiplexer::MessageView& message) { take(message); });
    }
    if (workload.batch || workload.confirm) {
      sender_.set_delivery(message_type::kToAny, {.batch = workload.batch, .confirm = workload.confirm});
    }
    connect(sender_, workload.address);
    connect(receiver_, workload.consumer_address);
  }

  void publish(std::string_view payload) override {
    if (whole_messages_) {
      sender_.send(sender_.new_message(message_type::kToAny, std::string(payload)));
    } else {
      sender_.send_span(message_type::kToAny, payload, patience_);
    }
  }

  void flush() override {
    if (!sender_.flush_all(patience_)) {
      throw std::runtime_error(fmt::format("the SDK could not flush; it gave up on {} events", sender_.dropped()));
    }
  }

  std::string request(std::string_view payload) override {
    return sender_.query(std::string(payload), message_type::kRequest, patience_).check().third->message();
  }

 private:
  void connect(ThreadedClient& client, const Address& address) const {
    if (!client.connect(address.host, address.port, patience_)) {
      throw std::runtime_error(fmt::format("the SDK cannot connect to {}: {}", to_string(address),
                                           client.connection_error(address.host, address.port)));
    }
  }

  void take(const multiplexer::MessageView& message) {
    if (message.type == message_type::kRequest) {
      receiver_.reply_view(message, message.payload, message_type::kReply);
    } else {
      on_event_(message.payload);
    }
  }

  EventHandler on_event_;
  float patience_;
  bool whole_messages_;
  ThreadedClient sender_;
  ThreadedClient receiver_;
};

}  // namespace

std::unique_ptr<Library> make_mxd_library(const Workload& workload, Library::EventHandler on_event) {
  return std::make_unique<MxdLibrary>(workload, std::move(on_event));
}

}  // namespace mxbench
