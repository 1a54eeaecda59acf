// The calls that every client has, and the ways that one ends. Under the GIL.
#include "client/python/native/client.h"

#include <nanobind/stl/map.h>

#include <future>

#include "lib/thread.h"

namespace multiplexer::python {
namespace {

using namespace nb::literals;
using detail::Driver;

// How long a client that nobody shut down keeps its finalizer or the exit waiting. The collector may run under any lock
// of the program's, and a callback may need that lock.
constexpr float kAbandonSeconds = CLOSE_FLUSH_SECONDS + CLOSE_READ_SECONDS + 0.5F;

struct CallbackQuery final : detail::QueryEnd, std::enable_shared_from_this<CallbackQuery> {
  CallbackQuery(ReceivedCallback on_received, CallbackPtr on_end, bool gives_connection)
      : QueryEnd(std::move(on_received)), callback(std::move(on_end)), with_connection(gives_connection) {}

  void take(Driver& driver, core::Notice& notice) override {
    QueryEnd::take(driver, notice);
    if (!outcome) return;
    driver.defer_query_callback([self = shared_from_this()] {
      if (self->callback->callable()) (*self->callback)({result_of(*self, self->with_connection, true)});
    });
  }

  CallbackPtr callback;
  bool with_connection;
};

template <typename Function>
std::future<void> on_own_thread(Function function) {
  std::promise<void> done;
  std::future<void> future = done.get_future();
  mx::start_thread("mx-shutdown", [work = std::optional(std::move(function)), done = std::move(done)]() mutable {
    (*work)();
    work.reset();
    done.set_value();
  }).detach();
  return future;
}

bool may_wait(const Driver& driver) {
  try {
    driver.check_may_wait("");
    return true;
  } catch (const std::logic_error&) {
    return false;
  }
}

}  // namespace

ClientOptions options_of(nb::handle options) {
  ClientOptions made;
  const auto read = [](nb::handle from, const char* name, auto& into) {
    if (nb::try_cast(from.attr(name), into)) return;
    throw nb::type_error((std::string("the option `") + name + "` has a value of the wrong kind").c_str());
  };
  if (!nb::isinstance(options, nb::module_::import_("multiplexer.options").attr("ClientOptions")))
    throw nb::type_error("`options` must be a ClientOptions");
  const nb::object token = options.attr("token");
  made.token = Payload(token).bytes();
  read(options, "legacy_checksum", made.legacy_checksum);
  read(options, "busy_poll", made.busy_poll);
  read(options, "max_held_bytes", made.max_held_bytes);
  read(options, "wait_for_room", made.wait_for_room);
  read(options, "rejoin_delay", made.rejoin_delay);
  read(options, "join_delay", made.join_delay);
  read(options, "connect_attempt", made.connect_attempt);
  read(options, "heartbeat_interval", made.heartbeat_interval);
  read(options, "silence_timeout", made.silence_timeout);
  read(options, "name", made.name);
  read(options, "identity", made.identity);
  read(options, "shared_memory", made.shared_memory);
  if (const nb::object tls = options.attr("tls"); !tls.is_none()) {
    const auto path = [&](const char* name) {
      const nb::object encoded = nb::module_::import_("os").attr("fsencode")(tls.attr(name));
      return std::string(Payload(encoded).bytes());
    };
    made.tls = TlsOptions{path("ca_file"), path("certificate_file"), path("key_file")};
    read(tls, "server_name", made.tls->server_name);
  }
  return made;
}

Client::Client(std::shared_ptr<Driver> driver, bool is_threaded)
    : driver_(std::move(driver)), is_threaded_(is_threaded) {
  driver_->embed(interpreter());
  std::erase_if(live(), [](const Live& each) { return each.driver.expired(); });
  live().push_back({driver_, occupant_});
}

std::vector<Client::Live>& Client::live() {
  static std::vector<Live> all;
  return all;
}

Client::Occupied::Occupied(Client& client) : occupant_(*client.occupant_), counted_(!client.is_threaded_) {
  if (!counted_) return;
  if (occupant_.calls != 0 && occupant_.thread != std::this_thread::get_id()) {
    throw std::logic_error("another thread is inside this SyncClient: share a ThreadedClient instead");
  }
  occupant_.thread = std::this_thread::get_id();
  ++occupant_.calls;
}

CallbackPtr Client::keep(nb::handle function, bool lasts) const {
  if (function.is_none()) return nullptr;
  return std::make_shared<Callback>(function, lasts || !is_threaded_ ? callbacks_ : nullptr);
}

detail::FollowerPtr Client::ticket_for(nb::handle callback) const {
  if (callback.is_none()) return nullptr;
  return std::make_shared<detail::Ticket>([kept = keep(callback)](unsigned int written) {
    if (kept->callable()) (*kept)({nb::int_(written)});
  });
}

ReceivedCallback Client::received_for(nb::handle callback) const {
  if (callback.is_none()) return nullptr;
  return [kept = keep(callback)](std::uint64_t backend) {
    if (kept->callable()) (*kept)({nb::int_(backend)});
  };
}

detail::FollowerPtr Client::query_end_for(CallbackPtr callback, nb::handle on_received, bool with_connection) const {
  return std::make_shared<CallbackQuery>(received_for(on_received), std::move(callback), with_connection);
}

std::uint64_t Client::send(const Outgoing& message, const Way& way, float timeout,
                           const detail::FollowerPtr& follower) {
  if (follower == nullptr && way.lane == nullptr && way.preferred == nullptr && !way.all) {
    const std::optional<core::BareEvent> event = message.bare(timeout);
    if (const std::uint64_t id = event ? driver_->send_bare(*event) : 0) return id;
  }
  core::Draft draft = message.draft();
  core::Sending sending = way.sending(timeout);
  driver_->send(draft, sending, follower);
  return draft.fields().id;
}

std::uint64_t WaitingClient::send_message(nb::handle message, const nb::dict& fields, nb::handle multiplexer,
                                          Timeout timeout, bool flush, nb::handle callback, const Receipt* request) {
  const Outgoing outgoing(message, fields, request);
  const Way way(multiplexer, request);
  const detail::FollowerPtr ticket = ticket_for(callback);
  return call([&] {
    if (!flush || ticket != nullptr) return send(outgoing, way, timeout, ticket);
    core::Draft draft = outgoing.draft();
    core::Sending sending = way.sending(timeout);
    sending.may_batch = false;
    send_and_wait(draft, sending, timeout);
    return draft.fields().id;
  });
}

void Client::send_each(std::uint32_t type, const nb::tuple& payloads, const std::optional<std::string>& key,
                       float timeout) {
  const std::optional<std::string_view> key_view = key;
  const core::Duration duration = core::timeout_of(timeout);
  for (const nb::handle source : payloads) {
    const Payload payload(source);
    if (driver_->send_bare({type, payload.bytes(), key_view ? &*key_view : nullptr, duration, 0}) != 0) continue;
    core::Draft draft(view_of(type, payload.bytes(), key_view));
    core::Sending sending{.timeout = duration, .may_batch = true};
    within_call([&] { driver_->send(draft, sending, nullptr); });
  }
}

// A threaded driver's shutdown joins its thread, so another thread does that, and this one can look for signals.
void Client::shut_down_by(float timeout, core::Time deadline) {
  if (!is_threaded_ || !may_wait(*driver_)) return driver_->shutdown(timeout);
  const auto done = on_own_thread([driver = driver_, timeout] { driver->shutdown(timeout); });
  for (core::Time now; (now = std::chrono::steady_clock::now()) < deadline; interpreter().check()) {
    const core::Time until = std::min({deadline, interpreter().pause(now), now + std::chrono::hours(1)});
    if (done.wait_until(until) != std::future_status::ready) continue;
    interpreter().resume();
    ended_ = true;
    return;
  }
}

void Client::shutdown(Timeout timeout) {
  if (driver_->orphaned()) return driver_->shutdown(timeout);
  if (!ended_) call([&] { shut_down_by(timeout, core::kNever); });
}

void Client::abandon() noexcept {
  if (std::exchange(abandoned_, true)) return;
  const nb::error_scope raised;
  if (!is_threaded_) Callback::clear(*callbacks_);
  if (const Call call(false); driver_->orphaned() || !is_threaded_) {
    driver_->abandon();
  } else if (!ended_) {
    shut_down_by(CLOSE_FLUSH_SECONDS, detail::deadline_in(kAbandonSeconds));
  }
  Callback::clear(*callbacks_);
}

// After the finalization, so that every atexit hook and finalizer has had its clients. No callback runs.
void Client::shut_down_all() {
  note_finalized();
  std::vector<std::future<void>> ends;
  for (const Live& each : live()) {
    const std::shared_ptr<Driver> driver = each.driver.lock();
    if (driver != nullptr && !driver->orphaned() && each.occupant->calls == 0)
      ends.push_back(on_own_thread([driver] { driver->abandon(); }));
  }
  const core::Time deadline = detail::deadline_in(kAbandonSeconds);
  for (const auto& end : ends) end.wait_until(deadline);
}

void Client::observe(const std::string& what, nb::handle observer) {
  const CallbackPtr kept = keep(observer, true);
  if (kept == nullptr) return;
  if (what == "drop") {
    driver_->set_observer<BasicClient::DropObserver>(&detail::Observers::drop, [kept](auto id, DropReason reason) {
      if (kept->callable()) (*kept)({nb::int_(id), python_of(reason)});
    });
  } else if (what == "loss") {
    driver_->set_observer<BasicClient::LossObserver>(&detail::Observers::loss, [kept](const LossNotice& notice) {
      if (kept->callable()) (*kept)({protobuf_of(notice)});
    });
  } else if (what == "snapshot") {
    driver_->set_observer<BasicClient::SnapshotObserver>(&detail::Observers::snapshot, [kept] { (*kept)({}); });
  } else {
    throw nb::value_error("there is no such observer");
  }
}

nb::type_slots Client::slots() {
  static constexpr traverseproc kTraverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    return nb::inst_ready(self) ? Callback::traverse(*nb::inst_ptr<Client>(self)->callbacks_, visit, arg) : 0;
  };
  static constexpr inquiry kClear = [](PyObject* self) {
    if (nb::inst_ready(self)) Callback::clear(*nb::inst_ptr<Client>(self)->callbacks_);
    return 0;
  };
  static PyType_Slot table[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(kTraverse)}, {Py_tp_clear, reinterpret_cast<void*>(kClear)}, {}};
  return {table};
}

void Client::bind_settings(nb::class_<Client>& type) {
  const auto subscribe = [](Client& client, const auto& setting, nb::handle on_acknowledged) {
    BasicClient::AcknowledgedCallback acknowledged;
    if (const CallbackPtr kept = client.keep(on_acknowledged, true)) acknowledged = [kept] { (*kept)({}); };
    client.call([&] {
      if (const Driver::Locked core(*client.driver_); !core->closed())
        core->subscribe(setting, client.driver_->follow_change(std::move(acknowledged)));
    });
  };
  type.def(
      "set_routing",
      [subscribe](Client& client, const nb::bytes& serialized, nb::handle on_acknowledged) {
        Routing routing;
        if (!core::parse_payload({serialized.c_str(), serialized.size()}, routing)) throw nb::value_error("no Routing");
        subscribe(client, routing, on_acknowledged);
      },
      "serialized"_a, any("on_acknowledged"));
  type.def(
      "set_key_filters",
      [subscribe](Client& client, const KeyFilters& filters, nb::handle on_acknowledged) {
        core::check_key_filters(filters);
        subscribe(client, filters, on_acknowledged);
      },
      "filters"_a, any("on_acknowledged"));
  using Key = std::optional<std::string>;
  const auto set = [](Client& client, std::uint32_t number, const Key& key, const std::optional<Delivery>& delivery) {
    client.call([&] { Driver::Locked(*client.driver_)->set_delivery(number, key, delivery); });
  };
  type.def("set_delivery", [set](Client& client, std::uint32_t number, const Key& key, bool batch, std::size_t records,
                                 std::size_t bytes, float delay, bool confirm, float retry_after, Timeout timeout) {
    set(client, number, key, Delivery{batch, records, bytes, delay, confirm, retry_after, timeout});
  });
  type.def("clear_delivery",
           [set](Client& client, std::uint32_t number, const Key& key) { set(client, number, key, std::nullopt); });
  type.def("observe", &Client::observe, "what"_a, any("observer"));
}

void Client::bind(nb::module_& module) {
  Py_AtExit(shut_down_all);
  nb::class_<Client> type(module, "Client", slots());
  bind_settings(type);
  // These only look, so another thread may ask while a SyncClient waits.
  const auto figure = [&](const char* name, auto read) {
    type.def(name, [read](Client& client) { return within_call([&] { return read(client.driver_->look()); }); });
  };
  using Core = const Driver::Locked&;
  figure("connections_count", [](Core core) { return core->brokers().live_count(); });
  figure("dropped", [](Core core) { return core->ledger().dropped(); });
  figure("dropped_while_closing", [](Core core) { return core->inbox().dropped_while_closing(); });
  figure("turned_away", [](Core core) { return core->inbox().overflowed(); });
  figure("held_for_a_connection", [](Core core) { return core->held_for_a_connection(); });
  figure("unconfirmed", [](Core core) { return core->unconfirmed().records(); });
  figure("sent_again", [](Core core) { return core->unconfirmed().sent_again(); });
  figure("confirmations_owed", [](Core core) { return core->confirmer().owed(); });
  figure("routing_acknowledged", [](Core core) { return core->subscription().all_acknowledged(); });
  figure("key_filters_error", [](Core core) { return core->subscription().error(); });
  figure("snapshot_complete", [](Core core) { return core->snapshots().complete(); });
  figure("superseded", [](Core core) { return core->conflater().superseded(); });
  figure("shutdown_flushed", [](Core core) { return core->shutdown_flushed(); });
  figure("stopping", [](Core core) { return core->stopping(); });

  type.def_prop_ro("instance_id", [](Client& client) { return client.driver_->instance_id(); });
  type.def("random", [](Client& client) { return client.driver_->random64(); });
  type.def("next_id", [](Client& client) { return client.driver_->next_id(); });
  type.def("orphaned", [](Client& client) { return client.driver_->orphaned(); });
  type.def("check_process", [](Client& client) { client.driver_->check_process(); });
  type.def("check_may_wait", [](Client& client, const char* call) { client.driver_->check_may_wait(call); });
  type.def("connection_error", [](Client& client, const core::HostAndPort& target) {
    return within_call([&] { return client.driver_->look()->connection_error(target); });
  });
  type.def("disconnect", [](Client& client, const core::HostAndPort& target) {
    client.driver_->check_may_wait("disconnect()");
    return client.call([&] {
      const Driver::Locked core(*client.driver_);
      client.driver_->check_open();
      return core->disconnect(target);
    });
  });
  type.def("lane", [](Client& client, bool pinned, const std::optional<ConnectionWrapper>& connection) {
    within_call([&] { client.driver_->look()->check_own(nullptr, connection ? &*connection : nullptr); });
    return LaneHandle{std::make_shared<Lane>(connection.value_or(ConnectionWrapper()), pinned)};
  });
  type.def("confirm", [](Client& client, std::uint64_t producer, std::uint64_t number, int outcome) {
    // Python's numbers are the Multiplexer's.
    static constexpr std::array kOutcomes = {Confirmed::PROCESSED, Confirmed::REFUSED, Confirmed::FAILED};
    client.call([&] { client.driver_->confirm(producer, number, kOutcomes.at(outcome)); });
  });
  type.def("discard", [](Client& client, const Receipt& message) {
    client.call([&] { client.driver_->discard(message.view(), "it is the protocol's own"); });
  });
  type.def("refuse_arrivals",
           [](Client& client) { client.call([&] { client.driver_->look()->inbox().refuse_arrivals(); }); });
  type.def("finish_own_work",
           [](Client& client) { return client.call([&] { return client.driver_->finish_own_work(); }); });
  type.def("shutdown", &Client::shutdown);
  type.def("abandon", &Client::abandon);
}

}  // namespace multiplexer::python
