#include "dataplane/transport/uring/uring_transport.h"

#include <poll.h>

#include "dataplane/transport/uring/ring.h"

namespace mx::dataplane {
namespace {

// Calls only note what a stream wants. The requests are made just before the next submit, so that none can wait in
// the queue while its descriptor is closed and used again.
class UringTransport final : public SocketTransport {
 public:
  void start(StreamEvents& events) override {
    events_ = &events;
    ring_.enable();
  }

  bool poll(Instant now) override {
    now_ = now;
    // The last turn's send collected new input too, and then this turn needs no system call of its own.
    const bool collected = std::exchange(entered_by_send_, false) && !completions_.empty();
    if (!collected) {
      make_requests();
      if (ring_.needs_entering()) ring_.enter();
    }
    reap();
    const bool any = !completions_.empty();
    ++poll_number_;
    handling_.swap(completions_);
    for (const Completion& completion : handling_) handle(completion);
    handling_.clear();
    return take_dealt() || any;
  }

  void wait(Duration timeout) override {
    make_requests();
    ring_.enter_and_wait(timeout);
  }

  void send(std::span<Send> sends) override {
    make_requests();
    messages_.resize(std::max(messages_.size(), sends.size()));
    for (std::size_t index = 0; index < sends.size(); ++index) request_send(sends[index], index);
    sends_ = sends;
    unfinished_sends_ = sends.size();
    ring_.enter();
    // With MSG_DONTWAIT they finish inside the submit, but nothing promises that.
    for (reap(); unfinished_sends_ > 0; reap()) ring_.enter_and_wait(std::chrono::milliseconds(1));
    entered_by_send_ = true;
  }

  void pause(StreamId stream) override { change(stream).paused = true; }
  void resume(StreamId stream) override { change(stream).paused = false; }

  void limit_reads(std::size_t max_bytes) override {
    const bool begins = std::exchange(read_limit_bytes_, max_bytes) == SIZE_MAX;
    for (StreamId stream = 0; begins && stream < streams_.size(); ++stream) {
      if (streams_[stream].receiving) change(stream);
    }
  }

  // Closing does not end a pending receive. The number is used again only after the last completion.
  void close(StreamId stream) override {
    change(stream).closed = true;
    close_socket(stream);
  }

  void stop_accepting() override {
    for (std::uint32_t index = 0; index < listeners_.size(); ++index) {
      if (accepting_[index]) cancel(Request::kAccept, index);
    }
    listeners_ = {};
  }

 private:
  enum class Request : std::uint32_t { kReceive, kWritable, kSend, kAccept, kWake, kCancel };

  struct Completion {
    Request request;
    std::uint32_t index;
    int result;
    std::uint32_t flags;

    bool is_last() const { return (flags & IORING_CQE_F_MORE) == 0; }
    bool has_buffer() const { return (flags & IORING_CQE_F_BUFFER) != 0; }
    unsigned buffer() const { return flags >> IORING_CQE_BUFFER_SHIFT; }
  };

  struct Stream {
    // What is wanted.
    bool paused = false;
    bool ended = false;
    bool blocked = false;
    bool closed = false;
    bool changed = false;
    std::uint8_t bulk_credit = 0;  // its reads have lately been large
    // What the kernel has.
    bool receiving = false;
    bool only_watching = false;  // its receive is a poll, after which we read for ourselves
    bool watching_writable = false;
    // Its budget.
    std::uint32_t poll_number = 0;
    std::uint32_t read_bytes = 0;
  };

  static void note_read(Stream& state, std::size_t bytes) {
    constexpr std::size_t kBulkFromBytes = 16 * 1024;
    state.bulk_credit = bytes >= kBulkFromBytes ? 16 : state.bulk_credit - (state.bulk_credit > 0);
  }
  bool must_read_itself(const Stream& state) const { return state.bulk_credit > 0 || read_limit_bytes_ != SIZE_MAX; }

  static std::uint64_t token(Request request, std::uint32_t index) {
    return static_cast<std::uint64_t>(request) << 32 | index;
  }

  template <typename Prepare>
  void submit(Request request, std::uint32_t index, Prepare prepare) {
    io_uring_sqe* const entry = ring_.next_request();
    prepare(entry);
    io_uring_sqe_set_data64(entry, token(request, index));
  }

  void cancel(Request request, std::uint32_t index) {
    submit(Request::kCancel, 0, [&](io_uring_sqe* entry) { io_uring_prep_cancel64(entry, token(request, index), 0); });
  }

  void adopt(StreamId stream) override {
    if (stream >= streams_.size()) streams_.resize(stream + 1);
    streams_[stream] = {};
    change(stream);
  }

  Stream& change(StreamId stream) {
    if (!std::exchange(streams_[stream].changed, true)) changed_.push_back(stream);
    return streams_[stream];
  }

  void make_requests() {
    if (!std::exchange(watching_wake_, true)) {
      submit(Request::kWake, 0, [&](auto* entry) { io_uring_prep_poll_multishot(entry, wake_event_.get(), POLLIN); });
    }
    for (std::uint32_t index = 0; index < listeners_.size(); ++index) {
      if (accepting_[index] || !listeners_[index] || !may_accept(now_)) continue;
      accepting_[index] = true;
      submit(Request::kAccept, index, [&](io_uring_sqe* entry) {
        io_uring_prep_multishot_accept(entry, listeners_[index].get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      });
    }
    for (const StreamId stream : changed_) update(stream);
    changed_.clear();
  }

  void update(StreamId stream) {
    Stream& state = streams_[stream];
    state.changed = false;
    // A multishot receive takes up to 1 MiB out of the socket at a time, and cuts it into small buffers.
    const bool reads_itself = must_read_itself(state);
    const bool wants_input = !state.paused && !state.ended && !state.closed;
    if (state.receiving && (!wants_input || (reads_itself && !state.only_watching))) cancel(Request::kReceive, stream);
    if (wants_input && !std::exchange(state.receiving, true)) {
      state.only_watching = reads_itself;
      submit(Request::kReceive, stream, [&](io_uring_sqe* entry) {
        if (state.only_watching) return io_uring_prep_poll_add(entry, socket_of(stream), POLLIN);
        io_uring_prep_recv_multishot(entry, socket_of(stream), nullptr, 0, 0);
        entry->flags |= IOSQE_BUFFER_SELECT;
        entry->buf_group = Ring::kBufferGroup;
      });
    }
    if (state.closed) {
      if (state.watching_writable) cancel(Request::kWritable, stream);
      if (!state.watching_writable && !state.receiving) reuse(stream);
    } else if (state.blocked && !std::exchange(state.watching_writable, true)) {
      submit(Request::kWritable, stream,
             [&](auto* entry) { io_uring_prep_poll_add(entry, socket_of(stream), POLLOUT); });
    }
  }

  // A plain send would park on a full socket, and hide that the peer is blocked.
  void request_send(const Send& send, std::uint32_t index) {
    constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
    submit(Request::kSend, index, [&](io_uring_sqe* entry) {
      if (send.parts.size() == 1) {
        io_uring_prep_send(entry, socket_of(send.stream), send.parts[0].iov_base, send.parts[0].iov_len, kFlags);
      } else {
        messages_[index] = {.msg_iov = send.parts.data(), .msg_iovlen = send.parts.size()};
        io_uring_prep_sendmsg(entry, socket_of(send.stream), &messages_[index], kFlags);
      }
    });
  }

  void reap() {
    ring_.reap([&](const io_uring_cqe& entry) {
      const auto request = static_cast<Request>(entry.user_data >> 32);
      const auto index = static_cast<std::uint32_t>(entry.user_data);
      if (request == Request::kSend) {
        finish_send(sends_[index], entry.res);
      } else if (request != Request::kCancel) {
        completions_.push_back({request, index, entry.res, entry.flags});
      }
    });
  }

  void finish_send(Send& send, int result) {
    --unfinished_sends_;
    send.taken = std::max(result, 0);
    send.failed = result < 0 && result != -EAGAIN && result != -ENOBUFS && result != -ENOMEM;
    if (send.failed) shutdown(socket_of(send.stream), SHUT_RD);  // so that its input surely ends too
    streams_[send.stream].blocked = !send.failed && send.taken < send.bytes;
    if (streams_[send.stream].blocked) change(send.stream);
  }

  void handle(const Completion& completion) {
    switch (completion.request) {
      case Request::kReceive:
        return streams_[completion.index].only_watching ? on_readable(completion) : on_received(completion);
      case Request::kWritable:
        return on_writable(completion);
      case Request::kAccept:
        if (completion.is_last()) accepting_[completion.index] = false;
        if (completion.result >= 0) return deal(Descriptor(completion.result), static_cast<Listener>(completion.index));
        note_accept_error(-completion.result, now_);
        return;
      default:
        watching_wake_ = !completion.is_last();
    }
  }

  void on_writable(const Completion& completion) {
    Stream& state = change(completion.index);
    state.watching_writable = false;
    if (state.closed || !std::exchange(state.blocked, false)) return;
    // io_uring ends every poll on POLLRDHUP too. Asking again would spin; the shard's own retries go on.
    if (completion.result > 0 && (completion.result & (POLLOUT | POLLERR | POLLHUP)) == 0) return;
    events_->on_writable(completion.index);
  }

  void on_readable(const Completion& completion) {
    Stream& state = change(completion.index);
    state.receiving = false;
    if (state.paused || state.closed) return;
    const ssize_t result = read_and_deliver(completion.index);
    if (result > 0) note_read(state, result);
    if (result > 0 || result == -EAGAIN || result == -EINTR) return;
    state.ended = true;
    events_->on_end(completion.index, result < 0);
  }

  void on_received(const Completion& completion) {
    const StreamId stream = completion.index;
    Stream& state = streams_[stream];
    if (std::exchange(state.poll_number, poll_number_) != poll_number_) state.read_bytes = 0;
    // Over its budget, the rest waits for the next poll. A flood thus runs out of buffers and is not asked for more
    // until this backlog is gone, while the others are asked again at once.
    if (state.read_bytes >= kReadBudgetBytes && !state.closed) return completions_.push_back(completion);

    if (completion.is_last()) change(stream).receiving = false;
    if (completion.result > 0) {
      state.read_bytes += completion.result;
      note_read(state, completion.result);
      if (!state.closed) events_->on_data(stream, ring_.buffer(completion.buffer(), completion.result));
      // Again if need be: a cancel can miss a receive that is just running.
      if (state.paused || state.closed || must_read_itself(state)) change(stream);
    } else if (completion.result != -ENOBUFS && completion.result != -ECANCELED) {
      state.ended = true;
      if (!state.closed) events_->on_end(stream, completion.result < 0);
    }
    if (completion.has_buffer()) ring_.give_back(completion.buffer());
  }

  Ring ring_;
  std::vector<Stream> streams_;
  std::vector<StreamId> changed_;
  std::vector<Completion> completions_;
  std::vector<Completion> handling_;
  std::uint32_t poll_number_ = 0;
  Instant now_;
  std::array<bool, 2> accepting_{};
  bool watching_wake_ = false;
  bool entered_by_send_ = false;

  std::span<Send> sends_;
  std::vector<msghdr> messages_;
  std::size_t unfinished_sends_ = 0;
};

}  // namespace

std::unique_ptr<SocketTransport> make_uring_transport() { return std::make_unique<UringTransport>(); }

}  // namespace mx::dataplane
