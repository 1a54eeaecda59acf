// Runs an engine inside a SyncClient's calls, on the thread that owns it.
#pragma once

#include <optional>
#include <thread>

#include "client/src/drivers/asio_bridge.h"
#include "client/src/drivers/driver.h"
#include "multiplexer/client.h"

namespace multiplexer::detail {

class SyncDriver final : public Driver {
 public:
  SyncDriver(std::uint32_t peer_type, const ClientOptions& options);

  static std::shared_ptr<SyncDriver> of(const Client& client);

  void share_service(std::shared_ptr<asio::io_context> service);
  void bind_to_current_thread() { owner_ = std::this_thread::get_id(); }
  void begin_burst();
  void end_burst();

  ConnectionWrapper connect(const HostAndPort& target);
  bool wait_for_connection(const ConnectionWrapper& connection, float timeout);

  void send(Draft& draft, Sending&& sending) override;
  // These return null when nothing may take the message.
  TicketPtr queue(Draft& draft, Sending&& sending);
  TicketPtr schedule(Draft& draft, Sending&& sending);
  // Waits for a connection first, and throws NotConnected when none comes.
  TicketPtr schedule_when_connected(Draft& draft, Sending&& sending);
  ConnectionWrapper send_and_wait(Draft& draft, Sending&& sending, float timeout);
  // Lets the batches go, and runs the loop until `done`, or until no connection can come.
  void flush(float timeout, const std::function<bool()>& done);
  bool flush_all(float timeout);

  IncomingMessage query(QueryRequest&& request);

  // Says that the program reads what arrives: from then on a backlog stops the reading, and is not dropped.
  void expect_receives() { receives_ = true; }
  // Nothing at the timeout.
  std::optional<Arrival> receive(float timeout, bool end_on_acknowledgement);
  std::optional<Arrival> take_unread();

 private:
  void enter() override;
  void leave(Pace pace) override;
  void stop(Duration timeout) override;
  void note_abandoned() override { bind_to_current_thread(); }

  void begin_call();
  void check_may_read(const char* call) const;
  bool prepare(Draft& draft, const Sending& sending, std::string& copy);
  TicketPtr place(const Draft& draft, Sending&& sending);

  template <typename Done>
  bool run_until(Time deadline, Done done);
  bool turn_if_stale(Duration fresh_for);
  void catch_up(Duration fresh_for);
  void turn(bool block);
  void step(bool block);
  void limit_unread();
  void run_callbacks();
  bool run_acknowledged();

  std::thread::id owner_ = std::this_thread::get_id();
  std::unique_ptr<SharedService> service_;
  Time turned_at_;
  unsigned bursts_ = 0;
  unsigned callbacks_running_ = 0;
  unsigned flushes_ = 0;
  unsigned queries_ = 0;
  bool awaits_reply_ = false;
  bool receives_ = false;
};

}  // namespace multiplexer::detail
