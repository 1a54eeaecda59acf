// The Multiplexer protocol, encoded by libprotobuf as existing clients encode it. Generator thread only.
#include <fmt/core.h>

#include <random>
#include <stdexcept>
#include <vector>

#include "bench/drivers/driver.h"
#include "bench/rules.h"
#include "multiplexer/Multiplexer.pb.h"
#include "proto/bounds.h"
#include "proto/frame.h"
#include "proto/reserved.h"

namespace mxbench {
namespace {

using mx::proto::kHeaderBytes;

class MxdDriver final : public Driver {
 public:
  explicit MxdDriver(const Workload& workload)
      : workload_(workload), event_type_(event_type_of(workload)), latest_request_(workload.askers) {}

  std::string greeting(Peer peer) override {
    multiplexer::WelcomeMessage welcome;
    welcome.set_type(type_of(peer.role));
    welcome.set_id(instance_id(peer));
    if (peer.role == Role::kConsumer && workload_.patterns > 0) {
      auto& filter = *welcome.add_key_filter();
      filter.set_type(event_type_);
      for (std::uint32_t pattern = 0; pattern < workload_.patterns; ++pattern) {
        filter.add_pattern(pattern_of(pattern));
      }
    }
    if (peer.role == Role::kConsumer && workload_.shape == Shape::kMixed) {
      for (std::uint32_t type = 0; type < Feed::kTypes; ++type) {
        welcome.add_key_filter()->set_type(message_type::kFirstOfFeed + type);
      }
      for (const Topic topic : Feed::get().topics_of(peer.index)) {
        welcome.mutable_key_filter(static_cast<int>(topic.type))->add_pattern(pattern_of(topic.family));
      }
    }
    begin(peer, mx::proto::message_type::kWelcome, welcome.SerializeAsString());
    std::string out;
    append_message(out);
    return out;
  }

  void append_event(std::string& out, std::string_view key, std::string_view payload) override {
    const std::uint32_t type =
        workload_.types == 0 ? event_type_ : message_type::kFirstExtra + events_++ % workload_.types;
    begin({Role::kProducer, 0}, type, payload);
    if (!key.empty()) {
      message_.mutable_key()->assign(key);
    }
    append_message(out);
  }

  void append_feed_event(std::string& out, const FeedEvent& event, std::string_view payload) override {
    begin({Role::kProducer, event.sender}, message_type::kFirstOfFeed + event.type, payload);
    message_.set_key(event.key());
    append_message(out);
  }

  void append_request(std::string& out, std::uint32_t asker, std::string_view payload) override {
    begin({Role::kAsker, asker}, message_type::kRequest, payload);
    latest_request_[asker] = message_.id();
    append_message(out);
  }

  void append_reply(std::string& out, std::uint32_t asker, std::string_view payload) override {
    begin({Role::kAnswerer, 0}, message_type::kReply, payload);
    message_.set_to(instance_id({Role::kAsker, asker}));
    message_.set_references(latest_request_[asker]);
    append_message(out);
  }

  Unit decode(std::string_view input) override {
    if (input.size() < kHeaderBytes) {
      return {};
    }
    const auto header = mx::proto::read_header(input.data());
    if (header.body_bytes > mx::proto::kMaxMessageBytes) {
      throw std::runtime_error("the broker sent something that is no frame");
    }
    const std::string_view body = input.substr(kHeaderBytes, header.body_bytes);
    if (body.size() < header.body_bytes) {
      return {};
    }
    if (header.checksum != mx::proto::checksum(mx::proto::Dialect::kCurrent, body) ||
        !message_.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
      throw std::runtime_error("the broker sent a damaged frame");
    }
    const std::size_t size = kHeaderBytes + body.size();
    if (message_.type() == mx::proto::message_type::kDeliveryError) {
      throw std::runtime_error("the broker could not deliver a message; its log says why");
    }
    if (message_.type() <= mx::proto::message_type::kLastReserved) {
      return {message_.type() == mx::proto::message_type::kWelcome ? Unit::Kind::kWelcome : Unit::Kind::kOther, size};
    }
    return {Unit::Kind::kMessage, size, body.substr(body.find(message_.message()), message_.message().size())};
  }

 private:
  // With it an id is a varint of 10 bytes, the longest there is, and all events have one size.
  static constexpr std::uint64_t kTopBit = std::uint64_t{1} << 63U;

  static std::string pattern_of(std::uint32_t family) { return key_family(family) + R"(\.[^.]+)"; }

  [[nodiscard]] std::uint32_t type_of(Role role) const {
    switch (role) {
      case Role::kProducer:
        return peer_type::kProducer;
      case Role::kConsumer:
        if (workload_.fresh != Fresh::kNo) {
          return peer_type::kFreshConsumer;
        }
        return workload_.stalled ? peer_type::kLossyConsumer : peer_type::kConsumer;
      case Role::kAsker:
        return peer_type::kAsker;
      case Role::kAnswerer:
        return peer_type::kAnswerer;
      case Role::kIdle:
        break;
    }
    return peer_type::kIdle;
  }

  [[nodiscard]] std::uint64_t instance_id(Peer peer) const {
    return kTopBit | (first_instance_ + (static_cast<std::uint64_t>(peer.role) << 32U) + peer.index);
  }

  void begin(Peer sender, std::uint32_t type, std::string_view payload) {
    message_.Clear();
    message_.set_id(kTopBit | random_());
    message_.set_sender(instance_id(sender));
    message_.set_type(type);
    message_.mutable_message()->assign(payload);
  }

  void append_message(std::string& out) const {
    const std::size_t start = out.size();
    out.append(kHeaderBytes, '\0');
    message_.AppendToString(&out);
    mx::proto::seal_frame(&out[start], out.size() - start - kHeaderBytes, mx::proto::Dialect::kCurrent);
  }

  Workload workload_;
  std::uint32_t event_type_;
  std::uint32_t events_ = 0;
  std::mt19937_64 random_{std::random_device()()};
  std::uint64_t first_instance_ = random_();
  std::vector<std::uint64_t> latest_request_;  // Its id, by asker.
  multiplexer::MultiplexerMessage message_;    // Reused, so that its strings are.
};

}  // namespace

std::unique_ptr<Driver> make_mxd_driver(const Workload& workload) { return std::make_unique<MxdDriver>(workload); }

}  // namespace mxbench
