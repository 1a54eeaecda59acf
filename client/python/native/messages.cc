// Python's protobuf and the SDK's may be years apart, so they meet only as bytes. Under the GIL.
#include "client/python/native/messages.h"

#include <structmember.h>

#include <array>
#include <cstddef>
#include <system_error>

#include "proto/reserved.h"
#include "proto/wire_field.h"

namespace multiplexer::python {
namespace {

// Never released: they are in use until the process ends.
struct {
  nb::handle message_class, parse_message, parse_loss, serialize_envelope, drop_reason, plain_class;
  nb::handle not_connected, used_after_fork, timed_out, failed, backend_error;
  nb::handle type, to, references, workflow, key, empty;
} known;

struct PlainMessage {
  PyObject head;
  PyObject* message;
  PyObject* key;
  unsigned long long id, sender, to, references, confirmation;
  unsigned int type;
  bool retained;
};

PyMemberDef plain_members[] = {{"message", T_OBJECT_EX, offsetof(PlainMessage, message), READONLY, "The payload."},
                               {"key", T_OBJECT_EX, offsetof(PlainMessage, key), READONLY, "Empty when it has none."},
                               {"type", T_UINT, offsetof(PlainMessage, type), READONLY, nullptr},
                               {"id", T_ULONGLONG, offsetof(PlainMessage, id), READONLY, nullptr},
                               {"sender", T_ULONGLONG, offsetof(PlainMessage, sender), READONLY, nullptr},
                               {"to", T_ULONGLONG, offsetof(PlainMessage, to), READONLY, nullptr},
                               {"references", T_ULONGLONG, offsetof(PlainMessage, references), READONLY, nullptr},
                               {"confirmation", T_ULONGLONG, offsetof(PlainMessage, confirmation), READONLY, nullptr},
                               {"retained", T_BOOL, offsetof(PlainMessage, retained), READONLY, nullptr},
                               {}};

void free_plain(PyObject* object) {
  PyTypeObject* const type = Py_TYPE(object);
  Py_XDECREF(reinterpret_cast<PlainMessage*>(object)->message);
  Py_XDECREF(reinterpret_cast<PlainMessage*>(object)->key);
  PyObject_Free(object);
  Py_DECREF(type);
}

PyObject* describe_plain(PyObject* object) {
  const auto* const plain = reinterpret_cast<PlainMessage*>(object);
  return PyUnicode_FromFormat("<PlainMessage type=%u key=%R sender=%llu message=%.100R>", plain->type, plain->key,
                              plain->sender, plain->message);
}

nb::object checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

// Not one of nanobind's, which enters each instance in a table.
nb::object make_plain_class() {
  static char doc[] = "A received message with the fields in daily use, as plain attributes.";
  static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(free_plain)},
                                {Py_tp_repr, reinterpret_cast<void*>(describe_plain)},
                                {Py_tp_members, plain_members},
                                {Py_tp_doc, doc},
                                {}};
  static PyType_Spec spec{"multiplexer._native.PlainMessage", sizeof(PlainMessage), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, slots};
  return checked(PyType_FromSpec(&spec));
}

std::string_view bytes_in(nb::handle bytes) {
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(bytes.ptr(), &data, &size) != 0) throw nb::python_error();
  return {data, static_cast<std::size_t>(size)};
}

std::string_view utf8_in(nb::handle text) {
  Py_ssize_t size = 0;
  const char* const data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<std::size_t>(size)};
}

nb::object parse(nb::handle parser, std::string_view bytes) {
  return checked(PyObject_CallOneArg(parser.ptr(), nb::bytes(bytes.data(), bytes.size()).ptr()));
}

struct Carried {
  bool confirmation = false;
  bool retained = false;
};

Carried carried_by(std::string_view message) {
  Carried carried;
  const char* const end = message.data() + message.size();
  mx::proto::WireField field;
  for (const char* at = message.data(); at != end && (at = mx::proto::read_field(at, end, field)) != nullptr;) {
    carried.confirmation |= field.tag >> 3 == MultiplexerMessage::kConfirmationFieldNumber;
    carried.retained |= field.tag >> 3 == MultiplexerMessage::kRetainedFieldNumber;
  }
  return carried;
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UsedAfterFork& error) {
    PyErr_SetString(known.used_after_fork.ptr(), error.what());
  } catch (const NotConnected& error) {
    PyErr_SetString(known.not_connected.ptr(), error.what());
  } catch (const OperationTimedOut& error) {
    PyErr_SetString(known.timed_out.ptr(), error.what());
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
  }
}

}  // namespace

void bind_messages(nb::module_& module) {
  const auto keep = [](nb::object object) { return object.release(); };
  const auto schema = nb::module_::import_("multiplexer.Multiplexer_pb2");
  known.message_class = keep(schema.attr("MultiplexerMessage"));
  known.parse_message = keep(known.message_class.attr("FromString"));
  known.parse_loss = keep(schema.attr("LossNotice").attr("FromString"));
  known.serialize_envelope = keep(nb::module_::import_("multiplexer._messages").attr("serialize_envelope"));
  const auto outcomes = nb::module_::import_("multiplexer._outcomes");
  known.drop_reason = keep(outcomes.attr("DropReason"));
  known.not_connected = keep(outcomes.attr("NotConnected"));
  known.used_after_fork = keep(outcomes.attr("UsedAfterFork"));
  known.timed_out = keep(outcomes.attr("OperationTimedOut"));
  known.failed = keep(outcomes.attr("OperationFailed"));
  known.backend_error = keep(outcomes.attr("BackendError"));
  known.type = PyUnicode_InternFromString("type");
  known.to = PyUnicode_InternFromString("to");
  known.references = PyUnicode_InternFromString("references");
  known.workflow = PyUnicode_InternFromString("workflow");
  known.key = PyUnicode_InternFromString("key");
  known.empty = PyUnicode_InternFromString("");
  known.plain_class = keep(make_plain_class());
  module.attr("PlainMessage") = known.plain_class;
  nb::register_exception_translator(translate);
}

Payload::Payload(nb::handle source) {
  if (PyBytes_Check(source.ptr())) {
    bytes_ = {PyBytes_AS_STRING(source.ptr()), static_cast<std::size_t>(PyBytes_GET_SIZE(source.ptr()))};
  } else if (PyUnicode_Check(source.ptr())) {
    bytes_ = utf8_in(source);
  } else if (source.type().is(known.message_class)) {
    throw nb::type_error("a MultiplexerMessage is an envelope, and no payload: give it to send_message()");
  } else if (PyObject_CheckBuffer(source.ptr()) == 0) {
    bytes_ = bytes_in(made_ = source.attr("SerializeToString")());
  } else {
    made_ = checked(PyMemoryView_FromObject(source.ptr()));
    const Py_buffer* const buffer = PyMemoryView_GET_BUFFER(made_.ptr());
    if (PyBuffer_IsContiguous(buffer, 'C') != 0) {
      bytes_ = {static_cast<const char*>(buffer->buf), static_cast<std::size_t>(buffer->len)};
    } else {
      bytes_ = bytes_in(made_ = checked(PyBytes_FromObject(made_.ptr())));
    }
  }
}

Way::Way(nb::handle multiplexer, const Receipt* request) {
  if (multiplexer.is_none()) {
    if (request != nullptr) preferred = &request->connection();
  } else if (int choice = 0; PyLong_Check(multiplexer.ptr()) && nb::try_cast(multiplexer, choice) && choice >> 1 == 0) {
    all = choice == 1;
  } else if (nb::isinstance<ConnectionWrapper>(multiplexer)) {
    preferred = nb::cast<const ConnectionWrapper*>(multiplexer);
  } else if (nb::isinstance<LaneHandle>(multiplexer)) {
    lane = &nb::cast<const LaneHandle*>(multiplexer)->lane;
  } else {
    throw nb::value_error("`multiplexer` must be ONE, ALL, a ConnectionWrapper or a Lane");
  }
}

core::Sending Way::sending(float timeout) const {
  if (lane != nullptr) detail::check_lane_open(**lane);
  return {.timeout = core::timeout_of(timeout),
          .lane = lane,
          .preferred = preferred,
          .all = all,
          .may_batch = preferred == nullptr && !all};
}

core::Asking Way::asking(float timeout, bool at_most_once) const {
  if (all) throw nb::value_error("a query goes through one broker, and not through ALL");
  return {.timeout = core::timeout_of(timeout), .lane = lane, .preferred = preferred, .at_most_once = at_most_once};
}

// False for what protobuf must take or refuse: a rare field, a value of the wrong kind, or no type.
bool Outgoing::read_fields(nb::handle fields) {
  bool has_type = false;
  Py_ssize_t position = 0;
  for (PyObject *name = nullptr, *value = nullptr; PyDict_Next(fields.ptr(), &position, &name, &value) != 0;) {
    bool read = false;
    if (name == known.type.ptr()) {
      read = has_type = nb::try_cast(nb::handle(value), view_.type, false);
    } else if (name == known.to.ptr()) {
      read = nb::try_cast(nb::handle(value), view_.to, false);
    } else if (name == known.references.ptr()) {
      read = nb::try_cast(nb::handle(value), view_.references, false);
    } else if (name == known.key.ptr() && PyUnicode_Check(value)) {
      view_.key = utf8_in(value);
      read = true;
    } else if (name == known.key.ptr()) {
      read = value == Py_None;
    } else if (name == known.workflow.ptr() && PyUnicode_Check(value)) {
      view_.workflow = utf8_in(value);
      read = true;
    }
    if (!read) return false;
  }
  return has_type;
}

Outgoing::Outgoing(nb::handle message, nb::handle fields, const Receipt* request) {
  const bool is_whole = message.type().is(known.message_class);
  if (request != nullptr) view_ = core::answer_to(request->view(), {}, 0);
  if (!is_whole && read_fields(fields)) {
    view_.payload = payload_.emplace(message).bytes();
    return;
  }
  const nb::object serialized = known.serialize_envelope(message, fields);
  const std::string_view bytes = bytes_in(serialized);
  core::check_message_size(bytes.size());
  if (!core::parse_payload(bytes, whole_.emplace())) throw nb::value_error("the message is not valid");
  if (request == nullptr) return;
  // A keyword stands even when it is empty.
  MessageView asked = request->view();
  if (!is_whole && whole_->has_to()) asked.sender = 0;
  if (!is_whole && whole_->has_references()) asked.id = 0;
  if (!is_whole && whole_->has_workflow()) asked.workflow = {};
  core::address_answer(*whole_, asked);
}

std::optional<core::BareEvent> Outgoing::bare(float timeout) const {
  if (whole_ || (view_.to | view_.references | view_.workflow.size()) != 0) return std::nullopt;
  return core::BareEvent{view_.type, view_.payload, view_.key ? &*view_.key : nullptr, core::timeout_of(timeout), 0};
}

nb::object protobuf_of(const MessageView& message) {
  nb::object made = parse(known.parse_message, message.serialized);
  // These two are the core's to give: what a forwarded message still carries means nothing here.
  const Carried carried = carried_by(message.serialized);
  if (message.confirmation != 0) {
    made.attr("confirmation") = message.confirmation;
    made.attr("sender") = message.sender;
  } else if (carried.confirmation) {
    made.attr("ClearField")("confirmation");
  }
  if (message.retained) {
    made.attr("retained") = true;
  } else if (carried.retained) {
    made.attr("ClearField")("retained");
  }
  return made;
}

nb::object protobuf_of(const LossNotice& notice) { return parse(known.parse_loss, notice.SerializeAsString()); }

nb::object plain_of(const MessageView& message) {
  nb::object payload = nb::bytes(message.payload.data(), message.payload.size());
  nb::object key = message.key
                       ? checked(PyUnicode_DecodeUTF8(message.key->data(), std::ssize(*message.key), "surrogateescape"))
                       : nb::borrow(known.empty);
  auto* const plain = PyObject_New(PlainMessage, reinterpret_cast<PyTypeObject*>(known.plain_class.ptr()));
  if (plain == nullptr) throw nb::python_error();
  plain->message = payload.release().ptr();
  plain->key = key.release().ptr();
  plain->id = message.id;
  plain->sender = message.sender;
  plain->to = message.to;
  plain->references = message.references;
  plain->confirmation = message.confirmation;
  plain->type = message.type;
  plain->retained = message.retained;
  return nb::steal(&plain->head);
}

nb::object python_of(DropReason reason) { return known.drop_reason.attr(to_string(reason)); }

nb::object result_of(const detail::QueryEnd& end, bool with_connection, bool raises_backend_error) {
  const Event::Kind outcome = end.outcome.value_or(Event::SHUT_DOWN);
  if (outcome == Event::TIMED_OUT) return known.timed_out(OperationTimedOut().what());
  if (outcome == Event::FAILED) return known.failed(OperationFailed().what());
  if (outcome == Event::SHUT_DOWN) return known.not_connected("the client was shut down");
  if (outcome != Event::REPLIED) return known.not_connected(NotConnected().what());
  if (raises_backend_error && end.reply.type == mx::proto::message_type::kBackendError) {
    return known.backend_error(nb::bytes(end.reply.payload.data(), end.reply.payload.size()));
  }
  nb::object reply = protobuf_of(end.reply);
  return with_connection ? nb::make_tuple(reply, ConnectionWrapper(*end.reply.connection)) : reply;
}

nb::object returned_or_raised(nb::object result) {
  if (!PyExceptionInstance_Check(result.ptr())) return result;
  PyErr_SetObject(result.type().ptr(), result.ptr());
  throw nb::python_error();
}

}  // namespace multiplexer::python
