// Every connection of every shard, as the control thread knows it. Control thread.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>

#include <list>
#include <optional>

#include "control/core/peer_label.h"
#include "dataplane/shard/commands.h"

namespace mx::control {

// What a peer showed at its welcome, kept so that new rules can judge it again.
struct Credentials {
  proto::IpAddress address;
  std::uint32_t peer_type = 0;
  std::unique_ptr<const std::string> token_digest;  // null for no token
};

// A welcome or a control request, until it is settled. Workers hold it weakly, so that it goes with its connection.
struct OpenRequest {
  dataplane::Requested request;
  std::shared_ptr<void> memory_credit;
  // Filled in by the step that is at work on it.
  multiplexer::WelcomeMessage subscription;
  std::shared_ptr<void> subscription_credit;
  std::shared_ptr<const dataplane::KeyFilters> filters;
};

struct Member {
  dataplane::ConnectionHandle connection;
  Credentials credentials;
  dataplane::Instant opened_at;
  std::optional<std::list<Member*>::iterator> place_among_unwelcomed;
  std::uint16_t remote_port = 0;

  bool registered = false;
  bool ending = false;  // it has retired, or was told to close
  bool owes_leaving_done = false;
  dataplane::PeerDescription peer;
  std::unique_ptr<PeerLabel> own_label;  // null while it would be empty, since it is large
  struct Filters {
    dataplane::WireFilters wire;
    std::shared_ptr<void> credit;
  };
  std::unique_ptr<Filters> filters;  // null while it has none

  std::shared_ptr<OpenRequest> open_request;
  dataplane::Instant requests_paid_until;

  // HoldLog's.
  dataplane::Duration logged_held_time{};
  dataplane::Instant next_hold_line;

  const PeerLabel& label() const {
    static const PeerLabel empty;
    return own_label != nullptr ? *own_label : empty;
  }
  void set_label(PeerLabel label) {
    own_label = label != PeerLabel() ? std::make_unique<PeerLabel>(std::move(label)) : nullptr;
  }
  std::string address() const { return proto::SocketAddress{credentials.address, remote_port}.to_string(); }
  std::size_t memory_bytes() const {
    return (peer.filters ? peer.filters->memory_bytes() : 0) +
           (open_request ? open_request->request.payload.size() + open_request->request.workflow.size() : 0);
  }
};

class Registry {
 public:
  Member& open(const dataplane::Opened& notice, dataplane::Instant now) {
    Member& member = members_[notice.connection.key()];
    member.connection = notice.connection;
    member.remote_port = notice.remote.port;
    member.credentials.address = notice.remote.ip;
    member.opened_at = now;
    member.place_among_unwelcomed = unwelcomed_.insert(unwelcomed_.end(), &member);
    return member;
  }

  void stop_waiting_for_welcome(Member& member) {
    if (member.place_among_unwelcomed) unwelcomed_.erase(*std::exchange(member.place_among_unwelcomed, std::nullopt));
  }

  void mark_ending(Member& member) {
    stop_waiting_for_welcome(member);
    if (!std::exchange(member.ending, true)) ++ending_;
  }

  void forget(Member& member) {
    mark_ending(member);
    --ending_;
    members_.erase(member.connection.key());
  }

  void add_peer(Member& member) { peers_[member.peer.id] = &member; }
  void remove_peer(Member& member) { peers_.erase(member.peer.id); }

  Member* find(dataplane::ConnectionHandle connection) { return find(connection.key()); }
  Member* find(std::uint64_t connection_key) {
    const auto found = members_.find(connection_key);
    return found == members_.end() ? nullptr : &found->second;
  }
  Member* find_peer(std::uint64_t id) const {
    const auto found = peers_.find(id);
    return found == peers_.end() ? nullptr : found->second;
  }

  // In the order of their ids.
  std::vector<Member*> peers() const {
    std::vector<Member*> all;
    for (const auto& [id, member] : peers_) all.push_back(member);
    std::sort(all.begin(), all.end(), [](const Member* a, const Member* b) { return a->peer.id < b->peer.id; });
    return all;
  }

  Member* oldest_unwelcomed() const { return unwelcomed_.empty() ? nullptr : unwelcomed_.front(); }
  std::size_t connections() const { return members_.size(); }
  std::size_t staying_connections() const { return members_.size() - ending_; }

 private:
  absl::node_hash_map<std::uint64_t, Member> members_;
  absl::flat_hash_map<std::uint64_t, Member*> peers_;
  std::list<Member*> unwelcomed_;  // oldest first
  std::size_t ending_ = 0;
};

}  // namespace mx::control
