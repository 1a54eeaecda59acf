// The example pipeline's first stage: sends 1, 2, 3 and so on. Works in conditional_run(), on the main thread.
#include <string>

#include "multiplexer/device/device.h"

namespace {

using namespace multiplexer::device;

class Source : public Device {
 public:
  Source() {
    properties().declare("count", "0", "Stop after this many messages; 0 is never");
    properties().set_defaults({{"id", "source"},
                               {"peer-type", "130"},
                               {"multiplexer", "127.0.0.1:1980"},
                               {"chans.out.method", "connect"},
                               {"chans.out.type", "330"},
                               {"chans.out.waitForReceiver", "true"}});
  }

 private:
  void init_task() override { count_ = properties().integer("count"); }
  void pre_run() override { sent_ = 0; }

  bool conditional_run() override {
    return send("out", std::to_string(sent_ + 1)) == Transfer::OK && ++sent_ != count_;
  }

  void post_run() override { log(Severity::INFO, "sent " + std::to_string(sent_) + " messages"); }

  std::uint64_t count_ = 0;
  std::uint64_t sent_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  Source source;
  return run_device(source, argc, argv);
}
