// The brokers that a client was given: their connections and reconnects, and which of them take new traffic.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "client/core/connection.h"
#include "client/core/gaps.h"

namespace multiplexer::core {

class Brokers {
 public:
  // One broker of a name that is slow to answer keeps connect() this long, if another has answered.
  static constexpr Duration kPatienceForAll = std::chrono::seconds(1);

  Brokers(Context& context, Network& network, OutputBlocks& blocks, Gaps& gaps)
      : context_(context), network_(network), blocks_(blocks), gaps_(gaps) {}

  // Returns the connection that is live or on its way, or starts one.
  Connection& connect(const HostAndPort& target);
  // For an address that `name` has had since `listed_at`. False when the client has it already.
  bool add_by_name(const HostAndPort& address, const std::string& name, Time listed_at);
  void set_listed(const HostAndPort& address, bool is_listed);
  // Live or on its way; else null.
  Connection* connection_to(const HostAndPort& address) const;
  // Stops its reconnects. Nothing when the client did not have it; else its connection, which may be null.
  std::optional<Connection*> forget(const HostAndPort& target);
  void forget_all() { brokers_.clear(); }
  std::string error(const HostAndPort& target) const;

  // The further addresses of a plain name are its spares; see spare_brokers.cc.
  void take_addresses(Connection& connection, const Lookup::Result& found);
  std::vector<HostAndPort> spares_of(const HostAndPort& name) const;
  bool awaits_spares(const Connection& connection) const;

  // One broker may be given under two names; see twin_brokers.cc.
  // Whether a connection to that broker is live, or has passed its probe.
  bool has(std::uint64_t multiplexer_id) const;
  // False while another at its address waits for a welcome. It may make a probe due.
  bool clear_to_greet(Connection& connection);
  // For one whose probe has found a broker that the client has. True if no other address of its name is worth a try.
  bool take_twin(Connection& connection);

  bool none_given() const { return brokers_.empty(); }
  bool several_given() const { return brokers_.size() > 1; }
  bool all_closed() const { return connections_.empty(); }
  std::size_t live_count() const;
  const std::list<Connection>& connections() const { return connections_; }
  std::list<Connection>& connections() { return connections_; }

  // The connection behind a wrapper, live or on its way; else null.
  Connection* find(const ConnectionWrapper& wrapper);

  // Those that new traffic goes to.
  const std::vector<Connection*>& chosen() const { return chosen_; }
  bool is_chosen(const Connection& connection) const;
  // Whether a message that is tied to `connection`, by a lane or as a copy, may still go there.
  static bool takes_new_traffic(const Connection& connection) {
    const Connection::Health& health = connection.health;
    return connection.live() && !health.avoided && (!health.leaving || health.grace_until != Time());
  }
  bool any_takes_new_traffic() const;
  // Whether there is no other to send through.
  bool is_alone(const Connection& connection) const;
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
  // The chosen connection that follows one, for a message that has had no luck there; null unless that is chosen too.
  const ConnectionWrapper* one_after(const ConnectionWrapper& tried) const {
    const auto found = std::ranges::find(chosen_, Access::live(tried));
    if (found == chosen_.end()) return nullptr;
    return &(found + 1 != chosen_.end() ? found[1] : chosen_.front())->wrapper();
  }
  // For a message that cannot wait: a live connection with room, chosen or not.
  Connection* any_with_room();
  bool any_idle() const;

  // Each of these may change the choice, and then take_new_choice() is true once.
  void set_suspect(Connection& connection, bool suspect);
  void note_heard(Connection& connection) {
    if (connection.health.suspect) set_suspect(connection, false);
    if (connection.health.silent) note_silence(connection);
  }
  void use_all_by(Time time);
  void take_leaving_notice(Connection& connection, std::string_view payload);
  void connection_up(Connection& connection);
  void connection_down(Connection& connection, const std::string& why);
  void check_time();
  bool take_new_choice() { return std::exchange(new_choice_, false); }

  void remove_ended();

 private:
  struct Broker {
    HostAndPort target;                // as it was given
    Connection* connection = nullptr;  // live or on its way
    Time retry_at = kNever;
    Duration back_off{};
    bool tried = false;
    Time left_at = kNever;  // when it went after a leaving notice
    std::string error;
    // Of one that a followed name gave.
    std::string name;
    Time listed_at;  // kNever while the name lacks it
    // Of a plain name: its last answer, and the addresses in that which are to be spares.
    std::vector<SocketAddress> addresses;
    std::set<HostAndPort> others;
    std::optional<HostAndPort> spare_of;
    std::uint64_t id = 0;        // of the broker that it last led to
    bool leads_further = false;  // it then had other addresses of that family
    bool has_twin = false;       // another name has led to the same broker
  };

  Connection& attempt(Broker& broker);
  void schedule_retry(Broker& broker);
  Broker* broker_of(const Connection& connection);
  void follow_listing(Broker& broker);
  void renew_spares(Broker& named);
  static std::set<HostAndPort> addresses_beside(const Broker& named, const SocketAddress& used);
  void wake_resting();
  void remove_old_spares();
  bool may_attempt(const Broker& broker) const;
  Connection* live_spare_of(const HostAndPort& name) const;
  // A broker of the legacy dialect may not know of routing, and would give a probe messages.
  bool may_probe() const { return !context_.options.legacy_checksum; }
  void note_id(Broker& broker, std::uint64_t multiplexer_id, const SocketAddress& address);
  Connection* live_to(std::uint64_t multiplexer_id) const;
  // The live connection under another name that makes one of its own needless; else null.
  Connection* twin_of(const Broker& broker) const;
  void rank();
  void note_silence(Connection& connection);

  Context& context_;
  Network& network_;
  OutputBlocks& blocks_;
  Gaps& gaps_;
  std::list<Connection> connections_;
  std::map<HostAndPort, Broker> brokers_;  // by canonical()
  std::vector<Connection*> chosen_;        // the live connections of the best rank
  std::size_t turn_ = 0;
  LinkId last_link_ = 0;
  Time rank_at_ = kNever;
  Time last_grace_until_;
  bool new_choice_ = false;
};

}  // namespace multiplexer::core
