// What the clients throw, also known as SyncClient::NotConnected and so on. Any thread.
#pragma once

#include "lib/exception.h"

namespace multiplexer {

using mx::AssertionError;

struct MxClientError : mx::Exception {
  using mx::Exception::Exception;
};

struct NotConnected : MxClientError {
  using MxClientError::MxClientError;
  NotConnected() : MxClientError("no connection to a multiplexer is live") {}
};

struct OperationTimedOut : MxClientError {
  using MxClientError::MxClientError;
  OperationTimedOut() : MxClientError("the operation timed out") {}
};

struct OperationFailed : MxClientError {
  using MxClientError::MxClientError;
  OperationFailed() : MxClientError("no backend takes the request") {}
};

struct UsedAfterFork : NotConnected {
  UsedAfterFork() : NotConnected("a client, lane or connection made before fork() was used in the child") {}
};

}  // namespace multiplexer
