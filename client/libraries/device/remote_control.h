// A device's end of remote control. It answers on the io thread of a client of its own, so that no request waits
// behind the device's data.
#pragma once

#include <memory>

#include "multiplexer/device/device.h"
#include "multiplexer/device/fleet.h"

namespace multiplexer::device {

class RemoteControl {
 public:
  // Does nothing unless the properties name a broker and a control peer type.
  RemoteControl(Device& device, const ClientOptions& client_options);
  ~RemoteControl();
  RemoteControl(const RemoteControl&) = delete;
  RemoteControl& operator=(const RemoteControl&) = delete;

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

}  // namespace multiplexer::device
