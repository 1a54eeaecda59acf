// ZMTP 3.0 with no security, spoken to `mxbench zeromq-proxy`. Generator thread only.
#include <fmt/format.h>

#include <stdexcept>

#include "bench/drivers/driver.h"
#include "proto/text.h"

namespace mxbench {
namespace {

class ZeromqDriver final : public Driver {
 public:
  explicit ZeromqDriver(const Workload& workload) : workload_(workload) {}

  std::string greeting(Peer peer) override {
    std::string out(kGreetingBytes, '\0');
    out.front() = kGreetingStart;
    out.replace(9, 7, std::string_view("\x7f\x03\x00NULL", 7));
    std::string ready = "\x05READY";
    append_property(ready, "Socket-Type", socket_type(peer.role));
    if (peer.role == Role::kAsker) {
      append_property(ready, "Identity", identity(peer.index));
    }
    append_frame(out, kCommand, {}, ready);
    return out;
  }

  std::string after_welcome(Peer peer) override {
    std::string out;
    if (peer.role == Role::kConsumer && workload_.shape == Shape::kMixed) {
      for (const Topic topic : Feed::get().topics_of(peer.index)) {
        append_frame(out, 0, kSubscribe, topic.subject_prefix() + ".");
      }
    } else if (peer.role == Role::kConsumer && workload_.whom == Whom::kAll) {
      for (std::uint32_t pattern = 0; pattern < std::max(workload_.patterns, 1U); ++pattern) {
        append_frame(out, 0, kSubscribe, workload_.patterns == 0 ? "" : key_family(pattern) + ".");
      }
    }
    return out;
  }

  // The key goes in the payload's frame: a second frame would halve the proxy's rate.
  void append_event(std::string& out, std::string_view key, std::string_view payload) override {
    append_frame(out, 0, key, payload);
  }

  void append_request(std::string& out, std::uint32_t /*asker*/, std::string_view payload) override {
    append_frame(out, 0, {}, payload);
  }

  void append_reply(std::string& out, std::uint32_t asker, std::string_view payload) override {
    append_frame(out, kMore, {}, identity(asker));
    append_frame(out, 0, {}, payload);
  }

  Unit decode(std::string_view input) override {
    if (input.starts_with(kGreetingStart)) {
      return input.size() < kGreetingBytes ? Unit{} : Unit{Unit::Kind::kOther, kGreetingBytes};
    }
    const auto flags = static_cast<unsigned char>(input.front());
    if (flags > (kMore | kLong | kCommand)) {
      throw std::runtime_error("the broker does not speak ZMTP");
    }
    const std::size_t header_bytes = (flags & kLong) != 0 ? 9 : 2;
    std::size_t body_bytes = 0;
    for (const char byte : input.substr(1, header_bytes - 1)) {
      body_bytes = body_bytes << 8U | static_cast<unsigned char>(byte);
    }
    if (input.size() < header_bytes || input.size() - header_bytes < body_bytes) {
      return {};
    }
    const std::string_view body = input.substr(header_bytes, body_bytes);
    const std::size_t size = header_bytes + body_bytes;
    if ((flags & kCommand) != 0) {
      if (!body.starts_with("\x05READY")) {
        throw std::runtime_error(fmt::format("the ZeroMQ proxy said {}", mx::proto::in_quotes(body)));
      }
      return {Unit::Kind::kWelcome, size};
    }
    if (workload_.shape == Shape::kMixed) {
      return body.size() < subject_bytes_ ? Unit{Unit::Kind::kOther, size}  // A subscription.
                                          : Unit{Unit::Kind::kMessage, size, body.substr(subject_bytes_)};
    }
    if (body.size() < workload_.payload_bytes) {
      return {Unit::Kind::kOther, size};  // An asker's identity, or a subscription on its way to the producer.
    }
    return {Unit::Kind::kMessage, size, body.substr(body.size() - workload_.payload_bytes)};
  }

 private:
  static constexpr std::size_t kGreetingBytes = 64;
  static constexpr char kGreetingStart = '\xff';
  static constexpr std::string_view kSubscribe = "\x01";
  static constexpr unsigned kMore = 1;
  static constexpr unsigned kLong = 2;
  static constexpr unsigned kCommand = 4;

  static std::string identity(std::uint32_t asker) { return "a" + std::to_string(asker); }

  static void append_big_endian(std::string& out, std::uint64_t value, unsigned bytes) {
    while (bytes-- > 0) {
      out.push_back(static_cast<char>(value >> (8 * bytes)));
    }
  }

  static void append_property(std::string& out, std::string_view name, std::string_view value) {
    append_big_endian(out, name.size(), 1);
    out.append(name);
    append_big_endian(out, value.size(), 4);
    out.append(value);
  }

  static void append_frame(std::string& out, unsigned flags, std::string_view prefix, std::string_view body) {
    const std::size_t size = prefix.size() + body.size();
    const bool is_long = size > 255;
    append_big_endian(out, is_long ? flags | kLong : flags, 1);
    append_big_endian(out, size, is_long ? 8 : 1);
    out.append(prefix).append(body);
  }

  [[nodiscard]] std::string_view socket_type(Role role) const {
    if (workload_.shape == Shape::kRoundTrip) {
      return "DEALER";
    }
    if (workload_.whom == Whom::kAny) {
      return role == Role::kProducer ? "PUSH" : "PULL";
    }
    return role == Role::kProducer ? "PUB" : "SUB";
  }

  Workload workload_;
  std::size_t subject_bytes_ = FeedEvent{}.subject().size();
};

}  // namespace

std::unique_ptr<Driver> make_zeromq_driver(const Workload& workload) {
  const bool deals = workload.shape == Shape::kRoundTrip || workload.whom == Whom::kAny;
  if (deals && (workload.idle > 0 || workload.spacers > 0 || workload.patterns > 0)) {
    throw std::runtime_error("ZeroMQ has idle connections and patterns only in a stream with --whom all");
  }
  return std::make_unique<ZeromqDriver>(workload);
}

}  // namespace mxbench
