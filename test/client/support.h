// What the SDK's tests share: the rules, the captured log, and one interface over both client classes.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "multiplexer/client.h"
#include "multiplexer/testing/test_client.h"
#include "multiplexer/threaded_client.h"
#include "proto/reserved.h"

namespace sdk_test {

using namespace multiplexer;
using namespace multiplexer::testing;
using namespace mx::proto::message_type;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

enum Peer : std::uint32_t { kClient = 201, kBackend, kConsumer, kSlowConsumer, kAbsent, kUnknownPeer };
enum Type : std::uint32_t { kRequest = 301, kReply, kEvent, kOtherEvent, kBroadcast, kToSlow, kToNobody };

extern const std::string kRules;
inline constexpr float kBrief = 0.05F;  // for a wait that is meant to run out
inline constexpr float kForever = -1;

// A list that callbacks add to, from any thread.
template <typename Item>
class Collected {
 public:
  void add(Item item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
  }
  auto adder() {
    return [this](Item item) { add(std::move(item)); };
  }
  std::vector<Item> all() const {
    const std::lock_guard lock(mutex_);
    return items_;
  }
  std::size_t size() const {
    const std::lock_guard lock(mutex_);
    return items_.size();
  }
  std::vector<Item> await(std::size_t count) const {
    EXPECT_TRUE(eventually([&] { return size() >= count; })) << size() << " of " << count << " came";
    return all();
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Item> items_;
};

// Holds a handler until the test lets it go.
class Gate {
 public:
  void pass() {
    ++arrivals_;
    EXPECT_TRUE(eventually([&] { return open_.load(); }));
  }
  [[nodiscard]] bool await_arrivals(int count = 1) const {
    return eventually([&] { return arrivals_ >= count; });
  }
  void open() { open_ = true; }

 private:
  std::atomic<int> arrivals_ = 0;
  std::atomic<bool> open_ = false;
};

// The SDK's log since the test began.
std::size_t count_logged(const std::string& text);
[[nodiscard]] bool await_logged(const std::string& text);
void capture_log();

MultiplexerMessage make(std::uint32_t type, const std::string& payload = {});
MultiplexerMessage keyed(std::uint32_t type, const std::string& key, const std::string& payload = {});
MultiplexerMessage addressed(std::uint64_t to, std::uint32_t type, const std::string& payload = {});
std::vector<std::string> numbered(std::size_t count);
std::vector<std::string> payloads_of(const std::vector<MultiplexerMessage>& messages);
// More than the sockets to a frozen broker take.
const std::string& plug_payload();

// A SyncClient or a ThreadedClient, for what the two must do alike.
class AnyClient {
 public:
  AnyClient(bool threaded, std::uint32_t peer_type, const ClientOptions& options = {});

  BasicClient* operator->() { return sync_ ? static_cast<BasicClient*>(&*sync_) : &*threaded_; }
  bool connect(const Cluster::Address& address, float timeout = kPatience);
  void connect_all(const Cluster& cluster);

  IncomingMessage query(const MultiplexerMessage& request, float timeout = kPatience, LanePtr lane = nullptr,
                        ReceivedCallback received = nullptr);
  // These return at once, with the message's id. Its `done` adds to `ends`.
  std::uint64_t post(MultiplexerMessage message, float timeout = kPatience, LanePtr lane = nullptr);
  std::uint64_t post_all(MultiplexerMessage message, float timeout = kPatience);
  // Fills the queue of the lane's connection, or of the only one, whose broker must be frozen.
  void fill_queue(const LanePtr& lane = nullptr);
  bool flush_all(float timeout = kPatience);

  // Runs the client until the condition holds.
  [[nodiscard]] bool until(const std::function<bool()>& condition);
  template <typename Item>
  std::vector<Item> await(const Collected<Item>& list, std::size_t count) {
    EXPECT_TRUE(until([&] { return list.size() >= count; })) << list.size() << " of " << count << " came";
    return list.all();
  }

  Collected<MultiplexerMessage> inbox;  // confirmed as processed
  Collected<unsigned> ends;
  Collected<DropReason> drops;
  Collected<std::uint64_t> dropped_ids;
  Collected<ConnectionWrapper> welcomes;

 private:
  void complete(MultiplexerMessage& message);

  std::optional<SyncClient> sync_;
  std::optional<ThreadedClient> threaded_;
};

// The parameter says whether the client is a ThreadedClient.
using BothClients = ::testing::TestWithParam<bool>;
inline std::string client_kind(const ::testing::TestParamInfo<bool>& kind) { return kind.param ? "Threaded" : "Sync"; }
#define FOR_BOTH_CLIENTS(Suite) \
  using Suite = BothClients;    \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Bool(), client_kind)

// Runs a server's serve_forever() on a thread, until it returns or this object goes.
template <typename Server>
class Serving {
 public:
  explicit Serving(Server& server, float poll = 0.01F, float drain_seconds = kForever)
      : server_(server),
        result_(std::async(std::launch::async, &Server::serve_forever, &server, poll, drain_seconds)) {}
  ~Serving() { server_.stop(); }

  // Waits for it to return, and throws what it threw.
  void finish() { result_.get(); }

 private:
  Server& server_;
  std::future<void> result_;
};

// Runs this program as a peer that a test may kill: see peer_process.cc.
std::vector<std::string> peer_command(const std::string& role, const Cluster& cluster);
int run_peer(const std::vector<std::string>& arguments);

}  // namespace sdk_test
