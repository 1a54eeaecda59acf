// The tests' shared parts, and their main().
#include "test/client/support.h"

namespace sdk_test {
namespace {

std::mutex log_mutex;
std::vector<std::string> log_lines;

class LogKeeper : public ::testing::EmptyTestEventListener {
  void OnTestEnd(const ::testing::TestInfo& test) override {
    const std::lock_guard lock(log_mutex);
    if (test.result()->Failed()) {
      for (const std::string& line : log_lines) std::cerr << "SDK: " << line << '\n';
    }
    log_lines.clear();
  }
};

}  // namespace

const std::string kRules = R"(
  peer { type: 201 name: "CLIENT" is_passive: true when_full: WAIT }
  peer { type: 202 name: "BACKEND" when_full: WAIT }
  peer { type: 203 name: "CONSUMER" when_full: WAIT max_wait_seconds: 60 }
  peer { type: 204 name: "SLOW_CONSUMER" queue_size: 4 }
  peer { type: 205 name: "ABSENT" }
  type { type: 301 name: "REQUEST" to { peer: "BACKEND" } }
  type { type: 302 name: "REPLY" }
  type { type: 303 name: "EVENT" to { peer: "CONSUMER" } }
  type { type: 304 name: "OTHER_EVENT" to { peer: "CONSUMER" } }
  type { type: 305 name: "BROADCAST" to { peer: "CONSUMER" whom: ALL } }
  type { type: 306 name: "TO_SLOW" to { peer: "SLOW_CONSUMER" whom: ALL report_delivery_error: false } }
  type { type: 307 name: "TO_NOBODY" to { peer: "ABSENT" } }
)";

void capture_log() {
  set_log_handler([](LogLevel, std::string_view line) {
    const std::lock_guard lock(log_mutex);
    log_lines.emplace_back(line);
  });
  ::testing::UnitTest::GetInstance()->listeners().Append(new LogKeeper);
}

std::size_t count_logged(const std::string& text) {
  const std::lock_guard lock(log_mutex);
  return std::count_if(log_lines.begin(), log_lines.end(),
                       [&](const std::string& line) { return line.find(text) != std::string::npos; });
}

bool await_logged(const std::string& text) {
  return eventually([&] { return count_logged(text) != 0; });
}

MultiplexerMessage make(std::uint32_t type, const std::string& payload) {
  MultiplexerMessage message;
  message.set_type(type);
  message.set_message(payload);
  return message;
}

MultiplexerMessage keyed(std::uint32_t type, const std::string& key, const std::string& payload) {
  MultiplexerMessage message = make(type, payload);
  message.set_key(key);
  return message;
}

MultiplexerMessage addressed(std::uint64_t to, std::uint32_t type, const std::string& payload) {
  MultiplexerMessage message = make(type, payload);
  message.set_to(to);
  return message;
}

std::vector<std::string> numbered(std::size_t count) {
  std::vector<std::string> texts;
  while (texts.size() < count) texts.push_back(std::to_string(texts.size()));
  return texts;
}

std::vector<std::string> payloads_of(const std::vector<MultiplexerMessage>& messages) {
  std::vector<std::string> payloads;
  for (const MultiplexerMessage& message : messages) payloads.push_back(message.message());
  return payloads;
}

const std::string& plug_payload() {
  static const std::string payload(std::size_t{16} << 20, 'p');
  return payload;
}

AnyClient::AnyClient(bool threaded, std::uint32_t peer_type, const ClientOptions& options) {
  if (threaded) {
    threaded_.emplace(
        peer_type, [this](const IncomingMessage& message) { inbox.add(*message.third); }, options);
  } else {
    sync_.emplace(peer_type, options);
  }
  (*this)->set_drop_observer([this](std::uint64_t id, DropReason reason) {
    dropped_ids.add(id);
    drops.add(reason);
  });
  (*this)->set_connection_observer([this](const ConnectionWrapper& connection, bool up) {
    if (up) welcomes.add(connection);
  });
}

bool AnyClient::connect(const Cluster::Address& address, float timeout) {
  return sync_ ? sync_->connect(address.first, address.second, timeout).connected()
               : threaded_->connect(address.first, address.second, timeout);
}

void AnyClient::connect_all(const Cluster& cluster) {
  for (const Cluster::Address& address : cluster.addresses()) ASSERT_TRUE(connect(address));
  await(welcomes, cluster.size());
}

IncomingMessage AnyClient::query(const MultiplexerMessage& request, float timeout, LanePtr lane,
                                 ReceivedCallback received) {
  return sync_ ? sync_->query(request, timeout, lane, received)
               : threaded_->query(request, timeout, lane, received).check();
}

void AnyClient::complete(MultiplexerMessage& message) {
  message.set_id((*this)->random64());
  message.set_sender((*this)->instance_id());
}

std::uint64_t AnyClient::post(MultiplexerMessage message, float timeout, LanePtr lane) {
  complete(message);
  if (threaded_) {
    threaded_->send_serialized(message.SerializeAsString(), message.id(), message.type(), lane, timeout, ends.adder());
  } else if (!sync_->queue(message, timeout, lane, ends.adder())) {
    throw NotConnected();
  }
  return message.id();
}

std::uint64_t AnyClient::post_all(MultiplexerMessage message, float timeout) {
  complete(message);
  if (threaded_) {
    threaded_->send_all_serialized(message.SerializeAsString(), message.id(), message.type(), timeout, ends.adder());
  } else if (!sync_->queue_all(message, timeout, ends.adder())) {
    throw NotConnected();
  }
  return message.id();
}

void AnyClient::fill_queue(const LanePtr& lane) {
  post(make(kOtherEvent, plug_payload()), kPatience, lane);
  for (std::size_t count = 1; count < CONNECTION_QUEUE_SIZE; ++count) post(make(kOtherEvent), kPatience, lane);
}

bool AnyClient::flush_all(float timeout) { return sync_ ? sync_->flush_all(timeout) : threaded_->flush_all(timeout); }

bool AnyClient::until(const std::function<bool()>& condition) {
  const auto keep = [this](const MessageView& message) {
    inbox.add(message.to_message());
    sync_->processed(message);
  };
  return eventually([&] {
    while (sync_ && !condition() && sync_->receive_views(keep, 0.001F) != 0) {
    }
    return condition();
  });
}

}  // namespace sdk_test

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--peer") return sdk_test::run_peer({argv + 2, argv + argc});
  ::testing::InitGoogleMock(&argc, argv);
  sdk_test::capture_log();
  return RUN_ALL_TESTS();
}
