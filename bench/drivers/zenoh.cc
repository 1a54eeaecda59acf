// Zenoh's publish/subscribe as a client of a router, inside the sessions of zenoh_link.cc. Generator thread only.
#include <map>
#include <unordered_map>

#include "bench/drivers/driver.h"
#include "bench/drivers/zenoh_wire.h"

namespace mxbench {
namespace {

class ZenohDriver final : public Driver {
 public:
  explicit ZenohDriver(const Workload& workload) : workload_(workload) {}

  // A publisher declares a number for each key that it has frames for, so that the router keeps the key's route.
  std::string greeting(Peer peer) override {
    std::string out;
    if (peer.role == Role::kProducer) {
      for (const auto& [key, number] : numbers_[peer.index]) declare_key(out, number, key);
      declared_ = true;
    } else if (peer.role == Role::kAsker) {
      declare_key(out, kRequests, "q");
      subscribe_by_number(out, kInbox, inbox(peer.index));
    } else if (peer.role == Role::kAnswerer) {
      subscribe_by_number(out, kRequests, "q");
      for (std::uint32_t asker = 0; asker < workload_.askers; ++asker) declare_key(out, kInbox + asker, inbox(asker));
    } else if (peer.role == Role::kConsumer) {
      subscribe_consumer(out, peer.index);
    }
    // An interest in nothing. Its answer says that the router has dealt with all of the above.
    return out + std::string{static_cast<char>(zenoh::kInterest | kCurrentOnly), 1, 0};
  }

  void append_event(std::string& out, std::string_view key, std::string_view payload) override {
    publish(out, 0, key.empty() ? "e" : key, payload);
  }

  void append_feed_event(std::string& out, const FeedEvent& event, std::string_view payload) override {
    publish(out, event.sender, event.subject(), payload);
  }

  void append_request(std::string& out, std::uint32_t /*asker*/, std::string_view payload) override {
    push(out, kRequests, {}, payload);
  }

  void append_reply(std::string& out, std::uint32_t asker, std::string_view payload) override {
    push(out, kInbox + asker, {}, payload);
  }

  Unit decode(std::string_view input) override {
    const zenoh::NetworkMessage message = zenoh::first_message(input);
    if (message.size == 0) return {};
    if (!message.payload.empty()) return {Unit::Kind::kMessage, message.size, message.payload};
    return {message.ends_declarations ? Unit::Kind::kWelcome : Unit::Kind::kOther, message.size};
  }

 private:
  static constexpr unsigned kCurrentOnly = 0x20;
  static constexpr std::uint32_t kRequests = 1;
  static constexpr std::uint32_t kInbox = 2;
  static constexpr std::uint32_t kMostNumbers = 65'535;
  // The extension for quality of service: the usual priority, and waiting in place of dropping.
  static constexpr std::string_view kBlocking = "\x21\x0d";

  static std::string inbox(std::uint32_t asker) { return "r" + std::to_string(asker); }

  static std::string with_slashes(std::string_view key) {
    std::string path(key);
    std::replace(path.begin(), path.end(), '.', '/');
    return path;
  }

  static void declare(std::string& out, unsigned body, std::uint32_t id, std::uint32_t number, std::string_view text) {
    out += {static_cast<char>(zenoh::kDeclare), static_cast<char>(text.empty() ? body : body | zenoh::kNamed)};
    zenoh::append_number(out, id);
    zenoh::append_number(out, number);
    if (!text.empty()) zenoh::append_bytes(out, with_slashes(text));
  }

  static void declare_key(std::string& out, std::uint32_t number, std::string_view key) {
    declare(out, zenoh::kDeclareKey, number, 0, key);
  }

  static void subscribe_by_number(std::string& out, std::uint32_t number, std::string_view key) {
    declare_key(out, number, key);
    declare(out, zenoh::kDeclareSubscriber | zenoh::kSendersNumber, number, number, {});
  }

  void subscribe_consumer(std::string& out, std::uint32_t consumer) const {
    std::uint32_t id = 0;
    if (workload_.shape == Shape::kMixed) {
      for (const Topic topic : Feed::get().topics_of(consumer)) {
        declare(out, zenoh::kDeclareSubscriber, ++id, 0, topic.subject_prefix() + ".*");
      }
    } else if (workload_.keyed()) {
      for (; id < std::max(workload_.patterns, 1U); ++id) {
        declare(out, zenoh::kDeclareSubscriber, id + 1, 0, key_family(id) + ".*");
      }
    } else {
      subscribe_by_number(out, 1, "e");
    }
  }

  void publish(std::string& out, std::uint32_t sender, std::string_view key, std::string_view payload) {
    if (declared_ || workload_.new_keys || workload_.keys > kMostNumbers) {
      push(out, 0, with_slashes(key), payload);
    } else {
      auto& numbers = numbers_[sender];
      push(out, numbers.try_emplace(std::string(key), numbers.size() + 1).first->second, {}, payload);
    }
  }

  void push(std::string& out, std::uint32_t number, std::string_view text, std::string_view payload) const {
    const unsigned key_flag = text.empty() ? zenoh::kSendersNumber : zenoh::kNamed;
    out.push_back(static_cast<char>(zenoh::kPush | key_flag | zenoh::kExtended));
    zenoh::append_number(out, number, workload_.keyed() ? 3 : 1);  // A stream's frames have one size.
    if (!text.empty()) zenoh::append_bytes(out, text);
    out.append(kBlocking).push_back(static_cast<char>(zenoh::kPut));
    zenoh::append_bytes(out, payload);
  }

  Workload workload_;
  std::map<std::uint32_t, std::unordered_map<std::string, std::uint32_t>> numbers_;  // By sender, then key.
  bool declared_ = false;
};

}  // namespace

std::unique_ptr<Driver> make_zenoh_driver(const Workload& workload) {
  if (workload.whom != Whom::kAll || workload.stalled) {
    throw std::runtime_error("Zenoh's publish/subscribe has no --whom any, and waits for a --stalled consumer");
  }
  return std::make_unique<ZenohDriver>(workload);
}

}  // namespace mxbench
