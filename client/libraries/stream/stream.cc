// Checks a route and makes the session for it; the public handles on that session. Any thread.
#include "multiplexer/stream/stream.h"

#include "client/libraries/flow/keys.h"
#include "client/libraries/stream/ends.h"
#include "proto/reserved.h"

namespace multiplexer::stream {
namespace {

void require_of_route(bool condition, std::string_view cause) {
  if (!condition) {
    throw std::invalid_argument("a stream's route: " + std::string(cause));
  }
}

// Returns whether the route is point to point.
bool check_route(const Route& route, bool exposing) {
  constexpr std::size_t MAX_CAPACITY = std::size_t{1} << 40U;
  const bool point_to_point = route.semantics == Semantics::POINT_TO_POINT;
  require_of_route(!route.brokers.empty(), "it needs a broker");
  require_of_route(route.peer_type > mx::proto::peer_type::kLastReserved, "peer_type must be 100 or more");
  require_of_route(route.type > mx::proto::message_type::kLastReserved, "type must be 100 or more");
  require_of_route(!route.key || flow::is_valid_key(*route.key), flow::KEY_RULE);
  require_of_route(route.capacity > 0 && route.capacity <= MAX_CAPACITY && route.capacity_bytes > 0 &&
                       route.capacity_bytes <= MAX_CAPACITY,
                   "capacity and capacity_bytes go from 1 to 2^40");
  require_of_route(route.connect_timeout > 0 || route.connect_timeout < 0,
                   "connect_timeout must be over 0, or negative for none");
  require_of_route(route.client.max_held_bytes == 0 || route.client.max_held_bytes == DEFAULT_MAX_HELD_BYTES,
                   "capacity_bytes is its bound, and not client.max_held_bytes");
  require_of_route(route.to == 0 || (exposing && point_to_point), "`to` is for a point-to-point exposer");
  require_of_route(!(route.batch || route.confirm) || !point_to_point, "batch and confirm are not for point to point");
  return point_to_point;
}

}  // namespace

Exposed::Exposed(const Observable<std::string>& source, Route route)
    : exposer_(check_route(route, true) ? make_point_to_point_exposer(std::move(route))
                                        : make_broker_exposer(std::move(route))) {
  exposer_->expose(source);
}

Exposed& Exposed::operator=(Exposed&& other) noexcept {
  if (this != &other) {
    close();
    exposer_ = std::move(other.exposer_);
  }
  return *this;
}

Exposed::~Exposed() { close(); }

Observable<ChannelState> Exposed::state() const { return exposer_->state(); }

std::uint64_t Exposed::instance_id() const { return exposer_->instance_id(); }

std::size_t Exposed::pending() const { return exposer_->pending(); }

bool Exposed::wait(double timeout) const { return exposer_->wait(timeout); }

void Exposed::close() {
  if (exposer_) {
    exposer_->stop();
  }
}

ConsumerChannel::ConsumerChannel(Route route)
    : consumer_(check_route(route, false) ? make_point_to_point_consumer(std::move(route))
                                          : make_broker_consumer(std::move(route))) {}

Observable<ChannelState> ConsumerChannel::state() const { return consumer_->state(); }

std::uint64_t ConsumerChannel::instance_id() const { return consumer_->instance_id(); }

bool ConsumerChannel::wait(double timeout) const { return consumer_->wait(timeout); }

Observable<std::string> ConsumerChannel::bytes() const {
  return Observable<std::string>(
      [consumer = consumer_](ObserverPtr<std::string> observer) { return consumer->subscribe(std::move(observer)); });
}

}  // namespace multiplexer::stream
