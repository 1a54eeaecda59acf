// The shard's thread, but for the jobs that it hands to the service.
#include "dataplane/transport/tls/tls_transport.h"

#include "dataplane/transport/running_time.h"
#include "dataplane/transport/tls/stream.h"

namespace mx::dataplane::tls {
namespace {

// Encrypted ahead of the socket, and so the most ciphertext that a blocked stream holds. With their overhead these
// fit blocks of 256 and 64 KiB. The smaller is for a stream that was blocked before, and for when memory is short.
constexpr std::size_t kRoundBytes = 15 * kRecordBytes;
constexpr std::size_t kSmallRoundBytes = 3 * kRecordBytes;
// Ciphertext is sent while it is still in the cache.
constexpr std::size_t kBatchBytes = kRoundBytes;
// The shard cannot hold a peer back for half a record, since it has seen none of it. So while the memory bound is
// passed, until the control thread has made room, a stream is read only this much at a time.
constexpr std::size_t kTrickleBytes = 64;
// One read, and room for all that it can complete.
constexpr std::size_t kPlaintextBytes = 4 * kReadBudgetBytes;
constexpr std::size_t kCiphertextBytes = kPlaintextBytes - 2 * RecordReader::kMaxCiphertextBytes;

// Plaintext counts as taken only when its whole record has left. The sender's queue thus holds all that the peer
// cannot get yet, and a stream is blocked, acknowledged and closed just as its socket is.
class TlsTransport final : public Transport, StreamEvents {
 public:
  TlsTransport(std::unique_ptr<Transport> inner, Service& service, BlockPool& pool)
      : inner_(std::move(inner)), service_(service), pool_(pool) {}

  ~TlsTransport() override {
    for (const StreamPointer& stream : streams_) {
      if (stream && stream->closed) inner_->close(stream->id);
    }
  }

  void start(StreamEvents& events) override {
    events_ = &events;
    inner_->start(*this);
  }

  bool poll(Instant now) override {
    now_ = time_.advance(now);
    update_read_limit();
    bool worked = inner_->poll(now);
    worked |= from_worker_.drain([](const std::function<void()>& then) { then(); });
    while (!handshakes_.empty() && now_ >= handshakes_.front()->deadline) {
      fail(*handshakes_.front(), Failure::kTimeout, "its handshake took too long");
    }
    if (const std::uint64_t current = service_.generation(); std::exchange(generation_, current) != current) {
      for (const StreamPointer& stream : streams_) {
        if (stream) check_client_again(*stream);
      }
    }
    worked |= !deferred_.empty();
    for (std::size_t index = 0; index < deferred_.size(); ++index) do_deferred(*StreamPointer(deferred_[index]));
    deferred_.clear();
    return worked;
  }

  void wait(Duration timeout) override {
    if (!deferred_.empty()) return;
    if (!handshakes_.empty()) timeout = std::min(timeout, handshakes_.front()->deadline - now_);
    time_.will_sleep(timeout);
    inner_->wait(timeout);
  }

  void send(std::span<Send> sends) override {
    if (std::none_of(sends.begin(), sends.end(), [&](const Send& send) { return streams_[send.stream]; })) {
      return inner_->send(sends);
    }
    for (Send& send : sends) {
      send.taken = 0;
      send.failed = false;
      stage(send);
    }
    for (transmit(); !unfinished_.empty(); transmit()) {
      round_.swap(unfinished_);
      for (Send* const send : round_) stage(*send);
      round_.clear();
    }
  }

  void stop_reading(StreamId id) override { set_paused(id, true); }
  void resume_reading(StreamId id) override { set_paused(id, false); }

  void limit_reads(std::size_t max_bytes) override {
    read_limit_bytes_ = max_bytes;
    update_read_limit();
  }

  void shutdown_output(StreamId id) override {
    if (!streams_[id]) return inner_->shutdown_output(id);
    streams_[id]->ending_output = true;
    defer(*streams_[id]);
  }

  void close(StreamId id) override {
    if (!streams_[id]) return inner_->close(id);
    streams_[id]->closed = true;
    stop_reading(*streams_[id]);
    defer(*streams_[id]);
  }

  // A closing alert that has not left yet counts as one byte.
  std::size_t unacknowledged_bytes(StreamId id) override {
    return (streams_[id] && streams_[id]->ending_output ? 1 : 0) + inner_->unacknowledged_bytes(id);
  }

  HeldMemory held_memory(StreamId id) override {
    const HeldMemory own = streams_[id] ? streams_[id]->held_memory() : HeldMemory();
    const HeldMemory inner = inner_->held_memory(id);
    return {own.input_bytes + inner.input_bytes, own.other_bytes + inner.other_bytes};
  }

  bool is_dead(StreamId id) override { return (streams_[id] && streams_[id]->input_over) || inner_->is_dead(id); }
  bool send_descriptor(StreamId id, std::string_view bytes, int descriptor) override {
    return inner_->send_descriptor(id, bytes, descriptor);
  }
  void wake() override { inner_->wake(); }
  void stop_accepting() override { inner_->stop_accepting(); }
  std::uint64_t accept_failures() const override { return inner_->accept_failures(); }

 private:
  using StreamPointer = std::shared_ptr<Stream>;

  void on_open(StreamId id, const proto::SocketAddress& remote, Listener listener) override {
    if (id >= streams_.size()) streams_.resize(id + 1);
    if (listener == Listener::kTls) {
      if (handshakes_.size() >= service_.limits.handshakes_per_shard) {
        fail(*handshakes_.front(), Failure::kCrowded, "its handshake was the oldest of too many");
      }
      Stream& stream = *(streams_[id] = std::make_shared<Stream>(service_, pool_));
      stream.id = id;
      stream.remote = remote;
      stream.deadline = now_ + service_.limits.handshake_time;
      stream.generation = generation_;
      stream.place_in_handshakes = handshakes_.insert(handshakes_.end(), &stream);
    }
    events_->on_open(id, remote, listener);
  }

  std::span<char> input_space(StreamId id) override {
    return streams_[id] ? std::span(ciphertext_.get(), kCiphertextBytes) : events_->input_space(id);
  }

  void on_data(StreamId id, std::string_view bytes) override {
    if (!streams_[id]) return events_->on_data(id, bytes);
    Stream& stream = *streams_[id];
    if (!stream.takes_input()) return;
    if (stream.established) {
      decrypt(stream, bytes);
    } else {
      stream.held_input += bytes;
      go_on_with_handshake(stream);
    }
    update_read_limit();
  }

  void on_end(StreamId id, bool failed) override {
    if (!streams_[id]) return events_->on_end(id, failed);
    Stream& stream = *streams_[id];
    if (!stream.takes_input()) return;
    if (stream.established) return end_input(stream, failed);
    stream.held_end = failed;
    go_on_with_handshake(stream);
  }

  void on_writable(StreamId id) override {
    if (!streams_[id] || (streams_[id]->blocked && !streams_[id]->closed)) return events_->on_writable(id);
    defer(*streams_[id]);
  }

  // Runs `work` on the worker and then `then`, with its result, here. Neither runs for a stream that is gone. The
  // worker never owns a stream, whose blocks belong to this thread.
  template <typename Work, typename Then>
  void offload(Stream& stream, Work work, Then then) {
    service_.offload([this, weak = stream.weak_from_this(), work, then](const Credentials& credentials) {
      if (weak.expired()) return;
      from_worker_.push([weak, then, result = work(credentials)] {
        if (const StreamPointer stream = weak.lock()) then(*stream, result);
      });
      inner_->wake();
    });
  }

  void go_on_with_handshake(Stream& stream) {
    if (!stream.at_worker && !stream.held_input.empty()) {
      if (!stream.work) {
        stream.work = std::make_shared<HandshakeWork>();
        stream.work->allowance_bytes = service_.limits.handshake_bytes;
      }
      stream.at_worker = true;
      stream.work->input = std::exchange(stream.held_input, {});
      stream.input_at_worker_bytes = stream.work->input.capacity();
      offload(stream, std::bind_front(&TlsTransport::advance_handshake, this, std::weak_ptr(stream.work)),
              std::bind_front(&TlsTransport::on_handshake_step, this));
    } else if (!stream.at_worker && stream.held_end) {
      const bool is_port_probe = !stream.work;
      is_port_probe ? end_input(stream, *stream.held_end) : abandon(stream);
    }
    stream.charge();
    update_pause(stream);
  }

  // The worker's thread. What follows the handshake stays in the input.
  Handshake::Status advance_handshake(const std::weak_ptr<HandshakeWork>& weak, const Credentials& credentials) {
    const std::shared_ptr<HandshakeWork> work = weak.lock();
    if (!work) return Handshake::Status::kEnded;
    std::string_view input = std::string_view(work->input).substr(0, work->allowance_bytes);
    const std::size_t offered_bytes = input.size();
    const Handshake::Status status = work->handshake.advance(credentials, input);
    work->allowance_bytes -= offered_bytes - input.size();
    work->input.erase(0, offered_bytes - input.size());
    if (status == Handshake::Status::kDone) service_.handshakes.add();
    return status;
  }

  void on_handshake_step(Stream& stream, Handshake::Status status) {
    using enum Handshake::Status;
    stream.at_worker = false;
    if (!stream.takes_input()) return;
    HandshakeWork& work = *stream.work;
    stream.writer.write_handshake(work.handshake.take_output());
    defer(stream);
    if (status == kFailed) return fail(stream, Failure::kHandshake, work.handshake.failure());
    if (status == kEnded) return abandon(stream);
    if (status == kWantsInput && work.allowance_bytes == 0) {
      return fail(stream, Failure::kTooLong, "its handshake was too long");
    }
    stream.held_input.insert(0, take(work.input));
    stream.input_at_worker_bytes = 0;
    status == kDone ? establish(stream) : go_on_with_handshake(stream);
  }

  // Leaves no capacity behind, as an assignment may.
  static std::string take(std::string& text) {
    std::string taken;
    taken.swap(text);
    return taken;
  }

  void establish(Stream& stream) {
    Handshake::Result& result = stream.work->handshake.result();
    stream.reader.set_key(std::move(result.read_key));
    stream.writer.set_key(std::move(result.write_key), result.record_bytes);
    stream.client_chain = std::move(result.client_chain);
    stream.chain_memory_bytes = result.chain_memory_bytes;
    stream.work.reset();
    stream.established = true;
    leave_handshakes(stream);
    const std::string input = take(stream.held_input);
    stream.charge();

    if (stream.generation != generation_) check_client_again(stream);
    if (stream.blocked) events_->on_writable(stream.id);
    decrypt(stream, input);
    if (stream.held_end && stream.takes_input()) end_input(stream, *stream.held_end);
    update_pause(stream);
  }

  void check_client_again(Stream& stream) {
    if (!stream.client_chain) return;
    offload(stream, std::bind_front(verify_again, stream.client_chain),
            [this](Stream& stream, const std::string& cause) {
              if (cause.empty() || !stream.takes_input()) return;
              fail(stream, Failure::kRevoked, "its certificate is no longer trusted: " + cause);
            });
  }

  void leave_handshakes(Stream& stream) {
    if (stream.place_in_handshakes) handshakes_.erase(*std::exchange(stream.place_in_handshakes, std::nullopt));
  }

  void stop_reading(Stream& stream) {
    leave_handshakes(stream);
    stream.work.reset();
    take(stream.held_input);
    stream.input_at_worker_bytes = 0;
    stream.reader.drop_partial();
    stream.charge();
  }

  void decrypt(Stream& stream, std::string_view input) {
    using enum RecordReader::Status;
    for (RecordReader::Status status = kRoomFull; status == kRoomFull && stream.takes_input();) {
      std::size_t filled = 0;
      RecordReader::Fault fault;
      std::span<char> room = events_->input_space(stream.id);
      if (room.size() < input.size() + 2 * RecordReader::kMaxCiphertextBytes)
        room = {plaintext_.get(), kPlaintextBytes};
      status = stream.reader.read(input, room, filled, fault);
      stream.charge();
      if (stream.reader.take_update_request()) stream.writer.request_update();
      if (filled > 0) events_->on_data(stream.id, {room.data(), filled});
      if (status == kEnded) end_input(stream, false);
      if (status == kFailed) {
        stream.alert_due = fault.alert;
        fail(stream, Failure::kBadRecord, fault.cause);
      }
    }
  }

  void update_read_limit() {
    const std::size_t wanted_bytes =
        service_.memory.exceeded() ? std::min(read_limit_bytes_, kTrickleBytes) : read_limit_bytes_;
    if (std::exchange(inner_limit_bytes_, wanted_bytes) != wanted_bytes) inner_->limit_reads(wanted_bytes);
  }

  void abandon(Stream& stream) { fail(stream, Failure::kAbandoned, "it left during its handshake"); }

  void fail(Stream& stream, Failure failure, std::string_view cause) {
    service_.failures.add(failure, stream.remote, cause);
    end_input(stream, true);
  }

  void end_input(Stream& stream, bool failed) {
    stream.input_over = true;
    stream.failed |= failed;
    stop_reading(stream);
    update_pause(stream);
    defer(stream);
  }

  void set_paused(StreamId id, bool paused) {
    if (!streams_[id]) return paused ? inner_->stop_reading(id) : inner_->resume_reading(id);
    streams_[id]->paused = paused;
    update_pause(*streams_[id]);
  }

  // After a failure nothing is read, so that a flood costs nothing while the shard finishes with the stream.
  void update_pause(Stream& stream) {
    const bool wanted = stream.paused || stream.failed || stream.held_input.size() >= kRecordBytes;
    if (std::exchange(stream.inner_paused, wanted) == wanted) return;
    wanted ? inner_->stop_reading(stream.id) : inner_->resume_reading(stream.id);
  }

  void stage(Send& send) {
    Stream* const stream = streams_[send.stream].get();
    if (stream != nullptr) {
      const bool is_sparing = stream->socket_was_full || read_limit_bytes_ != SIZE_MAX;
      const std::size_t bytes = std::min(send.bytes - send.taken, is_sparing ? kSmallRoundBytes : kRoundBytes);
      if (stream->established && !stream->failed && stream->writer.unsent().empty() &&
          !stream->writer.write(send.parts, send.taken, bytes)) {
        fail(*stream, Failure::kBadRecord, take_error());
      }
      send.failed = stream->failed;
      stream->blocked = true;  // until transmit() finds otherwise
      if (send.failed || !stream->established) return;
      staged_bytes_ += stream->writer.unsent().size();
    }
    staged_.push_back(&send);
    if (staged_bytes_ >= kBatchBytes) transmit();
  }

  static Send ciphertext_of(const Stream& stream, iovec& part) {
    const std::string_view bytes = stream.writer.unsent();
    part = {const_cast<char*>(bytes.data()), bytes.size()};
    return {stream.id, {&part, 1}, bytes.size(), {&stream.writer.block(), 1}};
  }

  void transmit() {
    if (staged_.empty()) return;
    inner_sends_.resize(staged_.size());
    inner_parts_.resize(staged_.size());
    for (std::size_t index = 0; index < staged_.size(); ++index) {
      const StreamPointer& stream = streams_[staged_[index]->stream];
      inner_sends_[index] = stream ? ciphertext_of(*stream, inner_parts_[index]) : *staged_[index];
    }
    inner_->send(inner_sends_);
    for (std::size_t index = 0; index < staged_.size(); ++index) {
      Send& send = *staged_[index];
      const Send& result = inner_sends_[index];
      Stream* const stream = streams_[send.stream].get();
      send.failed = result.failed;
      send.taken += stream != nullptr ? stream->writer.note_sent(result.taken) : result.taken;
      if (stream == nullptr) continue;
      stream->blocked = send.taken < send.bytes;
      send.begun = std::min(send.bytes - send.taken, stream->writer.unsent_data_bytes());
      if (result.taken < result.bytes || !stream->blocked) stream->socket_was_full = stream->blocked;
      if (stream->blocked && !result.failed && result.taken == result.bytes) unfinished_.push_back(&send);
    }
    staged_.clear();
    staged_bytes_ = 0;
  }

  void defer(Stream& stream) {
    if (!std::exchange(stream.has_deferred_work, true)) deferred_.push_back(stream.shared_from_this());
  }

  // What cannot be done inside the inner transport's callbacks, because it sends or must follow a send.
  void do_deferred(Stream& stream) {
    if (stream.input_over && !stream.closed && !std::exchange(stream.told_end, true)) {
      events_->on_end(stream.id, stream.failed);
    }
    stream.has_deferred_work = false;
    const bool said_all = send_own_records(stream);
    if (stream.closed) {
      inner_->close(stream.id);
      streams_[stream.id].reset();
    } else if (said_all && std::exchange(stream.ending_output, false)) {
      inner_->shutdown_output(stream.id);
    }
  }

  // The handshake and alerts. Returns whether none is left that could still go.
  bool send_own_records(Stream& stream) {
    // The frames of a record that has not left are the shard's to send, or to count as dropped.
    if (stream.established && stream.blocked) return true;
    if (stream.alert_due) stream.writer.write_alert(*stream.alert_due);
    if (stream.established && !stream.failed && (stream.closed || stream.ending_output)) {
      stream.writer.write_alert(SSL_AD_CLOSE_NOTIFY);
    }
    iovec part;
    Send send = ciphertext_of(stream, part);
    if (send.bytes == 0) return true;
    inner_->send({&send, 1});
    stream.writer.note_sent(send.taken);
    return send.failed || send.taken == send.bytes;
  }

  const std::unique_ptr<Transport> inner_;
  Service& service_;
  BlockPool& pool_;
  StreamEvents* events_ = nullptr;
  RunningTime time_;
  Duration now_{};
  std::size_t read_limit_bytes_ = SIZE_MAX;  // the shard's
  std::size_t inner_limit_bytes_ = SIZE_MAX;
  std::uint64_t generation_ = 0;

  std::vector<StreamPointer> streams_;  // null for a plain one
  std::list<Stream*> handshakes_;       // oldest first
  std::vector<StreamPointer> deferred_;
  MpscQueue<std::function<void()>> from_worker_;  // one for each job
  const std::unique_ptr<char[]> ciphertext_ = std::make_unique_for_overwrite<char[]>(kCiphertextBytes);
  // For when the shard's own space is too small.
  const std::unique_ptr<char[]> plaintext_ = std::make_unique_for_overwrite<char[]>(kPlaintextBytes);

  // Of one send().
  std::vector<Send*> staged_;
  std::size_t staged_bytes_ = 0;
  std::vector<Send*> unfinished_;
  std::vector<Send*> round_;
  std::vector<Send> inner_sends_;
  std::vector<iovec> inner_parts_;
};

}  // namespace

std::unique_ptr<Transport> wrap(std::unique_ptr<Transport> inner, Service& service, BlockPool& pool) {
  return std::make_unique<TlsTransport>(std::move(inner), service, pool);
}

}  // namespace mx::dataplane::tls
