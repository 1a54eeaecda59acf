// Watches the peers' sockets after each step and writes the history. It checks at once what one stream can show:
// the welcome first, order, unchanged bytes, answers in turn and a cause for each close.
#pragma once

#include "test/sim/history.h"

namespace mx::sim {

class Witness {
 public:
  Witness(rig::Rig& broker, History& history) : broker_(broker), history_(history) {}

  Step now() const { return now_; }

  // What the peers do, each told right after its bytes were put on the socket.
  void connected(Peer& peer);
  void sent(Peer& peer, std::uint64_t id, Sent message);
  // Any other frame that counts as received. `setting` is what a valid PEER_CONTROL asks for.
  void asked(Peer& peer, std::uint64_t id, bool is_answered, std::optional<Setting> setting = {});
  void asked_to_pause(Peer& peer, bool paused);
  // Told before: the next frame is a bad one.
  void breaks_the_protocol(Peer& peer);

  // Ends a step.
  void look();
  // No actor can step, and none is frozen.
  void note_rest();

  // Whether every connection that is open has been welcomed, read to its end and answered.
  bool all_is_served() const;
  // Once the broker has quit.
  void settle_acceptance();

 private:
  struct Question {
    std::uint64_t id;
    std::optional<std::size_t> setting;
  };
  struct Stream {
    Peer& peer;
    std::vector<std::size_t> frame_ends;
    std::size_t good_bytes = SIZE_MAX;
    std::deque<Sent*> unhanded;
    std::deque<Question> questions;
    std::map<const Peer*, std::uint64_t> last_id_from;
    std::map<const Peer*, std::uint64_t> last_reply_from;
    std::map<std::pair<const Peer*, std::optional<std::size_t>>, std::uint64_t> last_of_key;
    std::map<std::pair<const Peer*, std::optional<std::size_t>>, std::uint64_t> last_retained;
    bool is_inside_a_frame = false;
    bool wants_pause = false;
    bool may_be_paused = false;
    bool has_paused = false;
    std::size_t setting = 0;
    std::size_t rules = 0;
    std::size_t handed_bytes = 0;
    dataplane::Instant last_handed;
    bool has_rival = false;  // another connection with its id
    bool close_seen = false;
  };

  Stream& stream_of(const Peer& peer);
  void end_step();
  void look_at(Stream& stream);
  void receive(Stream& stream, const rig::Message& message);
  void check_order(Stream& stream, const Sent& sent, std::uint64_t id);
  void receive_routed(Stream& stream, rig::Message message);
  void receive_answer(Stream& stream, const rig::Message& message);
  void check_close(const Stream& stream);

  rig::Rig& broker_;
  History& history_;
  Step now_ = 1;
  std::deque<Stream> streams_;
  std::vector<Sent*> unrouted_;
  std::uint64_t shed_ = 0;
};

}  // namespace mx::sim
