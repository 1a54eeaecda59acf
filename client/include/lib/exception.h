// The root of the SDK's exceptions. Any thread.
#pragma once

#include <exception>
#include <string>
#include <utility>

namespace mx {

class Exception : public std::exception {
 public:
  Exception() = default;
  explicit Exception(std::string what) : what_(std::move(what)) {}

  const char* what() const noexcept override { return what_.c_str(); }

 private:
  std::string what_;
};

// The program broke one of the SDK's rules, such as calling a SyncClient from a thread that does not own it.
class AssertionError : public Exception {
 public:
  using Exception::Exception;
};

}  // namespace mx
