// How the SDK's threads and waits meet the interpreter: the GIL, signals, the log, and the exit. Any thread.
//
// A thread may take a driver's lock while it holds the GIL, so none takes the GIL while it holds such a lock.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <initializer_list>
#include <memory>
#include <unordered_set>
#include <utility>

#include "client/api/embedder.h"

namespace multiplexer::python {

namespace nb = nanobind;

detail::Embedder& interpreter();

// At the import. `log` takes a level and a line.
void start_interpreter(nb::handle log);
// The atexit hook: gives running callbacks two seconds. From then on only the main thread runs Python for the SDK.
void begin_exit();
// Python is gone, and nobody runs it.
void note_finalized();
// Whether this thread may no longer start a callback.
bool is_muted();

// One call from Python. Its waits give up the GIL, which it has again when it ends.
class Call {
 public:
  explicit Call(bool interruptible = true);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // Resumes, and throws what a callback raised that is no Exception, such as KeyboardInterrupt.
  void finish();
  bool interruptible() const { return interruptible_; }
  bool interrupted() const { return interruption_ != nullptr; }
  void interrupt(std::exception_ptr error) { interruption_ = std::move(error); }

 private:
  Call* const outer_;
  const bool interruptible_;
  std::exception_ptr interruption_;
};

template <typename Function>
auto within_call(Function function) {
  Call call;
  if constexpr (std::is_void_v<decltype(function())>) {
    function();
    call.finish();
  } else {
    auto result = function();
    call.finish();
    return result;
  }
}

// Whether the call that this thread is in is to end as soon as it can.
bool is_interrupted();

// A Python callable that any thread may let go of.
class Callback {
 public:
  // Those that belong to one client, so that the garbage collector sees them as its own. Under the GIL.
  using Group = std::unordered_set<Callback*>;

  Callback(nb::handle function, std::shared_ptr<Group> group);
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  ~Callback();

  // The rest are under the GIL, unless the thread is muted.

  bool callable() const { return !is_muted() && function_ != nullptr; }
  // Null when it raised: that goes to sys.unraisablehook, or interrupts the call that this thread is in.
  nb::object operator()(std::initializer_list<nb::handle> arguments) const;

  // From now on an Exception that it raises is not reported.
  void let_fail() { may_fail_ = true; }

  static int traverse(const Group& group, visitproc visit, void* arg);
  static void clear(Group& group);

 private:
  PyObject* function_;
  std::shared_ptr<Group> group_;
  bool may_fail_ = false;
};

using CallbackPtr = std::shared_ptr<Callback>;

}  // namespace multiplexer::python
