#include "dataplane/transport/uring/uring_transport.h"

#include <sys/eventfd.h>

#include "dataplane/transport/uring/ring.h"
#include "proto/invariant.h"

namespace mx::dataplane {
namespace {

// Calls only note what a stream wants. The requests are made just before the next submit, so that none can wait in
// the queue while its descriptor is closed and used again.
class UringTransport final : public SocketTransport {
 public:
  UringTransport(BlockPool& pool, ZeroCopyOptions zero_copy) : zero_copy_(pool, std::move(zero_copy)) {}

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
    handling_.swap(completions_);
    link_receives();
    for (std::uint32_t position = 0; position < handling_.size(); ++position) handle(position);
    handling_.clear();
    return open_assigned() || any;
  }

  void wait(Duration timeout) override {
    make_requests();
    ring_.enter_and_wait(timeout);
  }

  Duration begin_wait(Duration timeout, Watched watched) override {
    if (!completion_event_) {
      Descriptor event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
      if (event && ring_.signal_on(event.get())) completion_event_ = std::move(event);
    }
    make_requests();
    if (ring_.needs_entering()) ring_.enter();
    if (ring_.has_completions() || ring_.needs_entering() || !completions_.empty()) return {};
    watched[0] = {completion_event_.get(), POLLIN, 0};
    return completion_event_ ? timeout : std::min<Duration>(timeout, std::chrono::milliseconds(1));
  }

  void end_wait(Watched watched) override {
    if (eventfd_t signals = 0; watched[0].revents != 0) eventfd_read(completion_event_.get(), &signals);
  }

  void send(std::span<Send> sends) override {
    make_requests();
    messages_.resize(std::max(messages_.size(), sends.size()));
    sends_ = sends;
    for (std::size_t index = 0; index < sends.size(); ++index)
      request_send(index, zero_copy_.begin(sends[index], now_));
    unfinished_sends_ = sends.size();
    ring_.enter();
    // With MSG_DONTWAIT they finish inside the submit, but nothing promises that.
    for (reap(); unfinished_sends_ > 0; reap()) ring_.enter_and_wait(std::chrono::milliseconds(1));
    entered_by_send_ = true;
  }

  void stop_reading(StreamId stream) override { mark_changed(stream).paused = true; }
  void resume_reading(StreamId stream) override { mark_changed(stream).paused = false; }

  void limit_reads(std::size_t max_bytes) override {
    const bool begins = std::exchange(read_limit_bytes_, max_bytes) == SIZE_MAX;
    for (StreamId stream = 0; begins && stream < streams_.size(); ++stream) {
      if (streams_[stream].receiving) mark_changed(stream);
    }
  }

  // Closing does not end a pending receive. The number is used again only after the last completion.
  void close(StreamId stream) override {
    mark_changed(stream).closed = true;
    close_socket(stream);
    zero_copy_.on_close(stream);
  }

  HeldMemory held_memory(StreamId stream) override { return {.other_bytes = zero_copy_.kept_bytes(stream)}; }

  void stop_accepting() override {
    for (std::uint32_t index = 0; index < listeners_.size(); ++index) {
      if (accepting_[index]) cancel(Request::kAccept, index);
    }
    listeners_ = {};
  }

 private:
  enum class Request : std::uint32_t { kReceive, kWritable, kSend, kZeroCopySend, kAccept, kWake, kCancel };

  // IORING_SEND_ZC_REPORT_USAGE and IORING_NOTIF_USAGE_ZC_COPIED, which liburing 2.3 lacks.
  static constexpr std::uint16_t kReportUsage = 1U << 3;
  static constexpr std::uint32_t kCopied = 1U << 31;

  static constexpr std::uint32_t kNowhere = UINT32_MAX;

  struct Completion {
    Request request;
    std::uint32_t index;
    int result;
    std::uint32_t flags;
    // Of a receive.
    std::uint32_t next = kNowhere;  // the position of its stream's next, in `handling_`
    int delivered_bytes = 0;

    bool is_last() const { return (flags & IORING_CQE_F_MORE) == 0; }
    bool has_buffer() const { return (flags & IORING_CQE_F_BUFFER) != 0; }
    unsigned buffer() const { return flags >> IORING_CQE_BUFFER_SHIFT; }
  };

  struct Stream {
    // What is wanted.
    bool connecting = false;
    bool paused = false;
    bool ended = false;
    bool blocked = false;
    bool closed = false;
    bool changed = false;
    std::uint8_t own_reads_left = 0;  // a large read sets it, and each small one counts it down
    // What the kernel has.
    bool receiving = false;
    bool only_watching = false;  // its receive is a poll, after which we read for ourselves
    bool watching_writable = false;
    std::uint32_t first_receive = kNowhere;  // its position in `handling_`
  };

  static void note_read(Stream& state, std::size_t bytes) {
    constexpr std::size_t kBulkFromBytes = 16 * 1024;
    state.own_reads_left = bytes >= kBulkFromBytes ? 16 : state.own_reads_left - (state.own_reads_left > 0);
  }
  bool must_read_itself(const Stream& state) const { return state.own_reads_left > 0 || read_limit_bytes_ != SIZE_MAX; }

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

  void adopt(StreamId stream, bool connecting) override {
    if (stream >= streams_.size()) streams_.resize(stream + 1);
    MX_INVARIANT(!streams_[stream].receiving && !streams_[stream].watching_writable);
    streams_[stream] = {.connecting = connecting, .blocked = connecting};
    mark_changed(stream);
  }

  Stream& mark_changed(StreamId stream) {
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
    const bool wants_input = !state.connecting && !state.paused && !state.ended && !state.closed;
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

  // Without MSG_DONTWAIT a send would park on a full socket, and hide that the peer is blocked.
  void request_send(std::uint32_t index, std::optional<ZeroCopySends::Ticket> ticket) {
    constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
    const Send& send = sends_[index];
    submit(ticket ? Request::kZeroCopySend : Request::kSend, ticket.value_or(index), [&](io_uring_sqe* entry) {
      const bool is_one_part = send.parts.size() == 1;
      if (is_one_part) {
        io_uring_prep_send(entry, socket_of(send.stream), send.parts[0].iov_base, send.parts[0].iov_len, kFlags);
      } else {
        messages_[index] = {.msg_iov = send.parts.data(), .msg_iovlen = send.parts.size()};
        io_uring_prep_sendmsg(entry, socket_of(send.stream), &messages_[index], kFlags);
      }
      if (!ticket) return;
      entry->opcode = is_one_part ? IORING_OP_SEND_ZC : IORING_OP_SENDMSG_ZC;
      entry->ioprio = kReportUsage;
    });
  }

  void on_zero_copy_completion(ZeroCopySends::Ticket ticket, const io_uring_cqe& entry) {
    if ((entry.flags & IORING_CQE_F_NOTIF) != 0) return zero_copy_.on_notification(ticket, (entry.res & kCopied) != 0);
    const auto index = static_cast<std::uint32_t>(&zero_copy_.send_of(ticket) - sends_.data());
    const bool refused = zero_copy_.on_result(ticket, entry.res, (entry.flags & IORING_CQE_F_MORE) != 0, now_);
    refused ? request_send(index, std::nullopt) : finish_send(sends_[index], entry.res);
  }

  void reap() {
    ring_.reap([&](const io_uring_cqe& entry) {
      const auto request = static_cast<Request>(entry.user_data >> 32);
      const auto index = static_cast<std::uint32_t>(entry.user_data);
      if (request == Request::kSend) {
        finish_send(sends_[index], entry.res);
      } else if (request == Request::kZeroCopySend) {
        on_zero_copy_completion(index, entry);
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
    if (streams_[send.stream].blocked) mark_changed(send.stream);
  }

  void link_receives() {
    for (std::uint32_t position = handling_.size(); position-- > 0;) {
      Completion& completion = handling_[position];
      if (completion.request != Request::kReceive) continue;
      completion.next = std::exchange(streams_[completion.index].first_receive, position);
    }
  }

  void handle(std::uint32_t position) {
    const Completion& completion = handling_[position];
    switch (completion.request) {
      case Request::kReceive:
        // The first of a stream's stands for all.
        if (std::exchange(streams_[completion.index].first_receive, kNowhere) != position) return;
        return streams_[completion.index].only_watching ? on_readable(completion.index) : on_received(position);
      case Request::kWritable:
        return on_writable(completion);
      case Request::kAccept:
        if (completion.is_last()) accepting_[completion.index] = false;
        if (completion.result >= 0)
          return assign(Descriptor(completion.result), static_cast<Listener>(completion.index));
        note_accept_error(-completion.result, now_);
        return;
      default:
        watching_wake_ = !completion.is_last();
    }
  }

  void on_writable(const Completion& completion) {
    Stream& state = mark_changed(completion.index);
    state.watching_writable = false;
    if (state.closed || !std::exchange(state.blocked, false)) return;
    if (std::exchange(state.connecting, false)) {
      state.ended = connect_failed(completion.index);
      return report_connect(completion.index, state.ended);
    }
    // io_uring ends every poll on POLLRDHUP too. Asking again would spin; the shard's own retries go on.
    if (completion.result > 0 && (completion.result & (POLLOUT | POLLERR | POLLHUP)) == 0) return;
    events_->on_writable(completion.index);
  }

  void on_readable(StreamId stream) {
    mark_changed(stream).receiving = false;
    if (streams_[stream].paused || streams_[stream].closed) return;
    const ssize_t result = read_and_deliver(stream);
    if (result > 0) note_read(streams_[stream], result);
    if (result <= 0 && result != -EAGAIN && result != -EINTR) end_input(stream, result < 0);
  }

  // Over its budget, the rest waits for the next poll. A flood thus runs out of buffers and is not asked for more
  // until this backlog is gone, while the others are asked again at once.
  void on_received(std::uint32_t position) {
    const StreamId stream = handling_[position].index;
    if (!streams_[stream].closed && handling_[position].result > 0) {
      const std::string_view bytes = gather(position);
      note_read(streams_[stream], bytes.size());
      events_->on_data(stream, bytes);
    }
    // Again if need be: a cancel can miss a receive that is just running.
    if (const Stream& state = streams_[stream]; state.paused || state.closed || must_read_itself(state))
      mark_changed(stream);
    for (bool postponing = false; position != kNowhere; position = handling_[position].next) {
      const Completion& completion = handling_[position];
      postponing |= completion.delivered_bytes < completion.result && !streams_[stream].closed;
      postponing ? completions_.push_back(completion) : finish_receive(completion);
    }
  }

  // What a stream's receives brought, up to its budget, in one piece.
  std::string_view gather(std::uint32_t position) {
    std::size_t budget_bytes = std::min(read_limit_bytes_, kReadBudgetBytes);
    if (handling_[position].next == kNowhere) return take_piece(handling_[position], budget_bytes);
    const std::span<char> space = events_->input_space(handling_[position].index);
    budget_bytes = std::min(budget_bytes, space.size());
    std::size_t size = 0;
    for (; position != kNowhere && handling_[position].result > 0; position = handling_[position].next) {
      size += take_piece(handling_[position], budget_bytes - size).copy(space.data() + size, budget_bytes - size);
    }
    return {space.data(), size};
  }

  std::string_view take_piece(Completion& completion, std::size_t max_bytes) {
    const std::string_view piece =
        ring_.buffer(completion.buffer(), completion.result).substr(completion.delivered_bytes, max_bytes);
    completion.delivered_bytes += static_cast<int>(piece.size());
    return piece;
  }

  void finish_receive(const Completion& completion) {
    if (completion.is_last()) mark_changed(completion.index).receiving = false;
    if (completion.has_buffer()) ring_.give_back(completion.buffer());
    if (completion.result <= 0 && completion.result != -ENOBUFS && completion.result != -ECANCELED) {
      end_input(completion.index, completion.result < 0);
    }
  }

  void end_input(StreamId stream, bool failed) {
    streams_[stream].ended = true;
    if (!streams_[stream].closed) events_->on_end(stream, failed);
  }

  ZeroCopySends zero_copy_;
  Ring ring_;
  std::vector<Stream> streams_;
  std::vector<StreamId> changed_;
  std::vector<Completion> completions_;
  std::vector<Completion> handling_;
  Descriptor completion_event_;  // only once it has waited beside other sources
  Instant now_;
  std::array<bool, std::tuple_size_v<Listeners>> accepting_{};
  bool watching_wake_ = false;
  bool entered_by_send_ = false;

  std::span<Send> sends_;
  std::vector<msghdr> messages_;
  std::size_t unfinished_sends_ = 0;
};

}  // namespace

std::unique_ptr<SocketTransport> make_uring_transport(BlockPool& pool, ZeroCopyOptions zero_copy) {
  return std::make_unique<UringTransport>(pool, std::move(zero_copy));
}

}  // namespace mx::dataplane
