// The shard's thread, but for the jobs that it hands to the service.
#include "dataplane/transport/tls/tls_transport.h"

#include <list>
#include <optional>

namespace mx::dataplane::tls {
namespace {

// Encrypted ahead of the socket, and so the most ciphertext that a blocked stream holds.
constexpr std::size_t kRoundBytes = 4 * kRecordBytes;
// Ciphertext is sent while it is still in the cache.
constexpr std::size_t kBatchBytes = 4 * kRoundBytes;

// Plaintext counts as taken only when its whole record has left. The sender's queue thus holds all that the peer
// cannot get yet, and a stream is blocked, acknowledged and closed just as its socket is.
class TlsTransport final : public Transport, StreamEvents {
 public:
  TlsTransport(std::unique_ptr<Transport> inner, Service& service) : inner_(std::move(inner)), service_(service) {}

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
    now_ = now;
    bool worked = inner_->poll(now);
    worked |= from_worker_.drain([](const std::function<void()>& then) { then(); });
    while (!handshakes_.empty() && now >= handshakes_.front()->deadline) {
      fail(*handshakes_.front(), Failure::kTimeout, "its handshake took too long");
    }
    if (const std::uint64_t current = service_.generation(); std::exchange(generation_, current) != current) {
      for (const StreamPointer& stream : streams_) {
        if (stream && stream->established) check_client_again(*stream);
      }
    }
    worked |= !to_tend_.empty();
    for (std::size_t index = 0; index < to_tend_.size(); ++index) tend(*StreamPointer(to_tend_[index]));
    to_tend_.clear();
    return worked;
  }

  void wait(Duration timeout) override {
    if (!to_tend_.empty()) return;
    inner_->wait(handshakes_.empty() ? timeout : std::min(timeout, handshakes_.front()->deadline - now_));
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

  void pause(StreamId id) override { set_paused(id, true); }
  void resume(StreamId id) override { set_paused(id, false); }

  void limit_reads(std::size_t max_bytes) override { inner_->limit_reads(max_bytes); }

  void shutdown_output(StreamId id) override {
    if (!streams_[id]) return inner_->shutdown_output(id);
    streams_[id]->ending_output = true;
    tend_later(*streams_[id]);
  }

  void close(StreamId id) override {
    if (!streams_[id]) return inner_->close(id);
    streams_[id]->closed = true;
    leave_handshakes(*streams_[id]);
    tend_later(*streams_[id]);
  }

  // A closing alert that has not left yet counts as one byte.
  std::size_t unacknowledged_bytes(StreamId id) override {
    return (streams_[id] && streams_[id]->ending_output ? 1 : 0) + inner_->unacknowledged_bytes(id);
  }

  bool is_dead(StreamId id) override { return (streams_[id] && streams_[id]->input_over) || inner_->is_dead(id); }
  void wake() override { inner_->wake(); }
  void stop_accepting() override { inner_->stop_accepting(); }
  std::uint64_t accept_failures() const override { return inner_->accept_failures(); }

 private:
  using Status = Session::Status;

  struct Stream : std::enable_shared_from_this<Stream> {
    explicit Stream(const Limits& limits) : session(limits.records_per_key), allowance_bytes(limits.handshake_bytes) {}

    // The worker's while `at_worker`.
    Session session;
    std::string handshake_input;
    std::size_t allowance_bytes;

    StreamId id = 0;
    proto::SocketAddress remote;
    Instant deadline;
    std::uint64_t generation = 0;  // of the credentials, when it opened
    std::optional<std::list<Stream*>::iterator> place_in_handshakes;
    bool at_worker = false;
    bool established = false;
    bool awaits_tending = false;

    // What came while the session was away.
    std::string held_input;
    std::optional<bool> held_end;  // whether it was a failure

    bool paused = false;  // by the shard
    bool inner_paused = false;
    bool input_over = false;
    bool failed = false;
    bool told_end = false;
    bool blocked = false;  // the shard's last send was short
    bool ending_output = false;
    bool closed = false;

    bool takes_input() const { return !input_over && !closed; }
  };
  using StreamPointer = std::shared_ptr<Stream>;

  void on_open(StreamId id, const proto::SocketAddress& remote, Listener listener) override {
    if (id >= streams_.size()) streams_.resize(id + 1);
    if (listener == Listener::kTls) {
      if (handshakes_.size() >= service_.limits.handshakes_per_shard) {
        fail(*handshakes_.front(), Failure::kCrowded, "its handshake was the oldest of too many");
      }
      Stream& stream = *(streams_[id] = std::make_shared<Stream>(service_.limits));
      stream.id = id;
      stream.remote = remote;
      stream.deadline = now_ + service_.limits.handshake_time;
      stream.generation = generation_;
      stream.place_in_handshakes = handshakes_.insert(handshakes_.end(), &stream);
    }
    events_->on_open(id, remote, listener);
  }

  std::span<char> input_space(StreamId id) override {
    return streams_[id] ? std::span(ciphertext_) : events_->input_space(id);
  }

  void on_data(StreamId id, std::string_view bytes) override {
    if (!streams_[id]) return events_->on_data(id, bytes);
    Stream& stream = *streams_[id];
    if (!stream.takes_input()) return;
    if (stream.established) return decrypt(stream, bytes);
    stream.held_input += bytes;
    go_on_with_handshake(stream);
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
    tend_later(*streams_[id]);
  }

  // Runs `work` on the worker and then `then`, with its result, here. Neither runs for a stream that is gone.
  template <typename Work, typename Then>
  void offload(Stream& stream, Work work, Then then) {
    service_.offload([this, weak = stream.weak_from_this(), work, then](const Credentials& credentials) {
      const StreamPointer stream = weak.lock();
      if (!stream) return;
      from_worker_.push([stream, then, result = work(*stream, credentials)] { then(*stream, result); });
      inner_->wake();
    });
  }

  void go_on_with_handshake(Stream& stream) {
    if (!stream.at_worker && !stream.held_input.empty()) {
      stream.at_worker = true;
      stream.handshake_input = std::exchange(stream.held_input, {});
      offload(stream, std::bind_front(&TlsTransport::shake_hands, this),
              std::bind_front(&TlsTransport::on_handshake_step, this));
    } else if (!stream.at_worker && stream.held_end) {
      const bool is_port_probe = stream.allowance_bytes == service_.limits.handshake_bytes;
      is_port_probe ? end_input(stream, *stream.held_end) : abandon(stream);
    }
    update_pause(stream);
  }

  // The worker's thread. What follows the handshake stays in the input.
  Status shake_hands(Stream& stream, const Credentials& credentials) {
    std::string_view input = std::string_view(stream.handshake_input).substr(0, stream.allowance_bytes);
    const std::size_t offered_bytes = input.size();
    const Status status = stream.session.shake_hands(credentials, input);
    stream.allowance_bytes -= offered_bytes - input.size();
    stream.handshake_input.erase(0, offered_bytes - input.size());
    if (status == Status::kDone) service_.handshakes.add();
    return status;
  }

  void on_handshake_step(Stream& stream, Status status) {
    stream.at_worker = false;
    if (!stream.takes_input()) return;
    tend_later(stream);
    if (status == Status::kFailed) return fail(stream, Failure::kHandshake, stream.session.failure());
    if (status == Status::kEnded) return abandon(stream);
    if (status == Status::kWantsInput && stream.allowance_bytes == 0) {
      return fail(stream, Failure::kTooLong, "its handshake was too long");
    }
    stream.held_input.insert(0, std::exchange(stream.handshake_input, {}));
    status == Status::kDone ? establish(stream) : go_on_with_handshake(stream);
  }

  void establish(Stream& stream) {
    stream.established = true;
    leave_handshakes(stream);
    if (stream.generation != generation_) check_client_again(stream);
    if (stream.blocked) events_->on_writable(stream.id);
    decrypt(stream, std::exchange(stream.held_input, {}));
    if (stream.held_end && stream.takes_input()) end_input(stream, *stream.held_end);
    update_pause(stream);
  }

  void check_client_again(Stream& stream) {
    offload(
        stream, [](Stream& stream, const Credentials& credentials) { return stream.session.objection_of(credentials); },
        [this](Stream& stream, const std::string& objection) {
          if (objection.empty() || !stream.takes_input()) return;
          fail(stream, Failure::kRevoked, "its certificate is no longer trusted: " + objection);
        });
  }

  void leave_handshakes(Stream& stream) {
    if (stream.place_in_handshakes) handshakes_.erase(*std::exchange(stream.place_in_handshakes, std::nullopt));
  }

  void decrypt(Stream& stream, std::string_view input) {
    for (Status status = Status::kDone; status == Status::kDone && stream.takes_input();) {
      std::size_t filled = 0;
      status = stream.session.decrypt(input, plaintext_, filled);
      if (filled > 0) events_->on_data(stream.id, {plaintext_.data(), filled});
      if (status == Status::kEnded) end_input(stream, false);
      if (status == Status::kFailed) fail(stream, Failure::kBadRecord, stream.session.failure());
    }
  }

  void abandon(Stream& stream) { fail(stream, Failure::kAbandoned, "it left during its handshake"); }

  void fail(Stream& stream, Failure failure, std::string_view cause) {
    service_.failures.add(failure, stream.remote, cause);
    end_input(stream, true);
  }

  void end_input(Stream& stream, bool failed) {
    stream.input_over = true;
    stream.failed |= failed;
    leave_handshakes(stream);
    update_pause(stream);
    tend_later(stream);
  }

  void set_paused(StreamId id, bool paused) {
    if (!streams_[id]) return paused ? inner_->pause(id) : inner_->resume(id);
    streams_[id]->paused = paused;
    update_pause(*streams_[id]);
  }

  // After a failure nothing is read, so that a flood costs nothing while the shard finishes with the stream.
  void update_pause(Stream& stream) {
    const bool wanted = stream.paused || stream.failed || stream.held_input.size() >= kRecordBytes;
    if (std::exchange(stream.inner_paused, wanted) == wanted) return;
    wanted ? inner_->pause(stream.id) : inner_->resume(stream.id);
  }

  void stage(Send& send) {
    Stream* const stream = streams_[send.stream].get();
    if (stream != nullptr) {
      if (stream->established && !stream->failed && stream->session.unsent().empty() &&
          !stream->session.encrypt(send.parts, send.taken, std::min(send.bytes - send.taken, kRoundBytes))) {
        fail(*stream, Failure::kBadRecord, stream->session.failure());
      }
      send.failed = stream->failed;
      stream->blocked = true;  // until transmit() finds otherwise
      if (send.failed || !stream->established) return;
      staged_bytes_ += stream->session.unsent().size();
    }
    staged_.push_back(&send);
    if (staged_bytes_ >= kBatchBytes) transmit();
  }

  static Send ciphertext_of(const Stream& stream, iovec& part) {
    const std::string_view bytes = stream.session.unsent();
    part = {const_cast<char*>(bytes.data()), bytes.size()};
    return {stream.id, {&part, 1}, bytes.size()};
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
      send.taken += stream != nullptr ? stream->session.note_sent(result.taken) : result.taken;
      if (stream == nullptr) continue;
      stream->blocked = send.taken < send.bytes;
      if (stream->blocked && !result.failed && result.taken == result.bytes) unfinished_.push_back(&send);
    }
    staged_.clear();
    staged_bytes_ = 0;
  }

  void tend_later(Stream& stream) {
    if (!std::exchange(stream.awaits_tending, true)) to_tend_.push_back(stream.shared_from_this());
  }

  // What cannot be done inside the inner transport's callbacks, because it sends or must follow a send.
  void tend(Stream& stream) {
    if (stream.input_over && !stream.closed && !std::exchange(stream.told_end, true)) {
      events_->on_end(stream.id, stream.failed);
    }
    stream.awaits_tending = false;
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
    if (stream.at_worker || (stream.established && stream.blocked)) return true;
    if (stream.established && !stream.failed && (stream.closed || stream.ending_output)) stream.session.say_goodbye();
    iovec part;
    Send send = ciphertext_of(stream, part);
    if (send.bytes == 0) return true;
    inner_->send({&send, 1});
    stream.session.note_sent(send.taken);
    return send.failed || send.taken == send.bytes;
  }

  const std::unique_ptr<Transport> inner_;
  Service& service_;
  StreamEvents* events_ = nullptr;
  Instant now_;
  std::uint64_t generation_ = 0;

  std::vector<StreamPointer> streams_;  // null for a plain one
  std::list<Stream*> handshakes_;       // oldest first
  std::vector<StreamPointer> to_tend_;
  MpscQueue<std::function<void()>> from_worker_;  // one for each job
  std::vector<char> ciphertext_ = std::vector<char>(4 * kReadBudgetBytes);
  std::vector<char> plaintext_ = std::vector<char>(kReadBudgetBytes + kRecordBytes);

  // Of one send().
  std::vector<Send*> staged_;
  std::size_t staged_bytes_ = 0;
  std::vector<Send*> unfinished_;
  std::vector<Send*> round_;
  std::vector<Send> inner_sends_;
  std::vector<iovec> inner_parts_;
};

}  // namespace

std::unique_ptr<Transport> wrap(std::unique_ptr<Transport> inner, Service& service) {
  return std::make_unique<TlsTransport>(std::move(inner), service);
}

}  // namespace mx::dataplane::tls
