// The client that runs only inside its calls. Under the GIL, which it gives up for no more than the wait for its links.
#include "client/api/sync_driver.h"
#include "client/python/native/client.h"
#include "proto/reserved.h"

namespace multiplexer::python {
namespace {

class SyncClient final : public WaitingClient {
 public:
  SyncClient(std::uint32_t peer_type, nb::handle options)
      : WaitingClient(std::make_shared<detail::SyncDriver>(peer_type, options_of(options)), false) {}

  detail::SyncDriver& driver() const { return static_cast<detail::SyncDriver&>(*driver_); }

  ConnectionWrapper connect(const core::HostAndPort& target, Timeout timeout) {
    return call([&] {
      ConnectionWrapper attempt = driver().connect(target);
      driver().wait_for_connection(attempt, timeout);
      const core::Connection* const live = detail::Access::live(attempt);  // never for a dns+ name
      return live != nullptr ? live->wrapper() : attempt;
    });
  }

  void send_many(std::uint32_t type, const nb::tuple& payloads, const std::optional<std::string>& key,
                 Timeout timeout) {
    call([&] {
      driver().begin_burst();
      const std::unique_ptr<detail::SyncDriver, void (*)(detail::SyncDriver*)> burst(
          &driver(), [](detail::SyncDriver* ending) { ending->end_burst(); });
      send_each(type, payloads, key, timeout);
    });
  }

  // What comes before the reply goes to `on_other`, or with None is kept for a receive.
  nb::object query(nb::handle message, const nb::dict& fields, nb::handle multiplexer, Timeout timeout,
                   bool with_connection, bool at_most_once, nb::handle on_received, bool raises_backend_error,
                   nb::handle on_other) {
    const Outgoing outgoing(message, fields, nullptr);
    const Way way(multiplexer, nullptr);
    PlacedEnd end(received_for(on_received));
    call([&] {
      driver().query(outgoing.draft(), way.asking(timeout, at_most_once), end);
      while (!on_other.is_none() && driver().look()->backlog().consumed() < end.arrivals_before) {
        const std::optional<detail::Arrival> other = driver().take_unread();
        if (!other) break;
        on_other(protobuf_of(other->view), ConnectionWrapper(*other->view.connection));
      }
    });
    return returned_or_raised(result_of(end, with_connection, raises_backend_error));
  }

  // None at the timeout.
  nb::object receive(Timeout timeout, bool end_on_acknowledgement) {
    const auto arrival = call([&] { return driver().receive(timeout, end_on_acknowledgement); });
    if (!arrival) return nb::none();
    return nb::make_tuple(protobuf_of(arrival->view), Receipt(arrival->view));
  }

  nb::list receive_many(std::size_t most, Timeout timeout) {
    if (most == 0) throw nb::value_error("`max_messages` must be at least 1");
    nb::list messages;
    call([&] {
      std::optional<detail::Arrival> arrival = driver().receive(timeout, false);
      // Nothing replaces what is in the list, so under `latest` that gets only what the program will soon be through.
      if (const auto core = driver().look(); core->conflater().is_on())
        most = std::min(most, 1 + core->backlog().front().size());
      for (; arrival; arrival = --most != 0 ? driver().take_unread() : std::nullopt)
        messages.append(plain_of(arrival->view));
    });
    return messages;
  }

  void answer_probe(const Receipt& probe, const nb::bytes& payload, bool answers_searches) {
    MessageView view = probe.view();
    view.payload = {payload.c_str(), payload.size()};
    const std::function<bool()> policy = [&] { return answers_searches; };
    call([&] {
      if (driver().answer_probe(view, &policy)) return;
      driver().discard(view, view.type == mx::proto::message_type::kDeliveryError
                                 ? "it reports that a message of this server's was not delivered"
                                 : "it is the protocol's own");
    });
  }

 private:
  void send_and_wait(core::Draft& draft, const core::Sending& sending, float timeout) override {
    driver().send_and_wait(draft, sending, timeout);
  }

  struct PlacedEnd final : detail::QueryEnd {
    using QueryEnd::QueryEnd;
    void take(detail::Driver& driver, core::Notice& notice) override {
      arrivals_before = notice.arrivals_before;
      QueryEnd::take(driver, notice);
    }

    std::uint64_t arrivals_before = 0;
  };
};

}  // namespace

void bind_sync_client(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<SyncClient, Client> type(module, "SyncClient", Client::slots());
  type.def(nb::init<std::uint32_t, nb::handle>());
  type.def("connect", &SyncClient::connect);
  type.def("async_connect", [](SyncClient& client, const core::HostAndPort& target) {
    return client.call([&] { return client.driver().connect(target); });
  });
  WaitingClient::bind_send_message(type);
  type.def("send_many", &SyncClient::send_many);
  type.def("query", &SyncClient::query, any("message"), "fields"_a, any("multiplexer"), "timeout"_a,
           "with_connection"_a, "at_most_once"_a, any("on_received"), "raises_backend_error"_a, any("on_other"));
  type.def("expect_receives", [](SyncClient& client) { client.driver().expect_receives(); });
  type.def("receive", &SyncClient::receive);
  type.def("receive_many", &SyncClient::receive_many);
  type.def("answer_probe", &SyncClient::answer_probe);
  type.def("nudge", [](SyncClient& client) {
    if (!client.driver().orphaned()) client.driver().nudge();
  });
  type.def("wait_for_connection", [](SyncClient& client, const ConnectionWrapper& connection, Timeout timeout) {
    return client.call([&] { return client.driver().wait_for_connection(connection, timeout); });
  });
  type.def("flush_all", [](SyncClient& client, Timeout timeout) {
    return client.call([&] { return client.driver().flush_all(timeout); });
  });
  type.def("has_incoming_messages",
           [](SyncClient& client) { return client.call([&] { return !client.driver().look()->backlog().empty(); }); });
  type.def("refuse_unread",
           [](SyncClient& client) { client.call([&] { detail::Driver::Locked(client.driver())->refuse_backlog(); }); });
}

}  // namespace multiplexer::python
