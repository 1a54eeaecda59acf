// One point-to-point connection's frames on its pinned lane. Guarded by its owner.
#pragma once

#include <optional>

#include "StreamFrame.pb.h"
#include "multiplexer/threaded_client.h"
#include "proto/reserved.h"

namespace multiplexer::stream {

inline constexpr double KEEPALIVE_SECONDS = 1;

inline StreamFrame make_frame(StreamFrame::Kind kind, std::uint64_t number, const std::string& data = {}) {
  StreamFrame frame;
  frame.set_kind(kind);
  frame.set_number(number);
  if (!data.empty()) {
    frame.set_data(data);
  }
  return frame;
}

inline std::optional<StreamFrame> read_frame(const MultiplexerMessage& message, std::uint32_t type) {
  StreamFrame frame;
  const bool valid = message.type() == type && frame.ParsePartialFromString(message.message()) && frame.IsInitialized();
  return valid ? std::optional(std::move(frame)) : std::nullopt;
}

struct Wire {
  ThreadedClient* client = nullptr;
  std::uint32_t type = 0;
  LanePtr lane;
  std::uint64_t peer = 0;  // 0 leaves the frame to the rules
  std::uint64_t id = 0;    // StreamFrame.connection

  // The way back to whoever sent `frame`.
  static Wire back(ThreadedClient& client, const IncomingMessage& incoming, const StreamFrame& frame) {
    return {&client, incoming.third->type(), std::make_shared<Lane>(incoming.second, true), incoming.third->sender(),
            frame.connection()};
  }

  // The message's id, or 0 if the lane is closed.
  std::uint64_t send(StreamFrame frame, const std::optional<std::string>& key = {}) const {
    frame.set_connection(id);
    MultiplexerMessage message = client->new_message(type, frame.SerializeAsString());
    message.set_report_delivery_error(frame.kind() != StreamFrame::RESET);
    if (peer != 0) {
      message.set_to(peer);
    }
    if (key) {
      message.set_key(*key);
    }
    try {
      client->send_serialized(message.SerializeAsString(), message.id(), type, lane, -1);
    } catch (const NotConnected&) {
      return 0;
    }
    return lane->closed() ? 0 : message.id();
  }

  // Whether `message` is the broker's report that one of this wire's frames did not reach the peer.
  [[nodiscard]] bool bounced(const MultiplexerMessage& message) const {
    DeliveryError report;
    return message.type() == mx::proto::message_type::kDeliveryError &&
           report.ParsePartialFromString(message.message()) && report.failed_to() == peer;
  }
};

}  // namespace multiplexer::stream
