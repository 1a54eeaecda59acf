// What the generator must know of one system's wire protocol. Drivers do no I/O. Generator thread only.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "bench/feed.h"
#include "bench/workload.h"

namespace mxbench {

enum class Role { kProducer, kConsumer, kAsker, kAnswerer, kIdle };

struct Peer {
  Role role;
  std::uint32_t index;  // Among the peers of its role.
};

// The first thing in a connection's input.
struct Unit {
  enum class Kind {
    kIncomplete,
    kWelcome,  // The broker has accepted the greeting.
    kMessage,  // `bytes` is the payload, inside the input.
    kPing,     // `bytes` is the answer to send.
    kOther,
  };

  Kind kind = Kind::kIncomplete;
  std::size_t size = 0;
  std::string_view bytes{};
};

// Within a workload, an event's size on the wire depends on its payload's alone, both as sent and as delivered.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  // The first bytes that a peer sends, and those that must wait for the welcome.
  virtual std::string greeting(Peer peer) = 0;
  virtual std::string after_welcome(Peer /*peer*/) { return {}; }

  // An empty key is none.
  virtual void append_event(std::string& out, std::string_view key, std::string_view payload) = 0;
  virtual void append_feed_event(std::string& out, const FeedEvent& event, std::string_view payload) {
    append_event(out, event.subject(), payload);
  }
  virtual void append_request(std::string& out, std::uint32_t asker, std::string_view payload) = 0;
  // Answers the asker's latest request.
  virtual void append_reply(std::string& out, std::uint32_t asker, std::string_view payload) = 0;

  // Throws when the input is malformed or is the broker's report of an error.
  virtual Unit decode(std::string_view input) = 0;
};

// A key is two words and a dot. Each system's pattern number N takes the keys whose first word is key_family(N).
std::string key_family(std::uint32_t pattern);
std::string make_key(std::uint32_t pattern, std::uint64_t number);

// The whole feed as the senders write it, a string for each burst.
std::vector<std::string> build_feed_bursts(Driver& driver);

// Throws when the system has no equivalent of the workload.
std::unique_ptr<Driver> make_driver(const Workload& workload);

std::unique_ptr<Driver> make_mxd_driver(const Workload& workload);
std::unique_ptr<Driver> make_nats_driver(const Workload& workload);
std::unique_ptr<Driver> make_redis_driver(const Workload& workload);
std::unique_ptr<Driver> make_zenoh_driver(const Workload& workload);
std::unique_ptr<Driver> make_zeromq_driver(const Workload& workload);
std::unique_ptr<Driver> make_relay_driver(const Workload& workload);

}  // namespace mxbench
