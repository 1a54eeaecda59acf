// Counts the messages that a recipient did not get, and tells their senders and those who missed them. Shard thread.
#pragma once

#include "dataplane/shard/writer.h"

namespace mx::dataplane {

class Losses {
 public:
  Losses(ShardContext& context, Connections& connections, Writer& writer, Mailboxes& mail)
      : context_(context), connections_(connections), writer_(writer), mail_(mail) {}

  // A batch counts as its records. The shard of a peer that was full is told at the end of the turn.
  void count(const Drop& drop, const proto::Envelope& message);
  void tell_full_peers();

  // Whole frames that were routed, and lost with their recipient or expired. Reports those of which no copy was
  // written.
  void lose(const Run& run, PeerTypeIndex peer_type, DropReason reason, Connection* to_tell = nullptr);

  // Loses a turn's share of the dead queues, so that their reports neither pile up nor stall the shard. Returns whether
  // it had work.
  bool work_off_dead_queues();
  // All of them at once, for a stop.
  void finish_dead_queues();

  // A report makes nobody wait, and is never reported itself. Returns the shard that it went to.
  unsigned send_report(const Report& report, const proto::Envelope& message, std::string_view body);

 private:
  // Returns the bytes that it dropped.
  std::size_t lose_oldest_segment();
  void tell(Peer& peer);
  bool expiry_is_error(const proto::Envelope& message, PeerTypeIndex peer_type) const;
  // Fills in `loss_report_`, and returns how many frames at the run's end are to get it.
  std::uint32_t settle(const Run& run, PeerTypeIndex peer_type);

  ShardContext& context_;
  Connections& connections_;
  Writer& writer_;
  Mailboxes& mail_;
  Report loss_report_;
  unsigned reported_to_shard_ = context_.shard;  // the latest whose credit a report has used up
  std::vector<std::uint64_t> peers_with_untold_drops_;
};

}  // namespace mx::dataplane
