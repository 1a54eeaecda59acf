// A `timeout` argument. One that is no number, such as None, gets an error that says what to pass. Under the GIL.
#pragma once

#include <nanobind/nanobind.h>

namespace multiplexer::python {

struct Timeout {
  operator float() const { return seconds; }

  float seconds;
};

}  // namespace multiplexer::python

template <>
struct nanobind::detail::has_arg_defaults<multiplexer::python::Timeout> : std::true_type {};  // lets None through

template <>
struct nanobind::detail::type_caster<multiplexer::python::Timeout> {
  using Value = multiplexer::python::Timeout;
  template <typename>
  using Cast = Value;
  static constexpr auto Name = const_name("float");

  bool from_python(handle given, auto /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    source = given;
    return true;
  }

  explicit operator Value() const {
    if (double seconds = 0; try_cast(source, seconds)) return {static_cast<float>(seconds)};
    PyErr_Format(PyExc_TypeError, "a timeout is a number of seconds, or -1 for no deadline, and not %R", source.ptr());
    throw python_error();
  }

  handle source;
};
