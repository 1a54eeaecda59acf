// The calls that SyncClient and ThreadedClient share: each is one visit to the engine.
#include "multiplexer/basic_client.h"

#include "client/src/drivers/asio_bridge.h"
#include "client/src/drivers/driver.h"

namespace multiplexer {
namespace {

using Visit = detail::Driver::Visit;

template <typename Function>
void set_observer(detail::Driver& driver, std::shared_ptr<Function> detail::Observers::*slot, Function observer) {
  auto replaced = detail::share(std::move(observer));  // let go of after the visit
  if (const Visit engine = driver.look(); !engine->closed()) (engine->observers.*slot).swap(replaced);
}

void change_delivery(detail::Driver& driver, std::uint32_t type, const std::optional<std::string>& key,
                     const std::optional<Delivery>& delivery) {
  detail::check_delivery(type, key, delivery.value_or(Delivery()));
  Visit(driver)->batcher.set(type, key, delivery);
}

}  // namespace

const char* to_string(DropReason reason) {
  static constexpr std::array kNames = {"NO_ROOM",   "NO_CONNECTION", "CONNECTION_LOST",
                                        "SHUT_DOWN", "NOT_CONFIRMED", "FAILED"};
  return kNames.at(static_cast<std::size_t>(reason));
}

std::shared_ptr<const RawMessage> RawMessage::FromMessage(const MultiplexerMessage& message) {
  detail::check_message_size(message.ByteSizeLong());
  std::string serialized = message.SerializePartialAsString();
  return std::make_shared<RawMessage>(&serialized, message.id(), message.type());
}

MultiplexerMessage MessageView::to_message() const {
  MultiplexerMessage message;
  detail::fill_message(message, *this);
  return message;
}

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
  message.set_id(random64());
  message.set_sender(instance_id());
  message.set_type(type);
  if (!payload.empty()) message.set_message(std::move(payload));
  return message;
}

std::size_t BasicClient::connections_count() const { return driver_->look()->brokers.live_count(); }

std::string BasicClient::connection_error(const std::string& host, std::uint16_t port) const {
  return driver_->look()->brokers.error({host, port});
}

bool BasicClient::disconnect(const std::string& host, std::uint16_t port) {
  driver_->check_may_wait("disconnect()");
  const Visit engine(*driver_);
  driver_->check_open();
  return engine->brokers.disconnect({host, port});
}

bool BasicClient::disconnect(const TcpEndpoint& endpoint) {
  const auto [host, port] = detail::target_of(endpoint);
  return disconnect(host, port);
}

std::uint64_t BasicClient::send_view(const MessageView& message, float timeout) {
  detail::Draft draft(message);
  driver_->send(draft, {.timeout = detail::duration_of(timeout),
                        .preferred = message.connection,
                        .may_batch = message.connection == nullptr});
  return draft.fields().id;
}

void BasicClient::reply_view(const MessageView& request, std::string_view payload, std::uint32_t type) {
  send_view(detail::answer_to(request, payload, type));
}

void BasicClient::set_routing(const Routing& routing, std::function<void()> acknowledged) {
  if (const Visit engine(*driver_); !engine->closed()) engine->subscription.set(routing, std::move(acknowledged));
}

void BasicClient::set_key_filters(const KeyFilters& filters, std::function<void()> acknowledged) {
  detail::check_key_filters(filters);
  if (const Visit engine(*driver_); !engine->closed()) engine->subscription.set(filters, std::move(acknowledged));
}

Routing BasicClient::routing() const { return driver_->look()->subscription.routing(); }

BasicClient::KeyFilters BasicClient::key_filters() const { return driver_->look()->subscription.key_filters(); }

bool BasicClient::routing_acknowledged() const {
  driver_->check_may_wait("routing_acknowledged()");
  return driver_->look()->subscription.all_acknowledged();
}

void BasicClient::refuse_arrivals() { driver_->look()->inbox.refuse_arrivals(); }

void BasicClient::set_delivery(std::uint32_t type, const Delivery& delivery) {
  change_delivery(*driver_, type, std::nullopt, delivery);
}

void BasicClient::set_delivery(std::uint32_t type, const std::string& key, const Delivery& delivery) {
  change_delivery(*driver_, type, key, delivery);
}

void BasicClient::clear_delivery(std::uint32_t type) { change_delivery(*driver_, type, std::nullopt, std::nullopt); }

void BasicClient::clear_delivery(std::uint32_t type, const std::string& key) {
  change_delivery(*driver_, type, key, std::nullopt);
}

void BasicClient::confirm(const MultiplexerMessage& message, Confirmed outcome) {
  if (message.confirmation() != 0) driver_->confirm(message.sender(), message.confirmation(), outcome);
}

void BasicClient::confirm(const MessageView& message, Confirmed outcome) {
  if (message.confirmation != 0) driver_->confirm(message.sender, message.confirmation, outcome);
}

std::size_t BasicClient::unconfirmed() const { return driver_->look()->unconfirmed.records(); }
std::uint64_t BasicClient::sent_again() const { return driver_->look()->unconfirmed.sent_again(); }
std::size_t BasicClient::confirmations_owed() const { return driver_->look()->confirmer.owed(); }

void BasicClient::set_drop_observer(DropObserver observer) {
  set_observer(*driver_, &detail::Observers::drop, std::move(observer));
}

void BasicClient::set_loss_observer(LossObserver observer) {
  set_observer(*driver_, &detail::Observers::loss, std::move(observer));
}

void BasicClient::set_connection_observer(ConnectionObserver observer) {
  set_observer(*driver_, &detail::Observers::connection, std::move(observer));
}

std::uint64_t BasicClient::dropped() const { return driver_->look()->ledger.dropped(); }
std::uint64_t BasicClient::dropped_while_closing() const { return driver_->look()->inbox.dropped_while_closing(); }

std::size_t BasicClient::held_for_a_connection() const {
  driver_->check_may_wait("held_for_a_connection()");
  return driver_->look()->outbox.held_for_a_connection();
}

LogSummary& BasicClient::drop_lines() { return driver_->lines(); }

void BasicClient::shutdown(float timeout) { driver_->shutdown(timeout); }

}  // namespace multiplexer
