// The client with an io thread, which takes the GIL once for all that it has in hand. Under the GIL.
#include "client/api/threaded_driver.h"
#include "client/python/native/client.h"

namespace multiplexer::python {
namespace {

using detail::ThreadedDriver;

class ThreadedClient final : public WaitingClient {
 public:
  // What `on_message` gets beside the message.
  enum Beside { kNothing, kConnection, kReceipt };

  ThreadedClient(std::uint32_t peer_type, nb::handle options)
      : WaitingClient(ThreadedDriver::start(peer_type, options_of(options)), true) {}

  ThreadedDriver& driver() const { return static_cast<ThreadedDriver&>(*driver_); }

  void set_handlers(nb::handle on_message, int beside, bool confirms, nb::handle search_policy) {
    driver().confirm_after_sink(confirms);
    if (beside == kReceipt) driver().look()->replies().follow_handlers();
    if (const CallbackPtr policy = keep(search_policy, true)) {
      driver().set_handler<std::function<bool()>>(&ThreadedDriver::Handlers::search_policy, [policy] {
        const nb::object answer = (*policy)({});
        return answer.is_valid() && nb::bool_(answer);
      });
    }
    if (const CallbackPtr sink = keep(on_message, true)) {
      driver().set_handler<ViewHandler>(&ThreadedDriver::Handlers::views,
                                        [sink, beside, &running = driver()](const MessageView& message) {
                                          deliver(running, *sink, beside, message);
                                        });
    }
  }

  void send_many(std::uint32_t type, const nb::tuple& payloads, const std::optional<std::string>& key,
                 Timeout timeout) {
    call([&] { send_each(type, payloads, key, timeout); });
  }

  nb::object query(nb::handle message, const nb::dict& fields, nb::handle multiplexer, Timeout timeout,
                   bool with_connection, bool at_most_once, nb::handle on_received, nb::handle callback) {
    const Outgoing outgoing(message, fields, nullptr);
    const Way way(multiplexer, nullptr);
    const core::Asking asking = way.asking(timeout, at_most_once);
    if (callback.is_none()) {
      detail::QueryEnd end(received_for(on_received));
      call([&] { driver().query_and_wait(outgoing.draft(), asking, end); });
      return returned_or_raised(result_of(end, with_connection, true));
    }
    const detail::FollowerPtr end = query_end_for(keep(callback), on_received, with_connection);
    call([&] {
      if (!driver().query(outgoing.draft(), asking, end))
        (*keep(callback))({result_of(detail::QueryEnd(nullptr), false, true)});
    });
    return nb::none();
  }

 private:
  void send_and_wait(core::Draft& draft, const core::Sending& sending, float timeout) override {
    const ThreadedDriver::SendOutcome outcome = driver().send_and_wait(draft, sending, timeout);
    if (outcome.not_connected) throw NotConnected();
    if (outcome.written == 0) throw OperationTimedOut();
  }

  static void deliver(ThreadedDriver& driver, const Callback& sink, int beside, const MessageView& message) {
    if (!sink.callable()) {
      if (message.confirmation != 0) return driver.confirm(message.sender, message.confirmation, Confirmed::REFUSED);
      return detail::Driver::Locked(driver, detail::Pace::kShared)->inbox().give_up(message);
    }
    const nb::object parsed = protobuf_of(message);
    const nb::object result = beside == kNothing      ? sink({parsed})
                              : beside == kConnection ? sink({parsed, nb::cast(ConnectionWrapper(*message.connection))})
                                                      : sink({parsed, nb::cast(Receipt(message))});
    // The driver then confirms it as FAILED, unless the program has confirmed it or will.
    if (!result.is_valid() && message.confirmation != 0) throw std::runtime_error("see sys.unraisablehook");
  }
};

// For BaseThreadedMultiplexerServer.
void bind_serving(nb::class_<ThreadedClient, Client>& type) {
  type.def("set_full", [](ThreadedClient& client, bool full) { client.driver().set_program_full(full); });
  type.def("admits", [](ThreadedClient& client, const Receipt& request) {
    client.driver().note_consuming();
    return client.driver().admits(request.view());
  });
  type.def("let_go", [](ThreadedClient& client, const Receipt& request) {
    client.driver().look()->replies().let_go(request.view());
  });
  type.def("refuse", [](ThreadedClient& client, const Receipt& request) {
    detail::Driver::Locked(client.driver(), detail::Pace::kShared)->inbox().refuse(request.view());
  });
}

}  // namespace

void bind_threaded_client(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<ThreadedClient, Client> type(module, "ThreadedClient", Client::slots());
  type.def(nb::init<std::uint32_t, nb::handle>());
  type.def("set_handlers", &ThreadedClient::set_handlers, any("on_message"), "beside"_a, "confirms"_a,
           any("search_policy"));
  WaitingClient::bind_send_message(type);
  type.def("send_many", &ThreadedClient::send_many);
  type.def("query", &ThreadedClient::query, any("message"), "fields"_a, any("multiplexer"), "timeout"_a,
           "with_connection"_a, "at_most_once"_a, any("on_received"), any("callback"));
  type.def("connect", [](ThreadedClient& client, const std::vector<core::HostAndPort>& targets, Timeout timeout) {
    return client.call([&] { return client.driver().connect(targets, timeout); });
  });
  type.def("flush_all", [](ThreadedClient& client, Timeout timeout) {
    return client.call([&] { return client.driver().flush_and_wait(timeout); });
  });
  type.def("set_paused", [](ThreadedClient& client, bool paused) { client.driver().set_paused(paused); });
  type.def("forget_finished_ids", [](ThreadedClient& client) { client.driver().look()->queries().forget_ended(); });
  bind_serving(type);
}

}  // namespace multiplexer::python
