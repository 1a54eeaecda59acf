// The mixed workload: the feed, flat out, from many senders to consumers with filters. Generator thread.
#include <fmt/core.h>

#include <bitset>
#include <limits>
#include <stdexcept>

#include "bench/connections.h"
#include "bench/feed.h"
#include "bench/feed_ledger.h"
#include "bench/payload.h"
#include "bench/runs.h"

namespace mxbench {
namespace {

class Mixed final : private Connections::Reader {
 public:
  Mixed(const Workload& workload, Link& link)
      : workload_(workload),
        driver_(make_driver(workload)),
        connections_(link, *driver_, workload),
        bursts_(build_feed_bursts(*driver_)),
        window_(workload.window > 0 ? workload.window : kDefaultWindow) {}

  Result run(Meter& meter) {
    first_sender_ = connections_.open(Role::kProducer, Feed::kSenders);
    connections_.open(Role::kIdle, workload_.spacers);
    connections_.open(Role::kConsumer, Feed::kConsumers);
    probe();
    Result result;
    connections_.open_idle(meter, result);
    // However short the run, the broker has seen every key before it.
    Result discarded;
    run_phase(Seconds::max(), Feed::kEvents, discarded);
    warm_up_and_measure(workload_, meter, result, [this](Seconds duration, Result& into) {
      run_phase(duration, std::numeric_limits<std::uint64_t>::max(), into);
    });
    return result;
  }

 private:
  // How a system frames a delivered event. It depends on the payload's size alone.
  struct Framing {
    std::uint32_t stamp_offset = 0;
    std::uint32_t bytes = 0;  // 0 until an event of that size has been decoded.
  };

  static constexpr std::uint32_t kDefaultWindow = 1024;  // About the 512 KiB of payload that a stream has in flight.
  static constexpr std::uint32_t kFullCheckInterval = 256;
  static constexpr std::size_t kMostStampOffset = 128;

  // Not every system acknowledges a subscription, so the feed starts once each consumer's last one has worked.
  void probe() {
    const auto start = Clock::now();
    for (std::uint64_t rounds = 0; !probed_.all(); connections_.turn(*this)) {
      const Seconds waited = Clock::now() - start;
      if (waited > workload_.patience) {
        throw std::runtime_error(fmt::format("some consumer got no message in {} s", workload_.patience.count()));
      }
      if (waited > rounds * std::chrono::milliseconds(2)) {
        ++rounds;
        std::string frames;
        for (std::uint32_t consumer = 0; consumer < Feed::kConsumers; ++consumer) {
          const Topic topic = feed_.topics_of(consumer).back();
          const FeedEvent event{0, static_cast<std::uint8_t>(topic.type), static_cast<std::uint16_t>(topic.family),
                                Feed::kLeastBytes, 0};
          driver_->append_feed_event(frames, event,
                                     payloads_.make({Mark::kProbe, consumer}).substr(0, event.payload_bytes));
        }
        connections_.send(first_sender_, frames);
      }
    }
  }

  // Sends until either limit is reached, and waits for all of it.
  void run_phase(Seconds duration, std::uint64_t messages, Result& result) {
    const std::uint64_t first = ledger_.sent();
    const std::uint64_t deliveries_before = ledger_.deliveries();
    const auto start = Clock::now();
    auto now = start;
    auto last_work = start;
    for (bool sending = duration > Seconds::zero(); sending || ledger_.in_flight() > 0;) {
      const bool produced = sending && produce(messages - (ledger_.sent() - first));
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
                                             ledger_.deliveries(), workload_.patience.count()));
      }
      sending = now - start < duration && ledger_.sent() - first < messages;
    }
    result.messages = ledger_.sent() - first;
    result.deliveries = ledger_.deliveries() - deliveries_before;
  }

  // Sends the bursts that fit the window, one for each sender at most. Returns whether there was any.
  bool produce(std::uint64_t most_events) {
    const std::uint64_t room = std::min(window_ - ledger_.in_flight(), most_events);
    const std::uint64_t bursts = std::min<std::uint64_t>(room / Feed::kBurstEvents, Feed::kSenders);
    for (std::uint64_t burst = 0; burst < bursts; ++burst) {
      const std::uint64_t number = ledger_.sent();
      connections_.send(first_sender_ + feed_.event(number).sender,
                        bursts_[number / Feed::kBurstEvents % bursts_.size()]);
      ledger_.add_sent(Feed::kBurstEvents);
    }
    return bursts > 0;
  }

  std::size_t read(Link::Id id, Peer peer, std::string_view input) override {
    if (peer.role != Role::kConsumer) {
      return connections_.decode(id, input).size;
    }
    const std::size_t done = read_stamps(peer.index, input);
    return done > 0 ? done : read_in_full(id, peer.index, input);
  }

  // Finding a stamp is the same work whatever the system's framing. One that is not where an event of its size has it,
  // and one event in kFullCheckInterval, is left to read_in_full().
  std::size_t read_stamps(std::uint32_t consumer, std::string_view input) {
    static constexpr Mark kMark = Mark::kEvent;
    const std::string_view mark(reinterpret_cast<const char*>(&kMark), sizeof kMark);
    std::size_t done = 0;
    for (std::uint32_t& allowed = until_full_check_[consumer]; allowed > 0; --allowed) {
      const std::string_view rest = input.substr(done);
      const std::size_t offset = rest.substr(0, kMostStampOffset).find(mark);
      if (offset == std::string_view::npos || rest.size() < offset + sizeof(Stamp)) {
        break;
      }
      const std::uint64_t slot = Stamp::at(&rest[offset]).number;
      const Framing framing = framings_[feed_.event(slot).payload_bytes];
      if (framing.bytes == 0 || framing.stamp_offset != offset || rest.size() < framing.bytes) {
        break;
      }
      ledger_.add_arrival(consumer, slot);
      done += framing.bytes;
    }
    return done;
  }

  std::size_t read_in_full(Link::Id id, std::uint32_t consumer, std::string_view input) {
    const Unit unit = connections_.decode(id, input);
    if (unit.kind != Unit::Kind::kMessage) {
      return unit.size;
    }
    const Stamp stamp = unit.bytes.size() < sizeof(Stamp) ? Stamp{} : Stamp::at(unit.bytes.data());
    const std::size_t size = stamp.mark == Mark::kEvent ? feed_.event(stamp.number).payload_bytes : Feed::kLeastBytes;
    if (payloads_.verify(unit.bytes, size).mark == Mark::kProbe) {
      probed_[consumer] = probed_[consumer] || stamp.number == consumer;
    } else {
      framings_[size] = {static_cast<std::uint32_t>(unit.bytes.data() - input.data()),
                         static_cast<std::uint32_t>(unit.size)};
      until_full_check_[consumer] = kFullCheckInterval - 1;
      ledger_.add_arrival(consumer, stamp.number);
    }
    return unit.size;
  }

  const Workload& workload_;
  const Feed& feed_ = Feed::get();
  std::unique_ptr<Driver> driver_;
  Connections connections_;
  std::vector<std::string> bursts_;
  std::uint64_t window_;
  Payloads payloads_{Feed::kMostBytes};
  FeedLedger ledger_;
  Link::Id first_sender_ = 0;
  std::bitset<Feed::kConsumers> probed_;
  std::array<std::uint32_t, Feed::kConsumers> until_full_check_{};
  std::array<Framing, Feed::kMostBytes + 1> framings_{};  // By the payload's size.
};

}  // namespace

Result run_mixed(const Workload& workload, Link& link, Meter& meter) { return Mixed(workload, link).run(meter); }

}  // namespace mxbench
