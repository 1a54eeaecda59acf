// The example pipeline's last stage: adds the numbers up. Works in a loop of its own in run(), on the main thread.
#include <string>

#include "multiplexer/device/device.h"

namespace {

using namespace multiplexer::device;

class Sink : public Device {
 public:
  Sink() {
    properties().declare("count", "0", "Stop after this many messages; 0 is never");
    properties().set_defaults({{"id", "sink"},
                               {"peer-type", "132"},
                               {"multiplexer", "127.0.0.1:1980"},
                               {"chans.in.method", "bind"},
                               {"chans.in.type", "331"}});
  }

 private:
  void init_task() override { count_ = properties().integer("count"); }

  void run() override {
    std::uint64_t received = 0;
    std::uint64_t sum = 0;
    // After STOP, receive() still gives all that was routed here, and only then says INTERRUPTED.
    for (MessagePtr message; (count_ == 0 || received < count_) && receive("in", message) == Transfer::OK; ++received) {
      sum += std::stoull(message->message());
    }
    log(Severity::INFO, "received " + std::to_string(received) + " messages with the sum " + std::to_string(sum));
  }

  std::uint64_t count_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  Sink sink;
  return run_device(sink, argc, argv);
}
