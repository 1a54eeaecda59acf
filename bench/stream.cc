// A stream of events from one producer to its consumers, flat out or at a fixed rate. Generator thread.
#include <fmt/core.h>

#include <bit>
#include <limits>
#include <stdexcept>

#include "bench/connections.h"
#include "bench/ledger.h"
#include "bench/payload.h"
#include "bench/runs.h"

namespace mxbench {
namespace {

// The producer's frames, built ahead so that sending one costs the generator nothing but the system call.
class FrameRing {
 public:
  FrameRing(const Workload& workload, Driver& driver, std::uint32_t slots)
      : workload_(workload), driver_(driver), slots_(slots), payloads_(workload.payload_bytes) {
    frame_bytes_ = build(0).size();
    if (frame_bytes_ * slots_ > std::uint64_t{4} << 30U) {
      throw std::runtime_error("the frames would take more than 4 GiB: lower --size, --window or --keys");
    }
    bytes_.reserve(frame_bytes_ * slots_);
    for (; built_ < slots_; ++built_) {
      bytes_ += build(built_);
    }
  }

  [[nodiscard]] std::size_t frame_bytes() const { return frame_bytes_; }

  // The frames of up to `count` messages from number `first` on; fewer where the ring ends.
  std::string_view frames(std::uint64_t first, std::uint64_t count) {
    const std::uint64_t slot = first % slots_;
    count = std::min(count, slots_ - slot);
    for (; workload_.new_keys && built_ < first + count; ++built_) {
      bytes_.replace(built_ % slots_ * frame_bytes_, frame_bytes_, build(built_));
    }
    return std::string_view(bytes_).substr(slot * frame_bytes_, count * frame_bytes_);
  }

 private:
  const std::string& build(std::uint64_t number) {
    std::string key;
    if (workload_.keyed()) {
      const std::uint64_t key_number = workload_.new_keys ? number : number % workload_.keys;
      key = make_key(static_cast<std::uint32_t>(key_number % std::max(workload_.patterns, 1U)), key_number);
    }
    frame_.clear();
    driver_.append_event(frame_, key, payloads_.make({Mark::kEvent, number % slots_}));
    return frame_;
  }

  const Workload& workload_;
  Driver& driver_;
  std::uint64_t slots_;
  Payloads payloads_;
  std::size_t frame_bytes_ = 0;
  std::uint64_t built_ = 0;
  std::string frame_;
  std::string bytes_;
};

class Stream final : private Connections::Reader {
 public:
  Stream(const Workload& workload, Link& link)
      : workload_(workload),
        link_(link),
        driver_(make_driver(workload)),
        connections_(link, *driver_, workload),
        payloads_(workload.payload_bytes),
        copies_(workload.whom == Whom::kAll ? workload.consumers : 1),
        slots_(std::bit_ceil(std::max({window_of(workload), workload.keys, workload.types}))),
        ring_(workload, *driver_, slots_),
        ledger_(slots_, workload.consumers, copies_),
        consumers_(workload.consumers) {}

  Result run(Meter& meter) {
    const std::uint32_t stalled = workload_.stalled.value_or(0);
    producer_ = connections_.open(Role::kProducer, 1);
    connections_.open(Role::kIdle, workload_.spacers);
    const Link::Id first_consumer = connections_.open(Role::kConsumer, workload_.consumers + stalled);
    for (std::uint32_t index = 0; index < stalled; ++index) {
      link_.mute(first_consumer + workload_.consumers + index);
    }
    probe();
    Result result;
    result.frame_bytes = ring_.frame_bytes();
    connections_.open_idle(meter, result);
    if (workload_.stalled) {
      fill_stalled_sockets();
    }
    if (workload_.fresh != Fresh::kNo) {  // However short the run, the broker holds every key.
      Result discarded;
      run_phase({.messages = slots_, .window = window_of(workload_)}, discarded);
    }
    warm_up_and_measure(workload_, meter, result, [this](Seconds duration, Result& into) {
      const Plan flat_out{.duration = duration, .window = window_of(workload_)};
      Plan paced{.messages = static_cast<std::uint64_t>(std::ceil(workload_.rate * duration.count())),
                 .rate = workload_.rate,
                 .window = flat_out.window};
      if (workload_.stops_when_behind) paced.duration = 2 * duration;
      run_phase(workload_.rate > 0 ? paced : flat_out, into);
    });
    return result;
  }

 private:
  // A phase sends until either limit is reached.
  struct Plan {
    Seconds duration = Seconds::max();
    std::uint64_t messages = std::numeric_limits<std::uint64_t>::max();
    double rate = 0;
    std::uint64_t window = 0;
  };

  struct Consumer {
    bool probed = false;
    std::uint32_t until_full_check = 0;  // Events that may still be recognised by their stamp alone.
    std::size_t unseen_bytes = 0;        // Of the event in `slot`, whose stamp has been read.
    std::uint64_t slot = 0;
  };

  static constexpr std::size_t kSendBytes = std::size_t{256} * 1024;
  static constexpr std::uint32_t kFullCheckInterval = 256;

  // Not every system acknowledges a subscription, so the stream starts once a probe has reached every consumer.
  void probe() {
    const auto start = Clock::now();
    const std::uint32_t last_pattern = std::max(workload_.patterns, 1U) - 1;
    std::uint64_t sent = 0;
    while (!std::all_of(consumers_.begin(), consumers_.end(), [](const Consumer& each) { return each.probed; })) {
      const Seconds waited = Clock::now() - start;
      if (waited > workload_.patience) {
        throw std::runtime_error(fmt::format("some consumer got no message in {} s", workload_.patience.count()));
      }
      if (waited > sent * std::chrono::microseconds(500)) {
        std::string frame;
        driver_->append_event(frame, workload_.keyed() ? make_key(last_pattern, sent) : "",
                              payloads_.make({Mark::kProbe, sent}));
        connections_.send(producer_, frame);
        ++sent;
      }
      connections_.turn(*this);
    }
  }

  // A consumer is stalled for the broker only once the kernel's buffers, 4 MiB and a little by default, are full.
  void fill_stalled_sockets() {
    constexpr std::size_t kFillBytes = std::size_t{12} << 20U;
    Result discarded;
    run_phase({.messages = kFillBytes / workload_.payload_bytes + 1, .window = window_of(workload_)}, discarded);
  }

  void run_phase(const Plan& plan, Result& result) {
    plan_ = plan;
    result_ = &result;
    first_ = ledger_.sent();
    start_ = Clock::now();
    auto now = start_;
    auto last_work = start_;
    for (bool sending = plan.duration > Seconds::zero(); sending || ledger_.in_flight() > 0;) {
      const bool produced = sending && produce(now - start_);
      const bool consumed = connections_.turn(*this);
      ledger_.settle();
      const auto turn_start = std::exchange(now, Clock::now());
      if (produced || consumed) {
        result.generator_busy += now - turn_start;
      }
      if (produced || ledger_.in_flight() == 0) {
        last_work = now;
      } else if (now - last_work > workload_.patience) {
        throw std::runtime_error(fmt::format("lost: {} of {} deliveries did not come in {} s", ledger_.missing(),
                                             ledger_.sent() * copies_, workload_.patience.count()));
      }
      // A phase that is over before the socket took anything would have no figures.
      const Seconds limit = ledger_.sent() > first_ ? plan.duration : std::max(plan.duration, workload_.patience);
      sending = now - start_ < limit && ledger_.sent() - first_ < plan.messages;
    }
    result.messages = ledger_.sent() - first_;
    result.deliveries = result.messages * copies_;
  }

  // Sends what is due and fits the window. Returns whether there was any.
  bool produce(Seconds elapsed) {
    const std::uint64_t sent = ledger_.sent() - first_;
    const std::uint64_t room = plan_.window - ledger_.in_flight();
    const std::uint64_t burst =
        std::max<std::uint64_t>(std::min(kSendBytes / ring_.frame_bytes(), plan_.window / 2), 1);
    std::uint64_t count = std::min({plan_.messages - sent, room, burst});
    if (plan_.rate > 0) {
      count = std::min(count, static_cast<std::uint64_t>(elapsed.count() * plan_.rate) + 1 - sent);
    } else if (room < burst) {
      return false;  // Small writes would cost the generator and the broker more for each message.
    }
    if (count == 0) {
      return false;
    }
    count = connections_.send_some(producer_, ring_.frames(ledger_.sent(), count), ring_.frame_bytes());
    ledger_.add_sent(count);
    return count > 0;
  }

  std::size_t read(Link::Id id, Peer peer, std::string_view input) override {
    if (peer.role != Role::kConsumer) {
      return connections_.decode(id, input).size;
    }
    if (plan_.rate > 0) {
      read_at_ = Clock::now() - start_;
    }
    const std::size_t done = read_stamps(peer.index, input);
    return done > 0 ? done : read_in_full(id, peer.index, input);
  }

  // Events all have one size, so the next stamp is at a known place. Finding it there is the same work whatever the
  // system's framing. Anything else, and one event in kFullCheckInterval, is left to read_in_full().
  std::size_t read_stamps(std::uint32_t index, std::string_view input) {
    Consumer& consumer = consumers_[index];
    std::size_t done = 0;
    while (consumer.unseen_bytes > 0 || expect_event(consumer, input.substr(done))) {
      const std::size_t seen = std::min(consumer.unseen_bytes, input.size() - done);
      done += seen;
      consumer.unseen_bytes -= seen;
      if (consumer.unseen_bytes > 0) {
        break;
      }
      arrived(index, consumer.slot);
    }
    return done;
  }

  bool expect_event(Consumer& consumer, std::string_view input) const {
    if (consumer.until_full_check == 0 || input.size() < stamp_offset_ + sizeof(Stamp)) {
      return false;
    }
    const Stamp stamp = Stamp::at(&input[stamp_offset_]);
    if (stamp.mark != Mark::kEvent) {
      return false;
    }
    --consumer.until_full_check;
    consumer.unseen_bytes = event_bytes_;
    consumer.slot = stamp.number;
    return true;
  }

  std::size_t read_in_full(Link::Id id, std::uint32_t index, std::string_view input) {
    const Unit unit = connections_.decode(id, input);
    if (unit.kind != Unit::Kind::kMessage) {
      return unit.size;
    }
    const Stamp stamp = payloads_.verify(unit.bytes);
    if (stamp.mark == Mark::kProbe) {
      consumers_[index].probed = true;
    } else {
      event_bytes_ = unit.size;
      stamp_offset_ = static_cast<std::size_t>(unit.bytes.data() - input.data());
      consumers_[index].until_full_check = kFullCheckInterval - 1;
      arrived(index, stamp.number);
    }
    return unit.size;
  }

  void arrived(std::uint32_t consumer, std::uint64_t slot) {
    const std::uint64_t number = ledger_.add_arrival(consumer, slot);
    if (plan_.rate > 0) {
      // From when it was due, not from when it was sent: a broker that holds the producer up is charged for it.
      const Seconds due(static_cast<double>(number - first_) / plan_.rate);
      result_->latency_ns.add(to_nanoseconds(read_at_ - due));
    }
  }

  const Workload& workload_;
  Link& link_;
  std::unique_ptr<Driver> driver_;
  Connections connections_;
  Payloads payloads_;
  std::uint32_t copies_;
  std::uint32_t slots_;
  FrameRing ring_;
  Ledger ledger_;
  std::vector<Consumer> consumers_;
  Link::Id producer_ = 0;

  // The shape of a delivered event, as last decoded in full.
  std::size_t event_bytes_ = 0;
  std::size_t stamp_offset_ = 0;

  // The phase under way.
  Plan plan_;
  Result* result_ = nullptr;
  std::uint64_t first_ = 0;
  Clock::time_point start_;
  Seconds read_at_{};
};

}  // namespace

Result run_stream(const Workload& workload, Link& link, Meter& meter) { return Stream(workload, link).run(meter); }

}  // namespace mxbench
