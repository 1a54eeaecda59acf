// Carries out the control thread's commands, and keeps the fence that orders them against the mail. Shard thread.
#pragma once

#include <deque>

#include "dataplane/shard/liveness.h"
#include "dataplane/shard/reader.h"
#include "dataplane/shard/snapshots.h"

namespace mx::dataplane {

class Changes {
 public:
  Changes(ShardContext& context, Connections& connections, Mailboxes& mail, Writer& writer, Losses& losses,
          Reader& reader, Liveness& liveness, RecordBuffer& recording, ReturnBuffer& returns, Snapshots& snapshots,
          Throttle& throttle);

  // Returns whether there was any.
  bool take_commands();
  bool has_commands() const { return !commands_.empty(); }
  void on_marker(unsigned from, ChangeNumber change);
  bool has_quit() const { return has_quit_; }

 private:
  // What a command does at once. Returns whether it has a second part, for when it has settled.
  bool apply(SetRules& change);
  bool apply(AddPeer& change);
  bool apply(UpdatePeer& change);
  bool apply(RemovePeer& change);
  bool apply(SetRecording& change);
  bool apply(BeginStop& change);
  bool apply(EndRouting& change);
  bool apply(Close& command);
  bool apply(Offer& command);
  bool apply(Survey& command);
  bool apply(MemoryRelieved& command);
  bool apply(Answer&) { return true; }
  bool apply(Quit&) { return true; }

  void settle();
  void complete(AddPeer& change, ChangeNumber number);
  void complete(EndRouting& change);
  void complete(Answer& answer);
  void complete(Quit& command);

  void mark_gap(Connection& tap);
  bool has_lost_a_right(const Connection& connection) const;

  ShardContext& context_;
  Connections& connections_;
  Mailboxes& mail_;
  Writer& writer_;
  Losses& losses_;
  Reader& reader_;
  Liveness& liveness_;
  RecordBuffer& recording_;
  ReturnBuffer& returns_;
  Snapshots& snapshots_;
  Throttle& throttle_;
  MpscQueue<Command>& commands_;

  std::vector<ChangeNumber> markers_;  // the latest from each shard, this one included
  std::deque<Command> unsettled_;
  bool has_quit_ = false;
};

}  // namespace mx::dataplane
