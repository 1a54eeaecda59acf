#include "control/cli/consume.h"

#include <fmt/core.h>

#include <atomic>

#include "control/cli/output.h"
#include "proto/reserved.h"

namespace mx::cli {
namespace {

class Consumption {
 public:
  Consumption(Session& session, const ConsumeFlags& flags, const Consumer& consumer)
      : session_(session), flags_(flags), consumer_(consumer) {}

  void run() {
    const Deadline end = deadline_in(flags_.seconds);
    while (!interrupted() && !has_passed(end) && !satisfied()) {
      if (const auto event = session_.next(end)) handle(*event);
    }
    session_.leave_routing();
    const Deadline deadline = session_.answer_deadline();
    while (session_.has_event() || (!has_passed(deadline) && session_.client().connections_count() > 0)) {
      const auto event = session_.next(deadline);
      if (event && event->kind == Event::Kind::kRoutingAcknowledged) break;
      if (event) handle(*event);
    }
  }

  int report() const {
    if (surplus_ > 0) complain(fmt::format("{} more messages had been routed here, and were not handled", surplus_));
    if (passed_over_ > 1) announce(fmt::format("passed over {} messages in all", passed_over_));
    if (flags_.count == 0 || satisfied()) return may_have_missed_ ? kFailed : kSucceeded;
    complain(fmt::format("only {} of {} messages came", handled_, flags_.count));
    return kFailed;
  }

 private:
  bool satisfied() const { return flags_.count != 0 && handled_ == flags_.count; }

  void handle(const Event& event) {
    if (event.kind == Event::Kind::kDown) announce(to_text(event.connection.target()) + ": the connection ended");
    if (event.kind == Event::Kind::kBroken && !satisfied()) {
      may_have_missed_ = true;
      note_failure();
      complain("a connection broke, so messages for this peer may have been lost");
    }
    if (!event.message || event.message->type() <= proto::message_type::kLastReserved) return;
    bool taken = false;
    if (satisfied()) {
      ++surplus_;
    } else if ((taken = consumer_(event))) {
      ++handled_;
    } else if (passed_over_++ == 0) {
      announce(fmt::format("passing over a message of type {}; under ANY, no other peer gets what this one passes over",
                           event.message->type()));
    }
    if (event.message->confirmation() == 0) return;
    flush_output();  // processed means written
    session_.client().confirm(*event.message,
                              taken ? multiplexer::Confirmed::PROCESSED : multiplexer::Confirmed::REFUSED);
  }

  Session& session_;
  const ConsumeFlags& flags_;
  const Consumer& consumer_;
  std::uint64_t handled_ = 0;
  std::uint64_t surplus_ = 0;
  std::uint64_t passed_over_ = 0;
  bool may_have_missed_ = false;
};

}  // namespace

void ConsumeFlags::declare(Command& command) {
  command.number("-n,--count", count, "End after this many messages", 1);
  command.seconds("--max-seconds", seconds, "End after this long");
}

int consume(Session& session, const ConsumeFlags& flags, const Consumer& consumer) {
  const auto lost = std::make_shared<std::atomic<std::uint64_t>>(0);
  session.client().set_loss_observer([lost, &session](const multiplexer::LossNotice& notice) {
    *lost += notice.dropped();
    // One with an end tells of a broker's return, which also follows a polite stop.
    if (notice.cause() == multiplexer::LossNotice::CONNECTION_LOST && !notice.has_until_us())
      session.push({Event::Kind::kBroken});
  });
  session.client().confirm_after_on_message(false);
  session.follow_prefixed_names();
  flags.waits_for_brokers ? session.try_connect() : session.connect();
  catch_interrupts();
  announce(fmt::format("receiving as instance {}", session.client().instance_id()));
  Consumption consumption(session, flags, consumer);
  consumption.run();
  const int status = consumption.report();
  if (*lost == 0 && status == kSucceeded) return status;
  if (*lost > 0)
    complain(fmt::format("the brokers dropped {} messages: this peer's queue was full, or they came too late",
                         lost->load()));
  note_failure();
  return kFailed;
}

}  // namespace mx::cli
