// The two server classes with their hooks as fields, which a test sets before serving.
#pragma once

#include "multiplexer/backend/base_multiplexer_server.h"
#include "multiplexer/backend/base_threaded_multiplexer_server.h"
#include "test/client/support.h"

namespace sdk_test {

template <typename Base>
class Hooked : public Base {
 public:
  template <typename... Arguments>
  explicit Hooked(Arguments&&... arguments) : Base(std::forward<Arguments>(arguments)...) {}

  std::function<void()> on_period;
  std::function<bool()> may_leave;
  std::atomic<bool> asked_to_leave = false;
  std::atomic<bool> survives_exceptions = true;
  std::atomic<bool> answers_searches = true;
  std::atomic<std::size_t> handled = 0;

  bool drained() const override { return Base::drained() && (!may_leave || may_leave()); }

 protected:
  void periodic_task() override {
    if (asked_to_leave) this->start_draining();
    if (on_period) on_period();
  }
  bool on_handler_exception(const std::exception&) override { return survives_exceptions; }
  bool should_respond_to_backend_for_packet_search() const override { return answers_searches; }
};

// Each echoes, unless it is given a handler.
class PlainServer : public Hooked<backend::BaseMultiplexerServer> {
 public:
  using Hooked::conn;
  using Hooked::Hooked;

  std::function<void(MultiplexerMessage&)> handler;

 protected:
  void handle_message(MultiplexerMessage& message) override {
    ++handled;
    handler ? handler(message) : reply(message.message(), kReply);
  }
};

class PoolServer : public Hooked<backend::BaseThreadedMultiplexerServer> {
 public:
  using Hooked::Hooked;
  ~PoolServer() override {
    if (!client().orphaned()) close();
  }

  std::function<void(const backend::RequestPtr&)> handler;

 protected:
  void handle_message(const backend::RequestPtr& request) override {
    ++handled;
    handler ? handler(request) : request->reply(request->mxmsg().message(), kReply);
  }
};

// Whether a search for a backend is answered by the one with this id, which must answer a PING.
inline bool answers_search(const Cluster& cluster, std::uint64_t backend) {
  SyncClient asker(kClient);
  asker.connect("127.0.0.1", cluster.address().second, kPatience);
  BackendForPacketSearch wanted;
  wanted.set_packet_type(kRequest);
  asker.send(make(kSearch, wanted.SerializeAsString()));
  asker.send(addressed(backend, kPing, "ping"));
  const auto answer = asker.receive_message(kPatience).first;
  EXPECT_EQ(answer->type(), kPing);
  return answer->message() == wanted.SerializeAsString();
}

}  // namespace sdk_test
