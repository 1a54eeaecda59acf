// Serves a device's remote requests on its control client's io thread; a transition is answered by the device's thread.
#include "client/libraries/device/remote_control.h"

#include <unistd.h>

#include <array>
#include <climits>

#include "DeviceControl.pb.h"
#include "client/libraries/device/channel_config.h"
#include "multiplexer/threaded_client.h"
#include "proto/reserved.h"

namespace multiplexer::device {

class RemoteControl::Server {
 public:
  Server(Device& device, std::uint32_t peer_type, const ClientOptions& options)
      : device_(device),
        client_(
            peer_type, [this](const IncomingMessage& incoming) { serve(incoming); }, options) {}

  ThreadedClient& client() { return client_; }

 private:
  void serve(const IncomingMessage& incoming) {
    if (incoming.third->type() != mx::proto::message_type::kDeviceRequest) {
      return;
    }
    try {
      DeviceRequest request;
      if (!request.ParseFromString(incoming.third->message())) {
        throw std::invalid_argument("the request does not parse");
      }
      const auto transition =
          request.has_transition() ? std::optional(parse_transition(request.transition())) : std::nullopt;
      if (transition == Transition::AUTO) {
        throw std::invalid_argument("AUTO is requested by the device alone");
      }
      for (const DeviceRequest::Property& property : request.set()) {
        device_.properties().set(property.key(), property.value());
      }
      if (transition) {
        device_.machine().change_state_or_throw(*transition,
                                                [this, incoming](State state) { answer(incoming, state, ""); });
      } else {
        answer(incoming, device_.state(), "");
      }
    } catch (const std::logic_error& refusal) {
      answer(incoming, device_.state(), refusal.what());
    }
  }

  void answer(const IncomingMessage& request, State state, const std::string& error) {
    std::array<char, HOST_NAME_MAX + 1> host{};
    gethostname(host.data(), host.size() - 1);
    DeviceStatus status;
    status.set_id(device_.id());
    status.set_state(static_cast<std::uint32_t>(state));
    status.set_host(host.data());
    status.set_pid(static_cast<std::uint32_t>(getpid()));
    status.set_error(error);
    MultiplexerMessage reply = client_.new_message(mx::proto::message_type::kDeviceStatus, status.SerializeAsString());
    reply.set_to(request.third->sender());
    reply.set_references(request.third->id());
    client_.send(reply, request.second);
  }

  Device& device_;
  ThreadedClient client_;
};

RemoteControl::RemoteControl(Device& device, const ClientOptions& client_options) {
  const Properties& properties = device.properties();
  const Addresses brokers = read_addresses(properties, "multiplexer");
  if (brokers.empty() || properties.text("control-peer-type") == "0") {
    return;
  }
  server_ = std::make_unique<Server>(device, read_peer_type(properties, "control-peer-type"), client_options);
  // Requests come to ALL or addressed. Should the rules use this peer type for work too, none of it is taken.
  Routing routing;
  routing.set_any(false);
  server_->client().set_routing(routing);
  server_->client().connect_all(brokers, 0);
}

RemoteControl::~RemoteControl() = default;

}  // namespace multiplexer::device
