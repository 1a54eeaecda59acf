#include "test/rig/client.h"

#include "proto/frame.h"
#include "proto/reserved.h"

namespace mx::rig {

Message make_message(std::uint32_t type, std::string payload) {
  Message message;
  message.set_type(type);
  message.set_message(std::move(payload));
  return message;
}

std::uint64_t Client::send(Message message) {
  message.set_id(++last_message_id_);
  if (!message.has_sender()) message.set_sender(id);
  socket.input += proto::make_frame(message.SerializeAsString(), dialect);
  return message.id();
}

std::uint64_t Client::send_peer_control(const std::string& text) {
  auto control = from_text<multiplexer::PeerControl>(text);
  control.mutable_routing();
  return send(proto::message_type::kPeerControl, control.SerializeAsString());
}

std::vector<std::uint64_t> Client::send_many(std::uint32_t type, std::size_t count, std::size_t payload_bytes) {
  std::vector<std::uint64_t> ids;
  while (ids.size() < count) ids.push_back(send(type, std::string(payload_bytes, 'x')));
  return ids;
}

std::vector<Message> Client::take() {
  std::vector<Message> messages;
  std::string_view rest = socket.output;
  while (rest.size() >= proto::kHeaderBytes) {
    const proto::FrameHeader header = proto::read_header(rest.data());
    const std::string_view body = rest.substr(proto::kHeaderBytes, header.body_bytes);
    if (body.size() < header.body_bytes) break;
    require(proto::checksum(dialect, body) == header.checksum, "a frame has a wrong checksum");
    require(messages.emplace_back().ParseFromArray(body.data(), header.body_bytes), "a frame does not parse");
    rest.remove_prefix(proto::kHeaderBytes + body.size());
  }
  socket.output.erase(0, socket.output.size() - rest.size());
  return messages;
}

std::vector<Message> Client::take(std::uint32_t type) {
  std::vector<Message> messages = take();
  std::erase_if(messages, [&](const Message& message) { return message.type() != type; });
  return messages;
}

std::vector<std::uint64_t> Client::take_ids() {
  std::vector<std::uint64_t> ids;
  for (const Message& message : take()) {
    if (message.type() > proto::message_type::kLastReserved) ids.push_back(message.id());
  }
  return ids;
}

}  // namespace mx::rig
