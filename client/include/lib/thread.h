// Starts the SDK's threads. They block every signal from their first instruction, so that the program's own threads get
// them all, whatever mask it sets later. Any thread.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace mx {

// A thread that is started while one lives inherits its mask. The signals that report a thread's own fault are left
// open, since blocked they would skip the program's crash handler.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// `name` is a literal of 15 bytes at most.
template <typename Function>
std::thread start_thread(const char* name, Function function) {
  const SignalsBlocked blocked;
  return std::thread([name, run = std::move(function)]() mutable {
    pthread_setname_np(pthread_self(), name);
    run();
  });
}

}  // namespace mx
