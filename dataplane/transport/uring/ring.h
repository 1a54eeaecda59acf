// An io_uring with its ring of receive buffers. Made on the main thread, then used by the thread that enables it.
#pragma once

#include <liburing.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "dataplane/clock.h"

namespace mx::dataplane {

class Ring {
 public:
  static constexpr std::uint16_t kBufferGroup = 0;
  static constexpr unsigned kBuffers = 128;
  static constexpr std::size_t kBufferBytes = 32 * 1024;

  // Throws std::system_error where io_uring is forbidden or older than Linux 6.1.
  Ring();
  Ring(const Ring&) = delete;
  ~Ring();

  void enable();

  // Never null: a full submission queue is submitted first.
  io_uring_sqe* next_request();

  // Whether a system call would have anything to do. Reading this is how a shard spins without making any.
  bool needs_entering() const {
    return io_uring_sq_ready(&ring_) > 0 ||
           (IO_URING_READ_ONCE(*ring_.sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0;
  }

  bool has_completions() const { return io_uring_cq_ready(&ring_) > 0; }

  // From here on the kernel adds to this eventfd when it has completions, or work deferred for us. The ring's own
  // descriptor does not become readable for the latter. Returns whether it could be arranged.
  bool signal_on(int event) { return io_uring_register_eventfd(&ring_, event) == 0; }

  // Each submits what is queued, and runs the kernel's deferred work.
  void enter() { io_uring_submit_and_get_events(&ring_); }
  void enter_and_wait(Duration timeout);

  template <typename Take>
  void reap(Take take) {
    unsigned head = 0;
    unsigned count = 0;
    io_uring_cqe* completion = nullptr;
    io_uring_for_each_cqe(&ring_, head, completion) {
      take(*completion);
      ++count;
    }
    io_uring_cq_advance(&ring_, count);
  }

  std::string_view buffer(unsigned id, std::size_t size) const { return {buffer_at(id), size}; }
  void give_back(unsigned id) {
    io_uring_buf_ring_add(buffer_ring(), buffer_at(id), kBufferBytes, id, io_uring_buf_ring_mask(kBuffers), 0);
    io_uring_buf_ring_advance(buffer_ring(), 1);
  }

 private:
  static constexpr std::size_t kBufferRingBytes = 64 * 1024;  // whole pages on every architecture
  static constexpr std::size_t kMappedBytes = kBufferRingBytes + kBuffers * kBufferBytes;

  struct Unmap {
    void operator()(char* memory) const;
  };

  io_uring_buf_ring* buffer_ring() const { return reinterpret_cast<io_uring_buf_ring*>(memory_.get()); }
  char* buffer_at(unsigned id) const { return memory_.get() + kBufferRingBytes + id * kBufferBytes; }

  std::unique_ptr<char, Unmap> memory_;
  io_uring ring_{};
};

}  // namespace mx::dataplane
