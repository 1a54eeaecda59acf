#include "dataplane/transport/uring/ring.h"

#include <sys/mman.h>

#include <system_error>

namespace mx::dataplane {
namespace {

// For a liburing call, which returns -errno.
void check_uring(int result, const char* what) {
  if (result < 0) throw std::system_error(-result, std::generic_category(), what);
}

}  // namespace

void Ring::Unmap::operator()(char* memory) const { munmap(memory, kMappedBytes); }

// The rings count against RLIMIT_MEMLOCK, at about 60 KiB a shard. The buffers are not registered, so they do not.
Ring::Ring() {
  void* const memory = mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check_uring(memory == MAP_FAILED ? -errno : 0, "mmap");
  memory_.reset(static_cast<char*>(memory));

  io_uring_params parameters{};
  // With these the kernel completes requests only inside our own system calls, and raises a flag when it has some.
  parameters.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG |
                     IORING_SETUP_R_DISABLED | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE;
  parameters.cq_entries = 2048;
  check_uring(io_uring_queue_init_params(256, &ring_, &parameters), "io_uring_setup");

  io_uring_buf_reg registration{};
  registration.ring_addr = reinterpret_cast<std::uintptr_t>(buffer_ring());
  registration.ring_entries = kBuffers;
  registration.bgid = kBufferGroup;
  const int result = io_uring_register_buf_ring(&ring_, &registration, 0);
  if (result < 0) io_uring_queue_exit(&ring_);
  check_uring(result, "registering a buffer ring");
  for (unsigned id = 0; id < kBuffers; ++id) give_back(id);
}

// The thread that used the ring has ended, which cancelled its requests: nothing writes to the buffers any more.
Ring::~Ring() { io_uring_queue_exit(&ring_); }

void Ring::enable() {
  // liburing 2.3 declares io_uring_enable_rings() but does not export it.
  check_uring(io_uring_register(ring_.ring_fd, IORING_REGISTER_ENABLE_RINGS, nullptr, 0), "enabling the io_uring");
}

io_uring_sqe* Ring::next_request() {
  io_uring_sqe* request = nullptr;
  while ((request = io_uring_get_sqe(&ring_)) == nullptr) io_uring_submit(&ring_);
  return request;
}

void Ring::enter_and_wait(Duration timeout) {
  const std::int64_t nanoseconds = std::max<std::int64_t>(timeout.count(), 0);
  __kernel_timespec limit{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  io_uring_cqe* first = nullptr;
  io_uring_submit_and_wait_timeout(&ring_, &first, 1, &limit, nullptr);
}

}  // namespace mx::dataplane
