// multiplexer._native: the handles and the constants, and the module's start. _native.pyi describes it. Under the GIL.
#include <arpa/inet.h>

#include "client/python/native/client.h"
#include "proto/checksum.h"

namespace multiplexer::python {
namespace {

const ConnectionWrapper& in_this_process(const ConnectionWrapper& connection) {
  const detail::ConnectionState* state = detail::Access::state(connection);
  if (state != nullptr && state->fork_generation != mx::fork_generation()) throw UsedAfterFork();
  return connection;
}

core::HostAndPort endpoint_of(const ConnectionWrapper& connection) {
  if (connection.multiplexer_id() == 0) return connection.target();  // until the welcome the address may change
  const core::SocketAddress& address = detail::Access::state(connection)->address;
  const void* const host = address.any.sa_family == AF_INET ? static_cast<const void*>(&address.v4.sin_addr)
                                                            : static_cast<const void*>(&address.v6.sin6_addr);
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(address.any.sa_family, host, text.data(), text.size());
  return {text.data(), connection.target().second};
}

void bind_handles(nb::module_& module) {
  using namespace nb::literals;
  using Wrapper = const ConnectionWrapper&;
  nb::class_<ConnectionWrapper>(module, "ConnectionWrapper", "One connection to a broker. It is false once that ends.")
      .def("__bool__", [](Wrapper self) { return static_cast<bool>(in_this_process(self)); })
      .def(
          "__eq__", [](Wrapper self, Wrapper other) { return self == other; }, nb::is_operator())
      .def("__hash__", [](Wrapper self) { return std::hash<const void*>()(detail::Access::state(self)) >> 4; })
      .def_prop_ro("endpoint", endpoint_of, "The broker's address and port, also after the end.")
      .def_prop_ro("multiplexer_id", &ConnectionWrapper::multiplexer_id, "The broker's id; 0 before its welcome.")
      .def(
          "is_same_connection", [](Wrapper self, Wrapper other) { return self.target() == other.target(); }, "other"_a,
          "Whether both were made for the same host and port.");

  using Handle = const LaneHandle&;
  nb::class_<LaneHandle>(module, "Lane", "Keeps messages on one connection. When that ends it moves, unless pinned.")
      .def_prop_ro("connection", [](Handle self) { return self.lane->connection(); })
      .def_prop_ro("pinned", [](Handle self) { return self.lane->pinned(); })
      .def_prop_ro("holds_connection", [](Handle self) { return self.lane->holds_connection(); })
      .def_prop_ro("connected", [](Handle self) { return self.lane->connected(); })
      .def_prop_ro("closed", [](Handle self) { return self.lane->closed(); });

  nb::class_<Receipt>(module, "Receipt")
      .def_prop_ro("connection", [](const Receipt& self) { return self.connection(); })
      .def_prop_ro("query_id", [](const Receipt& self) { return self.view().query_id; })
      .def_prop_ro("size", &Receipt::size)
      .def("time_left", [](const Receipt& self) { return self.view().time_left(); });
}

void bind_constants(nb::module_& module) {
  module.attr("VERSION") = MX_VERSION;
  module.attr("DEFAULT_TIMEOUT") = DEFAULT_TIMEOUT;
  module.attr("CLOSE_FLUSH_SECONDS") = CLOSE_FLUSH_SECONDS;
  module.attr("DEFAULT_DRAIN_SECONDS") = DEFAULT_DRAIN_SECONDS;
  module.attr("MAX_SECONDS") = MAX_SECONDS;
  module.attr("MAX_MESSAGE_SIZE") = MAX_MESSAGE_SIZE;
  module.attr("MAX_KEY_SIZE") = MAX_KEY_SIZE;
  module.attr("MAX_KEY_PATTERN_SIZE") = MAX_KEY_PATTERN_SIZE;
  module.attr("MAX_BATCH_RECORDS") = MAX_BATCH_RECORDS;
  module.attr("MAX_UNREAD_BYTES") = MAX_UNREAD_BYTES;
  module.attr("DEFAULT_BATCH_MAX_RECORDS") = DEFAULT_BATCH_MAX_RECORDS;
  module.attr("DEFAULT_BATCH_MAX_BYTES") = DEFAULT_BATCH_MAX_BYTES;
  module.attr("DEFAULT_RETRY_AFTER") = DEFAULT_RETRY_AFTER;
}

}  // namespace
}  // namespace multiplexer::python

NB_MODULE(_native, module) {
  using namespace multiplexer::python;
  nb::set_leak_warnings(false);  // a client may well be alive at the exit
  start_interpreter(nb::module_::import_("multiplexer.mxlog").attr("_log_for_sdk"));
  bind_constants(module);
  bind_messages(module);
  bind_handles(module);
  Client::bind(module);
  bind_sync_client(module);
  bind_threaded_client(module);
  bind_loop_client(module);
  module.def("checksum",
             [](nb::handle body) { return mx::proto::checksum(mx::proto::Dialect::kCurrent, Payload(body).bytes()); });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(begin_exit));
}
