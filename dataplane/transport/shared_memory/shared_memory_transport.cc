// The shard's thread.
#include "dataplane/transport/shared_memory/shared_memory_transport.h"

#include <sys/random.h>

#include <deque>
#include <vector>

#include "dataplane/transport/running_time.h"
#include "dataplane/transport/shared_memory/peer_rings.h"

namespace mx::dataplane {
namespace {

// Beyond a few, a ring that is quiet this long is left to its bell, so that a turn looks at the active ones only.
constexpr std::size_t kAlwaysWatchedRings = 16;
constexpr Duration kWatchedWhileQuiet = std::chrono::microseconds(100);
// A pair of rings that moves less than a page in this time gives up its pages.
constexpr Duration kQuietBeforeTrim = std::chrono::seconds(1);
constexpr std::size_t kQuietBytes = 4096;
// For those that have connected to the local listener, and shown no secret yet.
constexpr Duration kSecretPatience = std::chrono::seconds(5);

constexpr StreamId kNoStream = UINT32_MAX;

class SharedMemoryTransport final : public Transport, StreamEvents {
 public:
  SharedMemoryTransport(std::unique_ptr<Transport> inner, std::string socket_name, RingAllowance& allowance)
      : inner_(std::move(inner)), socket_name_(std::move(socket_name)), allowance_(allowance) {}

  void start(StreamEvents& events) override {
    events_ = &events;
    inner_->start(*this);
  }

  bool poll(Instant now) override {
    now_ = time_.advance(now);
    bool worked = inner_->poll(now);
    worked |= serve_watched();
    while (!callers_.empty() &&
           (now_ >= callers_.front().due || callers_.size() > allowance_.most_callers_of_a_shard()))
      dismiss_oldest_caller();
    if (!trims_.empty() && now_ >= trims_.front().due) trim_oldest();
    if (to_wake_.empty()) return worked;
    send({});
    return true;  // that may have collected input
  }

  void wait(Duration timeout) override {
    if (has_news_) return;
    for (; !watched_.empty(); watched_.pop_back()) {
      Stream& stream = streams_[watched_.back()];
      if (!leave_to_bell(stream)) return;
      stream.is_watched = false;
    }
    if (!trims_.empty()) timeout = std::min(timeout, trims_.front().due - now_);
    time_.will_sleep(timeout);
    inner_->wait(timeout);
  }

  void send(std::span<Send> sends) override {
    const auto goes_by_ring = [&](const Send& send) { return writes_ring(streams_[send.stream]); };
    if (to_wake_.empty() && std::ranges::none_of(sends, goes_by_ring)) {
      if (!sends.empty()) inner_->send(sends);
      for (const Send& send : sends) note_sent(send);
      return;
    }
    batch_.clear();
    for (Send& send : sends) goes_by_ring(send) ? write_ring(send) : batch_.push_back(send);
    add_bells_to_batch();
    if (batch_.empty()) return;
    inner_->send(batch_);
    auto result = batch_.begin();
    for (Send& send : sends) {
      if (!goes_by_ring(send)) note_sent(send = *result++);
    }
  }

  void stop_reading(StreamId id) override {
    Stream& stream = streams_[id];
    if (!reads_ring(stream) && !std::exchange(stream.inner_is_paused, true)) inner_->stop_reading(id);
    stream.is_paused = true;
  }

  void resume_reading(StreamId id) override {
    Stream& stream = streams_[id];
    stream.is_paused = false;
    if (std::exchange(stream.inner_is_paused, false)) inner_->resume_reading(id);
    if (stream.upgrade != nullptr) watch(id);
  }

  void close(StreamId id) override {
    if (streams_[id].upgrade != nullptr) close_bell(*streams_[id].upgrade);
    forget(id);
    inner_->close(id);
  }

  HeldMemory held_memory(StreamId id) override {
    HeldMemory held = inner_->held_memory(id);
    if (streams_[id].upgrade != nullptr) held.other_bytes += RingAllowance::kBytesOfAPeer;
    return held;
  }

  std::optional<RingOffer> offer_rings(StreamId id) override {
    auto secrets = std::make_unique<Secrets>();
    if (getrandom(secrets.get(), sizeof(Secrets), GRND_NONBLOCK) != sizeof(Secrets)) return std::nullopt;
    std::memcpy(secrets->of_peer.data(), &id, sizeof id);
    const Secrets& kept = *(streams_[id].secrets = std::move(secrets));
    return RingOffer{socket_name_, {kept.of_peer.data(), kept.of_peer.size()}, {kept.proof.data(), kept.proof.size()}};
  }

  void limit_reads(std::size_t max_bytes) override { inner_->limit_reads(read_limit_bytes_ = max_bytes); }
  bool is_dead(StreamId id) override { return inner_->is_dead(id); }
  std::size_t unacknowledged_bytes(StreamId id) override { return inner_->unacknowledged_bytes(id); }
  void shutdown_output(StreamId id) override { inner_->shutdown_output(id); }
  void wake() override { inner_->wake(); }
  void stop_accepting() override { inner_->stop_accepting(); }
  std::uint64_t accept_failures() const override { return inner_->accept_failures(); }

 private:
  struct Secrets {
    std::array<char, proto::kRingSecretBytes> of_peer;  // it begins with its stream's number
    std::array<char, proto::kRingProofBytes> proof;
  };

  struct Upgrade {
    PeerRings rings;
    StreamId bell;                                    // none once it has ended
    std::optional<std::uint64_t> input_starts_after;  // once the peer has said so
    std::optional<std::uint64_t> input_ends_at;       // what is written after the end is not read
    bool writes_ring = false;
    bool is_faulty = false;
    bool end_is_told = false;
    bool is_to_wake = false;
    bool is_to_trim = false;
    Duration active_at{};
  };

  // Of `inner`: a peer's, or a bell.
  struct Stream {
    std::uint64_t received_bytes = 0;
    std::uint64_t sent_bytes = 0;
    std::uint32_t generation = 0;
    StreamId owner = kNoStream;  // of a bell that has shown a secret
    bool is_bell = false;
    bool is_watched = false;
    bool is_blocked = false;
    bool is_paused = false;
    bool inner_is_paused = false;
    std::optional<bool> inner_failed;  // once it has ended
    std::unique_ptr<Secrets> secrets;
    std::unique_ptr<Upgrade> upgrade;
  };

  struct Appointment {
    StreamId stream;
    std::uint32_t generation;
    Duration due;
    std::uint64_t moved_bytes = 0;
  };

  static bool writes_ring(const Stream& stream) { return stream.upgrade != nullptr && stream.upgrade->writes_ring; }
  static bool reads_ring(const Stream& stream) {
    return stream.upgrade != nullptr && stream.upgrade->input_starts_after == stream.received_bytes &&
           !stream.is_paused && !stream.upgrade->end_is_told;
  }

  static bool awaits_room(const Stream& stream) { return writes_ring(stream) && stream.is_blocked; }
  // Asks the peer to ring. False when what it would ring for has happened.
  static bool leave_to_bell(Stream& stream) {
    return (!reads_ring(stream) || stream.upgrade->rings.input.announce_sleep()) &&
           (!awaits_room(stream) || stream.upgrade->rings.output.announce_wait());
  }

  void forget(StreamId id) {
    streams_[id] = {.generation = streams_[id].generation + 1, .is_watched = streams_[id].is_watched};
  }

  void on_open(StreamId id, const proto::SocketAddress& remote, Listener listener) override {
    if (id >= streams_.size()) streams_.resize(id + 1);
    if (listener != Listener::kLocal) return events_->on_open(id, remote, listener);
    streams_[id].is_bell = true;
    callers_.push_back({id, streams_[id].generation, now_ + kSecretPatience});
  }

  std::span<char> input_space(StreamId id) override {
    return streams_[id].is_bell ? bell_input_ : events_->input_space(id);
  }

  void on_data(StreamId id, std::string_view bytes) override {
    Stream& stream = streams_[id];
    if (stream.is_bell) return stream.owner != kNoStream ? watch(stream.owner) : take_secret(id, bytes);
    stream.received_bytes += bytes.size();
    if (stream.upgrade != nullptr) watch(id);
    events_->on_data(id, bytes);
  }

  void on_end(StreamId id, bool failed) override {
    Stream& stream = streams_[id];
    if (const StreamId owner = stream.owner; owner != kNoStream) {
      close_bell(*streams_[owner].upgrade);
      return watch(owner);
    }
    if (stream.is_bell) return close(id);
    stream.secrets.reset();
    stream.inner_failed = failed;
    stream.upgrade != nullptr ? watch(id) : events_->on_end(id, failed);
  }

  void on_writable(StreamId id) override {
    if (!streams_[id].is_bell && !writes_ring(streams_[id])) events_->on_writable(id);
  }

  // A wrong secret uses nothing up, or anyone could keep every peer on TCP. Comparing takes the same time for each.
  void take_secret(StreamId bell, std::string_view shown) {
    StreamId id = kNoStream;
    if (shown.size() == proto::kRingSecretBytes) std::memcpy(&id, shown.data(), sizeof id);
    if (id >= streams_.size() || streams_[id].secrets == nullptr) return close(bell);
    unsigned difference = 0;
    for (std::size_t index = 0; index < shown.size(); ++index)
      difference |= shown[index] ^ streams_[id].secrets->of_peer[index];
    if (difference != 0) return close(bell);

    const std::unique_ptr<Secrets> secrets = std::move(streams_[id].secrets);
    std::shared_ptr<void> credit = allowance_.borrow();
    const Descriptor file = credit != nullptr ? proto::make_ring_file() : Descriptor();
    proto::MappedRings memory = file ? proto::map_rings(file.get()) : nullptr;
    if (memory == nullptr ||
        !inner_->send_descriptor(bell, {secrets->proof.data(), secrets->proof.size()}, file.get())) {
      ++allowance_.refusals;
      return close(bell);
    }
    streams_[bell].owner = id;
    streams_[id].upgrade.reset(new Upgrade{{std::move(memory), std::move(credit)}, bell});
  }

  void dismiss_oldest_caller() {
    const Appointment caller = callers_.front();
    callers_.pop_front();
    const Stream& stream = streams_[caller.stream];
    if (stream.generation == caller.generation && stream.owner == kNoStream) close(caller.stream);
  }

  void close_bell(Upgrade& upgrade) {
    if (upgrade.bell != kNoStream) close(std::exchange(upgrade.bell, kNoStream));
  }

  void watch(StreamId id) {
    Stream& stream = streams_[id];
    stream.upgrade->active_at = now_;
    has_news_ = true;
    if (std::exchange(stream.is_watched, true)) return;
    watched_.push_back(id);
    stream.upgrade->rings.input.withdraw_sleep();
  }

  bool serve_watched() {
    has_news_ = false;
    bool worked = false;
    for (std::size_t index = 0; index < watched_.size();) {
      Stream& stream = streams_[watched_[index]];
      const bool served = stream.upgrade != nullptr && serve(watched_[index], stream, *stream.upgrade);
      worked |= served;
      const bool is_active =
          (reads_ring(stream) || awaits_room(stream)) &&
          (watched_.size() <= kAlwaysWatchedRings || now_ - stream.upgrade->active_at < kWatchedWhileQuiet);
      if (served || is_active || !leave_to_bell(stream)) {
        ++index;
        continue;
      }
      stream.is_watched = false;
      watched_[index] = watched_.back();
      watched_.pop_back();
    }
    return worked;
  }

  // Returns whether it did something. An event may close the stream, and so end the upgrade.
  bool serve(StreamId id, Stream& stream, Upgrade& upgrade) {
    if (upgrade.is_faulty) return events_->on_bad_ring(id), true;
    if (!upgrade.input_starts_after) return await_start(id, stream, upgrade);
    if (!upgrade.writes_ring && !stream.is_blocked) {
      upgrade.writes_ring = true;
      upgrade.rings.output.start_after(stream.sent_bytes);
      wake_peer(id);
    }
    if (awaits_room(stream) && (upgrade.bell == kNoStream || upgrade.rings.output.is_worth_trying())) {
      stream.is_blocked = false;
      events_->on_writable(id);
      if (stream.upgrade != nullptr) serve_input(id, stream, upgrade);
      return true;
    }
    return serve_input(id, stream, upgrade);
  }

  bool serve_input(StreamId id, Stream& stream, Upgrade& upgrade) {
    if (!upgrade.input_ends_at && (stream.inner_failed || upgrade.bell == kNoStream))
      upgrade.input_ends_at = upgrade.rings.input.position() + upgrade.rings.input.unread().value_or(0);
    if (stream.received_bytes > *upgrade.input_starts_after) return upgrade.is_faulty = true;
    if (stream.received_bytes < *upgrade.input_starts_after) return stream.inner_failed && tell_end(id, true);
    return reads_ring(stream) && read_ring(id, stream, upgrade);
  }

  // A peer that has not begun by the time that its stream or its bell ends never will.
  bool await_start(StreamId id, Stream& stream, Upgrade& upgrade) {
    if ((upgrade.input_starts_after = upgrade.rings.input.starts_after())) return events_->on_rings(id), true;
    if (upgrade.bell != kNoStream && !stream.inner_failed) return false;
    close_bell(upgrade);
    stream.upgrade.reset();
    if (stream.inner_failed) events_->on_end(id, *stream.inner_failed);
    return true;
  }

  bool tell_end(StreamId id, bool failed) {
    if (std::exchange(streams_[id].upgrade->end_is_told, true)) return false;
    events_->on_end(id, failed);
    return true;
  }

  bool read_ring(StreamId id, Stream& stream, Upgrade& upgrade) {
    const std::optional<std::size_t> unread = upgrade.rings.input.unread();
    if (!unread) return upgrade.is_faulty = true;
    const std::uint64_t left_bytes = upgrade.input_ends_at.value_or(UINT64_MAX) - upgrade.rings.input.position();
    if (*unread == 0 || left_bytes == 0)
      return upgrade.input_ends_at && tell_end(id, stream.inner_failed.value_or(false));
    const std::span<char> space = events_->input_space(id);
    const std::size_t size = upgrade.rings.input.read(
        space.first(std::min({space.size(), read_limit_bytes_, kReadBudgetBytes, left_bytes})));
    if (upgrade.rings.input.take_waiter()) wake_peer(id);
    note_moved(id, upgrade);
    events_->on_data(id, {space.data(), size});
    return true;
  }

  // The ring is watched afterwards, since a peer that was written to often answers.
  void write_ring(Send& send) {
    Stream& stream = streams_[send.stream];
    Upgrade& upgrade = *stream.upgrade;
    watch(send.stream);
    send.taken = 0;
    if ((send.failed = upgrade.bell == kNoStream)) return;
    const std::optional<std::size_t> taken = upgrade.rings.output.write(send.parts, send.bytes);
    upgrade.is_faulty |= !taken;
    send.taken = taken.value_or(0);
    stream.is_blocked = send.taken < send.bytes;
    if (send.taken > 0 && upgrade.rings.output.take_sleeper()) wake_peer(send.stream);
    note_moved(send.stream, upgrade);
  }

  // Output moves to the ring only after a whole send, since TLS has encrypted the rest of one that was short.
  void note_sent(const Send& send) {
    Stream& stream = streams_[send.stream];
    stream.sent_bytes += send.taken;
    stream.is_blocked = send.taken < send.bytes;
    if (stream.upgrade != nullptr) watch(send.stream);
  }

  void wake_peer(StreamId id) {
    if (!std::exchange(streams_[id].upgrade->is_to_wake, true)) to_wake_.push_back(id);
  }

  // A bell that takes no more has rung already.
  void add_bells_to_batch() {
    for (const StreamId id : to_wake_) {
      Upgrade* const upgrade = streams_[id].upgrade.get();
      if (upgrade != nullptr && std::exchange(upgrade->is_to_wake, false) && upgrade->bell != kNoStream)
        batch_.push_back({upgrade->bell, {&bell_part_, 1}, 1});
    }
    to_wake_.clear();
  }

  void note_moved(StreamId id, Upgrade& upgrade) {
    upgrade.active_at = now_;
    if (upgrade.is_to_trim || !upgrade.rings.has_pages_to_give_up()) return;
    upgrade.is_to_trim = true;
    trims_.push_back({id, streams_[id].generation, now_ + kQuietBeforeTrim, upgrade.rings.moved_bytes()});
  }

  // One in a turn, since it takes up to a tenth of a millisecond.
  void trim_oldest() {
    const Appointment trim = trims_.front();
    trims_.pop_front();
    Stream& stream = streams_[trim.stream];
    if (stream.generation != trim.generation) return;
    Upgrade& upgrade = *stream.upgrade;
    if (upgrade.rings.moved_bytes() - trim.moved_bytes < kQuietBytes && upgrade.rings.give_up_pages())
      wake_peer(trim.stream);
    upgrade.is_to_trim = false;
    note_moved(trim.stream, upgrade);
  }

  const std::unique_ptr<Transport> inner_;
  const std::string socket_name_;
  RingAllowance& allowance_;
  StreamEvents* events_ = nullptr;
  RunningTime time_;
  Duration now_{};
  std::size_t read_limit_bytes_ = SIZE_MAX;

  std::vector<Stream> streams_;
  std::vector<StreamId> watched_;
  bool has_news_ = false;  // for serve(), since it last ran
  std::vector<StreamId> to_wake_;
  std::vector<Send> batch_;
  std::deque<Appointment> callers_;
  std::deque<Appointment> trims_;
  std::array<char, 64> bell_input_{};
  char bell_byte_ = 0;
  iovec bell_part_{&bell_byte_, 1};
};

}  // namespace

std::unique_ptr<Transport> with_shared_memory(std::unique_ptr<Transport> inner, std::string socket_name,
                                              RingAllowance& allowance) {
  return std::make_unique<SharedMemoryTransport>(std::move(inner), std::move(socket_name), allowance);
}

}  // namespace mx::dataplane
