// A peer's end of a fake socket. It speaks through the generated code, and so shares no parser with the broker.
#pragma once

#include <google/protobuf/text_format.h>

#include "multiplexer/Multiplexer.pb.h"
#include "proto/checksum.h"
#include "test/rig/fake_transport.h"

namespace mx::rig {

using Message = multiplexer::MultiplexerMessage;

template <typename Parsed>
Parsed from_text(const std::string& text) {
  Parsed parsed;
  google::protobuf::TextFormat::Parser parser;
  parser.AllowPartialMessage(true);
  require(parser.ParseFromString(text, &parsed), "the test has a mistake in a message");
  return parsed;
}

template <typename Payload>
Payload payload_of(const Message& message) {
  Payload payload;
  require(payload.ParseFromString(message.message()), "a payload does not parse");
  return payload;
}

Message make_message(std::uint32_t type, std::string payload = {});

class Client {
 public:
  Client(std::uint64_t id, proto::Dialect dialect, std::uint64_t& last_message_id)
      : id(id), dialect(dialect), last_message_id_(last_message_id) {}

  // Each fills in a fresh `id`, which it returns, and `sender` unless that is set.
  std::uint64_t send(Message message);
  std::uint64_t send(std::uint32_t type, std::string payload = {}) {
    return send(make_message(type, std::move(payload)));
  }
  std::uint64_t send_text(const std::string& text) { return send(from_text<Message>(text)); }
  std::uint64_t send_peer_control(const std::string& text);
  // Returns their ids.
  std::vector<std::uint64_t> send_many(std::uint32_t type, std::size_t count, std::size_t payload_bytes = 10);

  std::uint64_t next_message_id() const { return last_message_id_ + 1; }

  // The whole frames that have come since the last call.
  std::vector<Message> take();
  // Of those, the ones of one type, or the ids of the ones that peers sent.
  std::vector<Message> take(std::uint32_t type);
  std::vector<std::uint64_t> take_ids();

  void stop_reading() { socket.room_bytes = 0; }
  void read_on() { socket.room_bytes = SIZE_MAX; }

  const std::uint64_t id;
  const proto::Dialect dialect;
  Socket socket;

 private:
  std::uint64_t& last_message_id_;
};

}  // namespace mx::rig
