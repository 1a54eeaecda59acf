// A real Unix listener in front of a FakeTransport, so that the real code of shared memory runs in the rig. What is
// sent on such a socket can be read at once, so a run is still decided by its seed.
#pragma once

#include <list>

#include "proto/descriptor.h"
#include "test/rig/fake_transport.h"

namespace mx::rig {

class LocalListener {
 public:
  explicit LocalListener(FakeTransport& transport);

  const std::string& name() const { return name_; }
  // Does what the kernel would between the real sockets and the fake ones. Returns whether anything moved.
  bool pump();

 private:
  struct Bell {
    Descriptor real;
    Socket fake;
  };

  FakeTransport& transport_;
  std::string name_;
  Descriptor listener_;
  std::list<Bell> bells_;
};

}  // namespace mx::rig
