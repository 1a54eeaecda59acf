// The base class of a pipeline's stages. The hooks run on the thread that calls run_state_machine(); the other calls
// are for any thread, except that a thread of the device's own must leave the channels alone from RESETTING DEVICE on.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "multiplexer/Multiplexer.pb.h"
#include "multiplexer/device/log.h"
#include "multiplexer/device/properties.h"
#include "multiplexer/device/state_machine.h"
#include "multiplexer/options.h"

namespace multiplexer::device {

enum class Transfer {
  OK,
  TIMED_OUT,
  INTERRUPTED,  // by a transition; nothing was sent or received
};

using MessagePtr = std::shared_ptr<const MultiplexerMessage>;

struct ChannelCounters {
  std::uint64_t messages = 0;  // sent, or handed to the device
  std::uint64_t bytes = 0;     // their payloads
  std::uint64_t lost = 0;      // sent, and reported as undelivered or given up on
};

class Device {
 public:
  // Returning false ends RUNNING.
  using DataCallback = std::function<bool(const MultiplexerMessage&)>;

  Device();
  virtual ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // Runs from IDLE to EXITING, as controllers request. In ERROR it throws: see StateMachine::run().
  void run_state_machine();

  StateMachine& machine();
  Properties& properties();
  // The property `id`, as it was when the device was last initialized.
  [[nodiscard]] std::string id() const;

  [[nodiscard]] State state() const;
  bool change_state(Transition transition);
  void change_state_or_throw(Transition transition);
  // Also true in ERROR, so that a loop on another thread ends there too.
  [[nodiscard]] bool new_state_pending() const;
  // True after the whole duration, false as soon as a transition is pending.
  bool wait_for(std::chrono::duration<double> duration);

  // Timeouts are seconds, negative for none; the default is the channel's. A channel that is not configured, or has
  // the other method, is a std::logic_error.
  //
  // Queues a message on a connect channel, waiting while the channel is full. A transition interrupts that wait,
  // unless the device is passing on a message that it received: then the wait goes on, for stop-timeout at most.
  [[nodiscard]] Transfer send(std::string_view channel, std::string_view payload, std::optional<double> timeout = {});
  [[nodiscard]] Transfer send_with_key(std::string_view channel, std::string_view key, std::string_view payload,
                                       std::optional<double> timeout = {});
  // Takes the next message of a bind channel. After STOP it gives what was routed here before, then INTERRUPTED.
  [[nodiscard]] Transfer receive(std::string_view channel, MessagePtr& message, std::optional<double> timeout = {});

  [[nodiscard]] ChannelCounters counters(std::string_view channel) const;

 protected:
  // Makes RUNNING call `callback` for each message of a bind channel, instead of conditional_run() and run().
  // For the constructor, or a hook before RUNNING.
  void on_data(const std::string& channel, DataCallback callback);

  virtual void init() {}
  virtual void bind() {}
  virtual void connect() {}
  virtual void init_task() {}
  virtual void pre_run() {}
  // Called again and again, `rate` times a second at most, until it returns false or a transition is pending.
  virtual bool conditional_run() { return false; }
  // Called once, after the last conditional_run().
  virtual void run() {}
  virtual void post_run() {}
  virtual void reset_task() {}
  virtual void reset() {}

  // The options of the device's clients: the place for a token, TLS or busy-polling.
  virtual ClientOptions client_options() { return {}; }

 private:
  class Runner;
  const std::unique_ptr<Runner> runner_;
};

// A device's main(): reads the flags into its properties, controls it as --control says and returns the exit status,
// which is 0 after EXITING, 1 after ERROR and 2 for bad flags.
int run_device(Device& device, int argc, const char* const* argv);

}  // namespace multiplexer::device
