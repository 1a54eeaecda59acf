// Turns Python's messages, results and errors into the core's, and back. Under the GIL.
#pragma once

#include <optional>
#include <string>

#include "client/api/driver.h"
#include "client/python/native/interpreter.h"

namespace multiplexer::python {

struct LaneHandle {
  LanePtr lane;
};

// What a server needs of a request after the read buffer has moved on.
class Receipt {
 public:
  explicit Receipt(const MessageView& message)
      : view_(message),
        workflow_(message.workflow),
        connection_(*message.connection),
        size_(message.serialized.size()) {
    view_.payload = view_.serialized = {};
    view_.key.reset();
  }

  MessageView view() const {
    MessageView view = view_;
    view.workflow = workflow_;
    view.connection = &connection_;
    return view;
  }
  const ConnectionWrapper& connection() const { return connection_; }
  std::size_t size() const { return size_; }

 private:
  MessageView view_;
  std::string workflow_;
  ConnectionWrapper connection_;
  std::size_t size_;
};

// The bytes of a str, a buffer or a protobuf message, which stay put while the GIL is given up.
class Payload {
 public:
  explicit Payload(nb::handle source);
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
  nb::object made_;
};

// The `multiplexer` argument of a call. It points into that object.
struct Way {
  // None is ONE, or the way that `request` came.
  Way(nb::handle multiplexer, const Receipt* request);

  core::Sending sending(float timeout) const;
  core::Asking asking(float timeout, bool at_most_once) const;

  const LanePtr* lane = nullptr;
  const ConnectionWrapper* preferred = nullptr;
  bool all = false;
};

// The message of a call: a payload and a dict of fields, or a whole MultiplexerMessage. It points into both.
class Outgoing {
 public:
  // With `request`, it is addressed as an answer wherever the program says nothing.
  Outgoing(nb::handle message, nb::handle fields, const Receipt* request);

  core::Draft draft() const { return whole_ ? core::Draft(*whole_) : core::Draft(view_); }
  // Nothing unless it is no more than that.
  std::optional<core::BareEvent> bare(float timeout) const;

 private:
  bool read_fields(nb::handle fields);

  std::optional<Payload> payload_;
  MessageView view_;
  std::optional<MultiplexerMessage> whole_;
};

// Imports the Python that the rest of this file uses, and adds its own types.
void bind_messages(nb::module_& module);

nb::object protobuf_of(const MessageView& message);
nb::object protobuf_of(const LossNotice& notice);
// A PlainMessage: far cheaper than a protobuf object.
nb::object plain_of(const MessageView& message);
nb::object python_of(DropReason reason);
// What a query returns, or the exception that it raises.
nb::object result_of(const detail::QueryEnd& end, bool with_connection, bool raises_backend_error);
// Raises `result` if it is an exception.
nb::object returned_or_raised(nb::object result);

}  // namespace multiplexer::python
