// The client under AsyncClient: callbacks in place of waits, run by an event loop's steps. Under the GIL.
#include "client/python/native/client.h"
#include "client/python/native/loop_driver.h"

namespace multiplexer::python {
namespace {

// Covers a message's envelope, when there has to be room for one that is not yet made.
constexpr std::size_t kEnvelopeBytes = 64;

// Calls back with 1 once it is written; else with 0 for want of a connection, or -1 for want of time.
struct AwaitedSend final : detail::Ticket {
  AwaitedSend(CallbackPtr on_end, float timeout)
      : callback(std::move(on_end)), deadline(detail::deadline_in(timeout)) {}

  void take(detail::Driver& driver, core::Notice& notice) override {
    Ticket::take(driver, notice);
    const int outcome = state == kWritten ? 1 : driver.lacked_connection(*this, deadline) ? 0 : -1;
    driver.defer("a send's callback", [call = std::move(callback), outcome] {
      if (call->callable()) (*call)({nb::int_(outcome)});
    });
  }

  CallbackPtr callback;
  core::Time deadline;
};

class LoopClient final : public Client {
 public:
  LoopClient(std::uint32_t peer_type, nb::handle options)
      : Client(LoopDriver::start(peer_type, options_of(options), interpreter()), true) {}

  LoopDriver& driver() const { return static_cast<LoopDriver&>(*driver_); }

  // `on_message` gets a message, its size and `in_snapshot`, and returns whether the step may go on, or None if it has
  // not taken the message.
  void set_handlers(nb::handle on_message, nb::handle is_deserted) {
    LoopDriver::Handlers handlers;
    if (const CallbackPtr sink = keep(on_message, true)) {
      handlers.deliver = [sink, &running = driver()](const MessageView& message, bool in_snapshot) {
        if (!sink->callable()) return running.give_up(message), true;
        const nb::object goes_on =
            (*sink)({protobuf_of(message), nb::int_(message.serialized.size()), nb::bool_(in_snapshot)});
        if (goes_on.is_none()) running.give_up(message);
        return !goes_on.is(nb::handle(Py_False)) && !is_interrupted();
      };
    }
    if (const CallbackPtr ask = keep(is_deserted, true)) {
      handlers.is_deserted = [ask] { return ask->callable() && (*ask)({}).is(nb::handle(Py_True)); };
    }
    driver().set_handlers(std::move(handlers));
  }

  // Returns 0, and sends nothing, while the caller is to wait for room. With `flush`, `callback` is an AwaitedSend's.
  std::uint64_t send_message(nb::handle message, const nb::dict& fields, nb::handle multiplexer, Timeout timeout,
                             bool flush, nb::handle callback, bool on_loop, float waited) {
    const Outgoing outgoing(message, fields, nullptr);
    const Way way(multiplexer, nullptr);
    return call([&]() -> std::uint64_t {
      if (callback.is_none() && way.lane == nullptr && way.preferred == nullptr && !way.all) {
        const std::optional<core::BareEvent> event = outgoing.bare(timeout);
        if (const std::uint64_t id = event ? driver().send_bare(*event) : 0) return id;
      }
      core::Draft draft = outgoing.draft();
      core::Sending sending = way.sending(timeout);
      draft.complete(driver().next_id(), driver().instance_id());
      if (driver().lacks_room(draft.size(), timeout, core::duration_of(waited))) return 0;
      draft = outgoing.draft();
      if (!flush) {
        driver().send(draft, sending, ticket_for(callback));
        return draft.fields().id;
      }
      const auto awaited = std::make_shared<AwaitedSend>(keep(callback), timeout);
      detail::set_waiting_timeout(sending, timeout);
      sending.report_by = awaited->deadline;
      sending.may_batch = false;
      driver().send(draft, sending, placed(awaited, on_loop));
      return draft.fields().id;
    });
  }

  // Sends as many as there is room for, from `first` on, and returns the index of the next.
  std::size_t send_many(std::uint32_t type, const nb::tuple& payloads, std::size_t first, std::size_t end,
                        const std::optional<std::string>& key, Timeout timeout, float waited) {
    const std::optional<std::string_view> key_view = key;
    const core::Duration duration = core::timeout_of(timeout);
    return call([&] {
      for (std::size_t index = first; index < end; ++index, waited = 0) {
        const nb::object source = payloads[index];
        const Payload payload(source);
        if (driver().send_bare({type, payload.bytes(), key_view ? &*key_view : nullptr, duration, 0}) != 0) continue;
        const std::size_t bytes = payload.bytes().size() + kEnvelopeBytes + (key ? key->size() : 0);
        if (driver().lacks_room(bytes, timeout, core::duration_of(waited))) return index;
        core::Draft draft(view_of(type, payload.bytes(), key_view));
        core::Sending sending{.timeout = duration, .may_batch = true};
        driver().send(draft, sending, nullptr);
      }
      return end;
    });
  }

  void query(nb::handle message, const nb::dict& fields, nb::handle multiplexer, Timeout timeout, bool with_connection,
             bool at_most_once, nb::handle on_received, nb::handle callback, bool on_loop) {
    const Outgoing outgoing(message, fields, nullptr);
    const Way way(multiplexer, nullptr);
    CallbackPtr settle = keep(callback);
    settle->let_fail();  // a future's set_result() does, once that is cancelled or its loop is closed
    const detail::FollowerPtr end = placed(query_end_for(std::move(settle), on_received, with_connection), on_loop);
    call([&] { driver().query(outgoing.draft(), way.asking(timeout, at_most_once), end); });
  }

  void flush_all(Timeout timeout, nb::handle callback, bool on_loop) {
    const detail::FollowerPtr ticket = placed(ticket_for(callback), on_loop);
    call([&] { driver().flush(timeout, ticket); });
  }

 private:
  detail::FollowerPtr placed(detail::FollowerPtr follower, bool on_loop) const {
    return on_loop ? std::move(follower) : driver().off_loop(std::move(follower));
  }
};

}  // namespace

void bind_loop_client(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<LoopClient, Client> type(module, "LoopClient", Client::slots());
  type.def(nb::init<std::uint32_t, nb::handle>());
  type.def("set_handlers", &LoopClient::set_handlers, any("on_message"), any("is_deserted"));
  type.def("send_message", &LoopClient::send_message, any("message"), "fields"_a, any("multiplexer"), "timeout"_a,
           "flush"_a, any("callback"), "on_loop"_a, "waited"_a);
  type.def("send_many", &LoopClient::send_many);
  type.def("query", &LoopClient::query, any("message"), "fields"_a, any("multiplexer"), "timeout"_a,
           "with_connection"_a, "at_most_once"_a, any("on_received"), "callback"_a, "on_loop"_a);
  type.def("flush_all", &LoopClient::flush_all);
  type.def("descriptors", [](LoopClient& client) { return client.driver().descriptors(); });
  type.def("step", [](LoopClient& client) { return client.call([&] { return client.driver().step(); }); });
  type.def("stepping", [](LoopClient& client) { return client.driver().stepping(); });
  type.def("set_paused", [](LoopClient& client, bool paused) { client.driver().set_paused(paused); });
  type.def("set_queueing", [](LoopClient& client, bool queueing) { client.driver().set_queueing(queueing); });
  type.def("note_consuming", [](LoopClient& client) { client.driver().look()->flow().note_consuming(); });
  type.def("connect", [](LoopClient& client, const std::vector<core::HostAndPort>& targets, Timeout timeout) {
    client.call([&] { client.driver().connect(targets, timeout); });
  });
}

}  // namespace multiplexer::python
