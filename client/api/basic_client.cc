// The calls that SyncClient and ThreadedClient share: each is one call of the core.
#include "multiplexer/basic_client.h"

#include "client/api/asio_bridge.h"
#include "client/api/driver.h"
#include "multiplexer/one_order.h"

namespace multiplexer {

using Locked = detail::Driver::Locked;

BasicClient::BasicClient(std::shared_ptr<detail::Driver> driver) : driver_(std::move(driver)) {}

BasicClient::BasicClient(BasicClient&& other) noexcept = default;

BasicClient& BasicClient::operator=(BasicClient&& other) noexcept {
  if (this == &other) return *this;
  if (driver_ != nullptr) driver_->abandon();
  driver_ = std::move(other.driver_);
  return *this;
}

BasicClient::~BasicClient() {
  if (driver_ != nullptr) driver_->abandon();
}

std::uint64_t BasicClient::instance_id() const { return driver_->instance_id(); }
std::uint32_t BasicClient::client_type() const { return driver_->peer_type(); }
std::uint64_t BasicClient::random64() const { return driver_->random64(); }
bool BasicClient::orphaned() const { return driver_->orphaned(); }

MultiplexerMessage BasicClient::new_message(std::uint32_t type, std::string payload) const {
  MultiplexerMessage message;
  message.set_id(driver_->next_id());
  message.set_sender(instance_id());
  message.set_type(type);
  if (!payload.empty()) message.set_message(std::move(payload));
  return message;
}

std::size_t BasicClient::connections_count() const { return driver_->look()->brokers().live_count(); }

std::string BasicClient::connection_error(const std::string& host, std::uint16_t port) const {
  return driver_->look()->connection_error({host, port});
}

bool BasicClient::disconnect(const std::string& host, std::uint16_t port) {
  driver_->check_may_wait("disconnect()");
  const Locked core(*driver_);
  driver_->check_open();
  return core->disconnect({host, port});
}

bool BasicClient::disconnect(const TcpEndpoint& endpoint) {
  const auto [host, port] = detail::target_of(endpoint);
  return disconnect(host, port);
}

std::uint64_t BasicClient::send_view(const MessageView& message, float timeout, const LanePtr& lane) {
  if (lane != nullptr) detail::check_lane_open(*lane);
  core::Draft draft(message);
  core::Sending sending{.timeout = core::timeout_of(timeout),
                        .lane = core::lane_of(lane),
                        .preferred = message.connection,
                        .may_batch = message.connection == nullptr};
  driver_->send(draft, sending, nullptr);
  return draft.fields().id;
}

std::uint64_t BasicClient::send_bytes(std::uint32_t type, std::string_view payload, const std::string_view* key,
                                      float timeout, const LanePtr& lane) {
  if (lane == nullptr) {
    if (const std::uint64_t id = driver_->send_bare({type, payload, key, core::timeout_of(timeout), 0})) return id;
  }
  return send_view(view_of(type, payload, key != nullptr ? std::optional(*key) : std::nullopt), timeout, lane);
}

void BasicClient::reply_view(const MessageView& request, std::string_view payload, std::uint32_t type) {
  send_view(core::answer_to(request, payload, type));
}

void BasicClient::set_routing(const Routing& routing, AcknowledgedCallback acknowledged) {
  if (const Locked core(*driver_); !core->closed())
    core->subscribe(routing, driver_->follow_change(std::move(acknowledged)));
}

void BasicClient::set_key_filters(const KeyFilters& filters, AcknowledgedCallback acknowledged) {
  core::check_key_filters(filters);
  if (const Locked core(*driver_); !core->closed())
    core->subscribe(filters, driver_->follow_change(std::move(acknowledged)));
}

Routing BasicClient::routing() const { return driver_->look()->subscription().routing(); }
BasicClient::KeyFilters BasicClient::key_filters() const { return driver_->look()->subscription().key_filters(); }
std::string BasicClient::key_filters_error() const { return driver_->look()->subscription().error(); }

bool BasicClient::routing_acknowledged() const {
  driver_->check_may_wait("routing_acknowledged()");
  return driver_->look()->subscription().all_acknowledged();
}

void BasicClient::refuse_arrivals() { driver_->look()->inbox().refuse_arrivals(); }

void BasicClient::set_delivery(std::uint32_t type, const Delivery& delivery) {
  Locked(*driver_)->set_delivery(type, std::nullopt, delivery);
}

void BasicClient::set_delivery(std::uint32_t type, const std::string& key, const Delivery& delivery) {
  Locked(*driver_)->set_delivery(type, key, delivery);
}

void BasicClient::clear_delivery(std::uint32_t type) {
  Locked(*driver_)->set_delivery(type, std::nullopt, std::nullopt);
}

void BasicClient::clear_delivery(std::uint32_t type, const std::string& key) {
  Locked(*driver_)->set_delivery(type, key, std::nullopt);
}

void BasicClient::confirm(const MultiplexerMessage& message, Confirmed outcome) {
  if (message.confirmation() != 0) driver_->confirm(message.sender(), message.confirmation(), outcome);
}

void BasicClient::confirm(const MessageView& message, Confirmed outcome) {
  if (message.confirmation != 0) driver_->confirm(message.sender, message.confirmation, outcome);
}

std::size_t BasicClient::unconfirmed() const { return driver_->look()->unconfirmed().records(); }
std::uint64_t BasicClient::sent_again() const { return driver_->look()->unconfirmed().sent_again(); }
std::size_t BasicClient::confirmations_owed() const { return driver_->look()->confirmer().owed(); }

void BasicClient::set_drop_observer(DropObserver observer) {
  driver_->set_observer(&detail::Observers::drop, std::move(observer));
}

void BasicClient::set_loss_observer(LossObserver observer) {
  driver_->set_observer(&detail::Observers::loss, std::move(observer));
}

void BasicClient::set_refusal_observer(RefusalObserver observer) {
  driver_->set_observer(&detail::Observers::refusal, std::move(observer));
}

void BasicClient::set_connection_observer(ConnectionObserver observer) {
  driver_->set_observer(&detail::Observers::connection, std::move(observer));
}

void BasicClient::set_snapshot_observer(SnapshotObserver observer) {
  driver_->set_observer(&detail::Observers::snapshot, std::move(observer));
}

bool BasicClient::snapshot_complete() const { return driver_->look()->snapshots().complete(); }

std::uint64_t BasicClient::superseded() const { return driver_->look()->conflater().superseded(); }

void BasicClient::set_silence_observer(SilenceObserver observer) {
  driver_->set_observer(&detail::Observers::silence, std::move(observer));
}

std::uint64_t BasicClient::dropped() const { return driver_->look()->ledger().dropped(); }
std::uint64_t BasicClient::dropped_while_closing() const { return driver_->look()->inbox().dropped_while_closing(); }

std::size_t BasicClient::held_for_a_connection() const {
  driver_->check_may_wait("held_for_a_connection()");
  return driver_->look()->held_for_a_connection();
}

LogSummary& BasicClient::drop_lines() { return driver_->lines(); }

void BasicClient::shutdown(float timeout) { driver_->shutdown(timeout); }

void keep_one_order(BasicClient& client) { detail::Access::driver(client)->look()->keep_one_order(); }

std::string possible_gap(const BasicClient& client) { return detail::Access::driver(client)->look()->mover().doubt(); }

}  // namespace multiplexer
