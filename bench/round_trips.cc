// Askers that each keep one request in flight, and one answerer that echoes them. Generator thread.
#include <fmt/core.h>

#include <stdexcept>

#include "bench/connections.h"
#include "bench/payload.h"
#include "bench/runs.h"

namespace mxbench {
namespace {

class RoundTrips final : private Connections::Reader {
 public:
  RoundTrips(const Workload& workload, Link& link)
      : workload_(workload),
        driver_(make_driver(workload)),
        connections_(link, *driver_, workload),
        payloads_(workload.payload_bytes),
        askers_(workload.askers) {}

  Result run(Meter& meter) {
    first_asker_ = connections_.open(Role::kAsker, workload_.askers);
    connections_.open(Role::kIdle, workload_.spacers);
    answerer_ = connections_.open(Role::kAnswerer, 1);
    Result result;
    connections_.open_idle(meter, result);
    warm_up_and_measure(workload_, meter, result,
                        [this](Seconds duration, Result& into) { run_phase(duration, into); });
    return result;
  }

 private:
  struct Asker {
    std::uint64_t asked = 0;
    Mark awaited = Mark::kProbe;  // kRequest until the answerer has it, then kReply, then neither.
    Clock::time_point asked_at;
  };

  void run_phase(Seconds duration, Result& result) {
    result_ = &result;
    auto now = Clock::now();
    auto last_reply = now;
    end_ = now + std::chrono::duration_cast<Clock::duration>(duration);
    for (std::uint32_t index = 0; index < workload_.askers; ++index) {
      ask(index);
    }
    while (in_flight_ > 0) {
      const std::uint64_t completed = result.messages;
      const bool worked = connections_.turn(*this);
      const auto turn_start = std::exchange(now, Clock::now());
      if (worked) {
        result.generator_busy += now - turn_start;
      }
      if (result.messages > completed) {
        last_reply = now;
      } else if (now - last_reply > workload_.patience) {
        throw std::runtime_error(
            fmt::format("lost: {} requests got no reply in {} s", in_flight_, workload_.patience.count()));
      }
    }
    result.deliveries = 2 * result.messages;
  }

  // A request's number says whose it is, and which of theirs.
  [[nodiscard]] std::uint64_t latest_number(std::uint32_t index) const {
    return askers_[index].asked * workload_.askers + index;
  }

  void ask(std::uint32_t index) {
    Asker& asker = askers_[index];
    ++asker.asked;
    ++in_flight_;
    asker.awaited = Mark::kRequest;
    asker.asked_at = Clock::now();
    out_.clear();
    driver_->append_request(out_, index, payloads_.make({Mark::kRequest, latest_number(index)}));
    connections_.send(first_asker_ + index, out_);
  }

  // The answerer replies to all the requests of one read with one write.
  std::size_t read(Link::Id id, Peer peer, std::string_view input) override {
    std::size_t done = 0;
    replies_.clear();
    while (done < input.size()) {
      const Unit unit = connections_.decode(id, input.substr(done));
      if (unit.kind == Unit::Kind::kIncomplete) {
        break;
      }
      if (unit.kind == Unit::Kind::kMessage) {
        take(id, peer, payloads_.verify(unit.bytes));
      }
      done += unit.size;
    }
    connections_.send(answerer_, replies_);
    return done;
  }

  void take(Link::Id id, Peer peer, Stamp stamp) {
    const auto index = static_cast<std::uint32_t>(stamp.number % workload_.askers);
    Asker& asker = askers_[index];
    const Link::Id addressee = stamp.mark == Mark::kRequest ? answerer_ : first_asker_ + index;
    if (stamp.mark != asker.awaited || stamp.number != latest_number(index) || id != addressee) {
      throw std::runtime_error(fmt::format("a message of asker {} came twice or to the wrong peer", index));
    }
    if (peer.role == Role::kAnswerer) {
      asker.awaited = Mark::kReply;
      driver_->append_reply(replies_, index, payloads_.make({Mark::kReply, stamp.number}));
      return;
    }
    const auto now = Clock::now();
    result_->latency_ns.add(to_nanoseconds(now - asker.asked_at));
    ++result_->messages;
    --in_flight_;
    asker.awaited = Mark::kProbe;
    if (now < end_) {
      ask(index);
    }
  }

  const Workload& workload_;
  std::unique_ptr<Driver> driver_;
  Connections connections_;
  Payloads payloads_;
  std::vector<Asker> askers_;
  Link::Id first_asker_ = 0;
  Link::Id answerer_ = 0;
  std::string out_;
  std::string replies_;

  // The phase under way.
  Result* result_ = nullptr;
  Clock::time_point end_;
  std::uint32_t in_flight_ = 0;
};

}  // namespace

Result run_round_trips(const Workload& workload, Link& link, Meter& meter) {
  return RoundTrips(workload, link).run(meter);
}

}  // namespace mxbench
