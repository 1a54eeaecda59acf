// The GIL's comings and goings.
//
// CPython ends a thread that asks for the GIL during the finalization, by unwinding its stack, which no `catch (...)`
// survives. So from begin_exit() on, such a thread does without the GIL or sleeps for good.
#include "client/python/native/interpreter.h"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "multiplexer/log_summary.h"

namespace multiplexer::python {
namespace {

constexpr core::Duration kSignalPeriod = std::chrono::milliseconds(50);
constexpr core::Duration kExitGrace = std::chrono::seconds(2);

enum class Stage { kRunning, kGrace, kExiting, kFinalized };

std::atomic<Stage> stage = Stage::kRunning;
std::atomic<pthread_t> main_thread;
std::atomic<int> guests = 0;  // threads that wait for the GIL here, or run Python from here
PyObject* log_function = nullptr;

struct ThreadState {
  ~ThreadState();

  PyThreadState* paused = nullptr;
  Call* call = nullptr;
  bool in_span = false;
  bool span_has_gil = false;
  bool keeps_python_state = false;
  // A line is made in the middle of a driver's work, where no logging handler may call the client.
  std::vector<std::pair<LogLevel, std::string>> lines;
};

thread_local ThreadState here;

bool on_main_thread() { return pthread_equal(pthread_self(), main_thread) != 0; }

[[noreturn]] void sleep_for_good() {
  for (;;) ::pause();
}

// Counted before the look, so that begin_exit() sees this thread or this thread sees the exit.
bool admit_guest() {
  ++guests;
  if (!is_muted()) return true;
  --guests;
  return false;
}

template <typename Function>
bool with_gil(Function function) {
  if (!admit_guest()) return false;
  const PyGILState_STATE before = PyGILState_Ensure();
  function();
  PyGILState_Release(before);
  --guests;
  return true;
}

ThreadState::~ThreadState() {
  if (keeps_python_state) with_gil([] { PyGILState_Release(PyGILState_LOCKED); });
}

PyObject* call_python(PyObject* function, PyObject* const* arguments, std::size_t count) {
  try {
    return PyObject_Vectorcall(function, arguments, count, nullptr);
  } catch (const abi::__forced_unwind&) {  // it outlasted the exit's grace
    sleep_for_good();
  }
}

void report_error(PyObject* function) {
  if (here.call == nullptr || !here.call->interruptible() || here.call->interrupted() ||
      PyErr_ExceptionMatches(PyExc_Exception) != 0) {
    return PyErr_WriteUnraisable(function);
  }
  here.call->interrupt(std::make_exception_ptr(nb::python_error()));
}

void write_line(LogLevel level, std::string_view text) {
  const bool written = with_gil([&] {
    const nb::error_scope raised;
    const nb::int_ number(static_cast<int>(level));
    const auto line = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    const std::array arguments{number.ptr(), line.ptr()};
    if (!line.is_valid() || !nb::steal(call_python(log_function, arguments.data(), 2)).is_valid())
      report_error(log_function);
  });
  if (!written && level != LogLevel::kInfo) std::fprintf(stderr, "multiplexer: %s\n", std::string(text).c_str());
}

void write_lines() {
  if (here.lines.empty()) return;
  for (const auto& [level, text] : std::exchange(here.lines, {})) write_line(level, text);
}

void take_line(LogLevel level, std::string_view text) {
  if (is_muted() || (here.call == nullptr && !here.in_span)) return write_line(level, text);
  here.lines.emplace_back(level, text);
}

class Interpreter final : public detail::Embedder {
 public:
  core::Time pause(core::Time now) override {
    if (stage == Stage::kFinalized) return core::kNever;
    if (here.paused == nullptr) here.paused = PyEval_SaveThread();
    return on_main_thread() ? now + kSignalPeriod : core::kNever;
  }

  void resume() override {
    if (here.paused == nullptr) return;
    ++guests;
    if (is_muted() && !(here.span_has_gil && stage == Stage::kGrace)) {
      --guests;
      sleep_for_good();
    }
    PyEval_RestoreThread(std::exchange(here.paused, nullptr));
    --guests;
  }

  void check() override {
    if (here.call == nullptr || !here.call->interruptible()) return;
    here.call->finish();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

 private:
  // The thread keeps one Python state for life, and with it its locals and context variables.
  void begin_span() override {
    here.in_span = true;
    here.span_has_gil = admit_guest();
    if (!here.span_has_gil) return;
    PyGILState_Ensure();
    if (!std::exchange(here.keeps_python_state, true)) PyGILState_Ensure();
  }

  void end_span() override {
    write_lines();
    here.in_span = false;
    if (!std::exchange(here.span_has_gil, false)) return;
    PyGILState_Release(PyGILState_UNLOCKED);
    --guests;
  }
};

}  // namespace

detail::Embedder& interpreter() {
  static Interpreter& only = *new Interpreter;  // threads may outlive the statics
  return only;
}

void start_interpreter(nb::handle log) {
  log_function = log.inc_ref().ptr();
  main_thread = nb::cast<pthread_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = pthread_self();
    guests = 0;
  });
  set_log_handler(take_line);
}

void begin_exit() {
  stage = Stage::kGrace;
  const nb::gil_scoped_release released;
  const core::Time deadline = std::chrono::steady_clock::now() + kExitGrace;
  while (guests > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  stage = Stage::kExiting;
}

void note_finalized() { stage = Stage::kFinalized; }

bool is_muted() {
  const Stage now = stage;
  return now != Stage::kRunning && (now == Stage::kFinalized || !on_main_thread());
}

Call::Call(bool interruptible) : outer_(std::exchange(here.call, this)), interruptible_(interruptible) {}

Call::~Call() {
  interpreter().resume();
  here.call = outer_;
  write_lines();
}

void Call::finish() {
  interpreter().resume();
  write_lines();
  if (interrupted()) std::rethrow_exception(std::exchange(interruption_, nullptr));
}

bool is_interrupted() { return here.call != nullptr && here.call->interrupted(); }

Callback::Callback(nb::handle function, std::shared_ptr<Group> group)
    : function_(function.ptr()), group_(std::move(group)) {
  if (PyCallable_Check(function_) == 0) throw nb::type_error("a callback must be callable");
  if (group_ != nullptr) group_->insert(this);
  Py_INCREF(function_);
}

Callback::~Callback() {
  const auto release = [this] {
    if (group_ != nullptr) group_->erase(this);
    Py_XDECREF(function_);
  };
  with_gil(release);  // or else the process is about to end, and the reference is left
}

nb::object Callback::operator()(std::initializer_list<nb::handle> arguments) const {
  static_assert(sizeof(nb::handle) == sizeof(PyObject*));
  if (!callable()) return {};
  const auto function = nb::borrow(function_);
  auto result =
      nb::steal(call_python(function.ptr(), reinterpret_cast<PyObject* const*>(arguments.begin()), arguments.size()));
  if (!result.is_valid())
    may_fail_&& PyErr_ExceptionMatches(PyExc_Exception) != 0 ? PyErr_Clear() : report_error(function.ptr());
  return result;
}

// At the exit a muted thread cannot take a callback out of its group, so these two leave the groups alone.
int Callback::traverse(const Group& group, visitproc visit, void* arg) {
  if (stage != Stage::kRunning) return 0;
  for (const Callback* callback : group) Py_VISIT(callback->function_);
  return 0;
}

void Callback::clear(Group& group) {
  if (stage != Stage::kRunning) return;
  std::vector<nb::object> released;
  for (Callback* callback : group) released.push_back(nb::steal(std::exchange(callback->function_, nullptr)));
  group.clear();
}

}  // namespace multiplexer::python
