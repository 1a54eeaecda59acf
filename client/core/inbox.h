// Sorts what arrives: the protocol's own goes to its part of the core, and the rest joins the program's backlog.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "client/core/confirmer.h"
#include "client/core/flow.h"
#include "client/core/gaps.h"
#include "client/core/key_epochs.h"
#include "client/core/mover.h"
#include "client/core/queries.h"
#include "client/core/replies.h"
#include "client/core/seen_copies.h"
#include "client/core/snapshots.h"
#include "client/core/subscription.h"
#include "client/core/unconfirmed.h"

namespace multiplexer::core {

std::string describe_discard(const MessageView& message, const char* why);

class Inbox {
 public:
  struct Recipients {
    Backlog& backlog;
    Brokers& brokers;
    Subscription& subscription;
    Queries& queries;
    Unconfirmed& unconfirmed;
    Confirmer& confirmer;
    Mover& mover;
    Replies& replies;
    Gaps& gaps;
    Snapshots& snapshots;
  };

  Inbox(Context& context, const Flow& flow, Outbox& outbox, const Recipients& recipients)
      : context_(context), flow_(flow), outbox_(outbox), to_(recipients) {}

  // Takes the whole frames that a welcomed connection has read.
  void take_frames(Connection& connection);

  // A PING that comes while the program is behind is answered here, so that it does not wait behind the backlog.
  void answer_pings_when_behind() { answers_pings_ = true; }
  bool refusing() const { return refusing_; }
  void refuse_arrivals() { refusing_ = true; }
  void refuse(const MessageView& message);

  // Refuses and counts a message that a shutdown leaves no time for.
  void give_up(const MessageView& message);
  // The same for all that comes from now on, unless the program itself has that refused.
  void give_up_arrivals() { gives_up_ = !std::exchange(refusing_, true); }
  void log_given_up();

  std::uint64_t overflowed() const { return to_.gaps.turned_away.total; }
  std::uint64_t dropped_while_closing() const { return dropped_while_closing_; }

 private:
  // What becomes of the program's messages, for the length of one read.
  enum class Intake { kKeep, kRefuse, kOverflow };

  Intake intake() const;
  void take(Connection& connection, std::string_view body, const mx::proto::Envelope& envelope);
  bool is_overtaken(const mx::proto::Envelope& envelope, Epoch epoch);
  bool take_stamped(Connection& connection, std::string_view body, const mx::proto::Envelope& envelope);
  bool take_retained(Connection& connection, std::string_view body, const mx::proto::Envelope& envelope);
  bool take_from_broker(Connection& connection, const mx::proto::Envelope& envelope);
  bool take_answer(const InputBlockPtr& block, const MessageView& message);
  void take_batch(const InputBlockPtr& block, std::string_view body, const mx::proto::Envelope& batch);
  bool take_batch_report(const MessageView& report);
  bool take_unattended_report(const MessageView& report);
  template <typename MakeView>
  void admit(const InputBlockPtr& block, std::size_t bytes, MakeView make_view);
  void turn_away(const MessageView& message);
  void drop_while_closing(Connection& connection, const mx::proto::Envelope& envelope);

  Context& context_;
  const Flow& flow_;
  Outbox& outbox_;
  const Recipients to_;
  RecentIds recent_ids_;
  KeyEpochs key_epochs_;
  SeenCopies seen_copies_{&context_.memory};
  std::vector<std::string_view> records_;
  std::vector<std::uint64_t> numbers_;
  Intake intake_ = Intake::kKeep;
  bool overflows_ = false;  // it reads beyond the bound, for an answer or because the program may never receive
  bool in_batch_ = false;
  bool refusing_ = false;
  bool gives_up_ = false;
  bool answers_pings_ = false;
  std::uint64_t given_up_ = 0;  // and not logged yet
  std::uint64_t dropped_while_closing_ = 0;
};

}  // namespace multiplexer::core
