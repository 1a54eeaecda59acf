// The brokers that a client was given: their connections and reconnects, which of them take new traffic, and the
// leaving of one. Under the engine's lock.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/src/engine/connection.h"

namespace multiplexer::detail {

class Brokers {
 public:
  explicit Brokers(Engine& engine);

  // Returns the connection that is live or on its way, or starts one.
  ConnectionWrapper connect(const HostAndPort& target);
  bool disconnect(const HostAndPort& target);
  void close_all();
  std::string error(const HostAndPort& target) const;

  // Whether no connection can ever come up without another connect().
  bool none_given() const { return brokers_.empty(); }
  bool all_closed() const { return connections_.empty(); }
  std::size_t live_count() const;
  const std::list<Connection>& connections() const { return connections_; }
  std::list<Connection>& connections() { return connections_; }

  // The connection behind a wrapper, live or on its way; else null.
  Connection* find(const ConnectionWrapper& wrapper);

  // Whether new traffic has somewhere to go.
  bool any_chosen() const { return !chosen_.empty(); }
  bool is_chosen(const Connection& connection) const;
  // Whether a message that is tied to `connection`, by a lane or as a copy, may still go there.
  static bool takes_new_traffic(const Connection& connection);
  bool any_takes_new_traffic() const;
  // The next chosen connection in turn that has room, or null.
  Connection* next_with_room() {
    for (std::size_t tried = 0; tried < chosen_.size(); ++tried) {
      if (++turn_ >= chosen_.size()) turn_ = 0;
      if (chosen_[turn_]->has_room()) return chosen_[turn_];
    }
    return nullptr;
  }
  // The same, or else a chosen one that is full.
  Connection* next();
  // For a message that cannot wait: a live connection with room, chosen or not.
  Connection* any_with_room();
  bool any_idle() const;

  void rank();
  void suspect(Connection& connection);
  void lift_embargoes(Time by);
  void take_leaving_notice(Connection& connection, std::string_view payload);

  void connection_up(Connection& connection);
  void connection_down(Connection& connection, const std::string& why);

  bool paused() const { return paused_; }
  void set_paused(bool paused);
  void write_all();
  void note_broken() { any_broken_ = true; }
  // Does what had to wait until no queue was being walked.
  void settle() {
    if (any_broken_ || any_leaving_) settle_connections();
  }
  // The start and the end of a turn.
  void check_lookups();
  void remove_ended();

  std::shared_ptr<Lookup> look_up(const HostAndPort& target);
  // Those still running, whose destructors wait for them.
  std::vector<std::shared_ptr<Lookup>> take_lookups() { return std::exchange(lookups_, {}); }

 private:
  struct Broker {
    HostAndPort target;                // as it was given
    Connection* connection = nullptr;  // live or on its way
    std::unique_ptr<Timer> retry;
    Duration back_off{};
    bool tried = false;
    Time left_at = kNever;  // when it went after a leaving notice
    std::string error;
  };

  ConnectionWrapper attempt(Broker& broker);
  void schedule_retry(Broker& broker);
  Broker* broker_of(const Connection& connection);
  void settle_connections();

  Engine& engine_;
  std::vector<std::shared_ptr<Lookup>> lookups_;
  std::list<Connection> connections_;
  std::map<HostAndPort, Broker> brokers_;  // by canonical()
  std::vector<Connection*> chosen_;        // the live connections of the best standing
  std::size_t turn_ = 0;
  Timer rank_timer_;
  Time last_grace_until_;
  bool paused_ = false;
  bool any_broken_ = false;
  bool any_leaving_ = false;
};

}  // namespace multiplexer::detail
