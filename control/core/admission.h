// Decides who becomes a peer and with what routing, and takes peers out again. Control thread.
#pragma once

#include "control/core/context.h"
#include "multiplexer/Recording.pb.h"

namespace mx::control {

class Admission {
 public:
  using Observer = std::function<void(multiplexer::PeerEvent::Kind kind, const Member& member)>;

  Admission(Context& context, Observer observer) : context_(context), observer_(std::move(observer)) {}

  // Each settles `member.open_request`, now or later.
  void on_welcome(Member& member);
  void on_peer_control(Member& member);

  void on_retired(Member& member, dataplane::CloseReason reason);
  // Closes the peers that the rules now in force would not let in.
  void revoke_lost_access();

 private:
  std::optional<std::string> objection(const Member& member) const;
  // `dead` is a connection that was found to be so.
  void admit(Member& member, const Member* dead);
  void admit_if_dead(Member& member, const Member& holder);
  void refuse(Member& member, const std::string& cause);
  void adopt_subscription(Member& member);
  void answer_peer_control(Member& member, const std::optional<std::string>& failure);
  void note_identity(const Member& member, int change);
  void unregister(Member& member, dataplane::CloseReason reason);

  Context& context_;
  std::map<std::pair<dataplane::PeerTypeIndex, std::uint64_t>, int> identities_;  // how many peers have each
  Observer observer_;
};

}  // namespace mx::control
