#include "dataplane/transport/source_set.h"

#include <deque>

#include "proto/invariant.h"

namespace mx::dataplane {
namespace {

// The sources' stream numbers are interleaved: of N sources, number n of source s is n * N + s.
class SourceSet final : public Transport {
 public:
  explicit SourceSet(std::vector<std::unique_ptr<Source>> sources)
      : count_(sources.size()), watched_(count_ * Source::kWatchedDescriptors) {
    for (auto& source : sources) members_.emplace_back(*this, members_.size(), std::move(source));
  }

  void start(StreamEvents& events) override {
    events_ = &events;
    for (Member& member : members_) member.source->start(member);
  }

  bool poll(Instant now) override {
    bool worked = false;
    for (Member& member : members_) worked |= member.source->poll(now);
    return worked;
  }

  void wait(Duration timeout) override {
    std::fill(watched_.begin(), watched_.end(), kNotWatched);
    for (Member& member : members_) timeout = member.source->begin_wait(timeout, member.watched());
    sleep_on(watched_, timeout);
    for (Member& member : members_) member.source->end_wait(member.watched());
  }

  void wake() override { members_.front().source->wake(); }

  void send(std::span<Send> sends) override {
    for (Member& member : members_) {
      batch_.clear();
      for (const Send& send : sends) {
        if (send.stream % count_ == member.index) batch_.emplace_back(send).stream = inner(send.stream);
      }
      if (batch_.empty()) continue;
      member.source->send(batch_);
      auto result = batch_.begin();
      for (Send& send : sends) {
        if (send.stream % count_ != member.index) continue;
        send.taken = result->taken;
        send.begun = result->begun;
        send.failed = result++->failed;
      }
    }
  }

  void stop_reading(StreamId stream) override { source_of(stream).stop_reading(inner(stream)); }
  void resume_reading(StreamId stream) override { source_of(stream).resume_reading(inner(stream)); }
  void shutdown_output(StreamId stream) override { source_of(stream).shutdown_output(inner(stream)); }
  void close(StreamId stream) override { source_of(stream).close(inner(stream)); }
  bool is_dead(StreamId stream) override { return source_of(stream).is_dead(inner(stream)); }
  HeldMemory held_memory(StreamId stream) override { return source_of(stream).held_memory(inner(stream)); }

  std::size_t unacknowledged_bytes(StreamId stream) override {
    return source_of(stream).unacknowledged_bytes(inner(stream));
  }

  bool send_descriptor(StreamId stream, std::string_view bytes, int descriptor) override {
    return source_of(stream).send_descriptor(inner(stream), bytes, descriptor);
  }

  void limit_reads(std::size_t max_bytes) override {
    for (Member& member : members_) member.source->limit_reads(max_bytes);
  }

  void stop_accepting() override {
    for (Member& member : members_) member.source->stop_accepting();
  }

  std::uint64_t accept_failures() const override {
    std::uint64_t failures = 0;
    for (const Member& member : members_) failures += member.source->accept_failures();
    return failures;
  }

 private:
  struct Member final : StreamEvents {
    Member(SourceSet& set, StreamId index, std::unique_ptr<Source> source)
        : set(set), index(index), source(std::move(source)) {}

    StreamId outer(StreamId stream) const { return stream * set.count_ + index; }
    Source::Watched watched() const {
      return Source::Watched(&set.watched_[index * Source::kWatchedDescriptors], Source::kWatchedDescriptors);
    }

    void on_open(StreamId stream, const proto::SocketAddress& remote, Listener listener) override {
      set.events_->on_open(outer(stream), remote, listener);
    }
    std::span<char> input_space(StreamId stream) override { return set.events_->input_space(outer(stream)); }
    void on_data(StreamId stream, std::string_view bytes) override { set.events_->on_data(outer(stream), bytes); }
    void on_end(StreamId stream, bool failed) override { set.events_->on_end(outer(stream), failed); }
    void on_writable(StreamId stream) override { set.events_->on_writable(outer(stream)); }

    SourceSet& set;
    const StreamId index;
    const std::unique_ptr<Source> source;
  };

  Source& source_of(StreamId stream) { return *members_[stream % count_].source; }
  StreamId inner(StreamId stream) const { return stream / count_; }

  const StreamId count_;
  std::deque<Member> members_;
  StreamEvents* events_ = nullptr;
  std::vector<pollfd> watched_;
  std::vector<Send> batch_;
};

}  // namespace

std::unique_ptr<Transport> combine(std::vector<std::unique_ptr<Source>> sources) {
  MX_INVARIANT(!sources.empty());
  if (sources.size() == 1) return std::move(sources.front());
  return std::make_unique<SourceSet>(std::move(sources));
}

}  // namespace mx::dataplane
