#include "dataplane/transport/tls/service.h"

#include <sys/eventfd.h>

namespace mx::dataplane::tls {

Service::Service(Credentials credentials, const Limits& limits, Budget& memory)
    : limits(limits),
      memory(memory),
      credentials_(std::move(credentials)),
      wake_event_(or_throw(eventfd(0, EFD_CLOEXEC), "eventfd")),
      worker_([this] { work(); }) {}

Service::~Service() {
  stopping_ = true;
  eventfd_write(wake_event_.get(), 1);
}

void Service::replace_credentials(Credentials credentials) {
  const std::lock_guard lock(mutex_);
  credentials_ = std::move(credentials);
  ++generation_;
}

void Service::offload(Job job) {
  jobs_.push(std::move(job));
  eventfd_write(wake_event_.get(), 1);
}

void Service::work() {
  pthread_setname_np(pthread_self(), "mx-tls");
  while (!stopping_) {
    eventfd_t rings = 0;
    eventfd_read(wake_event_.get(), &rings);
    jobs_.drain([&](const Job& job) {
      std::unique_lock lock(mutex_);
      const Credentials credentials = credentials_;
      lock.unlock();
      if (!stopping_) job(credentials);
    });
  }
}

}  // namespace mx::dataplane::tls
