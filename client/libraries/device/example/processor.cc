// The example pipeline's second stage: doubles each number. Works in a data callback, on the main thread.
#include <string>

#include "multiplexer/device/device.h"

namespace {

using namespace multiplexer::device;

class Processor : public Device {
 public:
  Processor() {
    properties().declare("count", "0", "Stop after this many messages; 0 is never");
    properties().set_defaults({{"id", "processor"},
                               {"peer-type", "131"},
                               {"multiplexer", "127.0.0.1:1980"},
                               {"chans.in.method", "bind"},
                               {"chans.in.type", "330"},
                               {"chans.out.method", "connect"},
                               {"chans.out.type", "331"},
                               {"chans.out.waitForReceiver", "true"}});
    on_data("in", [this](const multiplexer::MultiplexerMessage& message) {
      return send("out", std::to_string(2 * std::stoull(message.message()))) == Transfer::OK && ++processed_ != count_;
    });
  }

 private:
  void init_task() override { count_ = properties().integer("count"); }
  void pre_run() override { processed_ = 0; }
  void post_run() override { log(Severity::INFO, "processed " + std::to_string(processed_) + " messages"); }

  std::uint64_t count_ = 0;
  std::uint64_t processed_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  Processor processor;
  return run_device(processor, argc, argv);
}
