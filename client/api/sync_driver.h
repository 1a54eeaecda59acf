// Runs a core inside a SyncClient's calls, on the thread that owns it.
#pragma once

#include <optional>
#include <thread>

#include "client/api/asio_bridge.h"
#include "client/api/driver.h"
#include "multiplexer/client.h"

namespace multiplexer::detail {

struct Arrival {
  MessageView view;
  core::InputBlockPtr block;  // what the view points into
};

class SyncDriver final : public Driver {
 public:
  using TicketPtr = std::shared_ptr<Ticket>;

  SyncDriver(std::uint32_t peer_type, const ClientOptions& options);

  static std::shared_ptr<SyncDriver> of(const Client& client);

  void share_service(std::shared_ptr<asio::io_context> service);
  void bind_to_current_thread() { owner_ = std::this_thread::get_id(); }
  void begin_burst();
  void end_burst();

  ConnectionWrapper connect(const core::HostAndPort& target);
  bool wait_for_connection(const ConnectionWrapper& connection, float timeout);

  void send(core::Draft& draft, core::Sending& sending, const FollowerPtr& follower) override;
  std::uint64_t send_bare(const core::BareEvent& event) override;
  // These return null when nothing may take the message.
  TicketPtr queue(core::Draft& draft, core::Sending sending, SendCallback done);
  TicketPtr schedule(core::Draft& draft, core::Sending sending);
  // Waits for a connection first, and throws NotConnected when none comes.
  TicketPtr schedule_when_connected(core::Draft& draft, core::Sending sending);
  ConnectionWrapper send_and_wait(core::Draft& draft, core::Sending sending, float timeout);
  // Lets the batches go, and runs the loop until `done`, or until no connection can come.
  void flush(float timeout, const std::function<bool()>& done);
  bool flush_all(float timeout);

  IncomingMessage query(core::Draft request, const core::Asking& asking, ReceivedCallback received);
  void query(core::Draft request, const core::Asking& asking, QueryEnd& end);

  // Says that the program reads what arrives: from then on a backlog stays with the brokers, and is not turned away.
  void expect_receives() { core_.flow().set_unattended(false); }
  // Nothing at the timeout.
  std::optional<Arrival> receive(float timeout, bool end_on_acknowledgement);
  std::optional<Arrival> take_unread();
  // Acts on the receive under way, or on the next, as an acknowledgement does. Any thread.
  void nudge() {
    nudged_ = true;
    poller().wake();
  }

  void note_acknowledged(BasicClient::AcknowledgedCallback acknowledged) override;

  unsigned int last_query_attempts() const { return last_query_attempts_; }

 private:
  Arrival take_front();
  // A draft, once the calls before its send are over. It moves to `copy` if callbacks run, since they may change the
  // original.
  struct Prepared {
    std::string copy;
    bool room = true;
  };

  void enter() override;
  void leave(Pace pace) override;
  void stop(core::Duration timeout) override;
  void note_abandoned() override { bind_to_current_thread(); }

  void begin_call();
  void check_may_read(const char* call) const;
  bool prepare(core::Draft& draft, core::Sending& sending, Prepared& prepared);
  bool wait_for_room(core::Draft& draft, core::Sending& sending, std::string& copy);
  TicketPtr place(const core::Draft& draft, core::Sending& sending, bool room, SendCallback done = nullptr);

  template <typename Done>
  bool run_until(core::Time deadline, Done done);
  template <typename Done>
  void await_write(core::Time deadline, bool patient, Done done);
  bool turn_if_stale(core::Duration fresh_for);
  void catch_up(core::Duration fresh_for);
  core::Time next_turn_at() const { return std::min(core_.due(), summary_at_); }
  void turn(bool block);
  void step(bool block);
  void announce();
  void run_due_callbacks();
  bool run_acknowledged();

  std::thread::id owner_ = std::this_thread::get_id();
  std::unique_ptr<SharedService> service_;
  core::Time turned_at_;
  unsigned bursts_ = 0;
  unsigned callbacks_running_ = 0;
  unsigned last_query_attempts_ = 0;
  unsigned queries_ = 0;
  bool any_acknowledged_ = false;
  std::atomic<bool> nudged_ = false;
  std::vector<BasicClient::AcknowledgedCallback> acknowledged_;  // for the next receive
};

}  // namespace multiplexer::detail
