// What this peer asks the brokers to route to it, and how far they have it in effect.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "client/core/brokers.h"

namespace multiplexer::core {

// Throws std::invalid_argument with the cause. Any thread.
void check_key_filters(const KeyFilters& filters);

class Subscription {
 public:
  Subscription(Context& context, Brokers& brokers, Process process)
      : context_(context), brokers_(brokers), process_(std::move(process)) {}

  const Routing& routing() const { return routing_; }
  const KeyFilters& key_filters() const { return wanted_->patterns; }
  // Why a broker refused the last filters that were set; else empty.
  const std::string& error() const { return error_; }
  void set(const Routing& routing, Token token);
  void set(const KeyFilters& filters, Token token);
  // Turns every path off, for good. The program hears nothing of it.
  void withdraw();
  bool withdrawn() const { return withdrawn_; }

  void send_welcome(Connection& connection);
  // A broker closes without a word on a welcome whose filters it refuses. Whether that may be why this one failed: a
  // cautious greeting then sends them behind the welcome, where a refusal has a reason.
  bool suspects_filters(const Connection& connection) const;
  void connection_up(Connection& connection);
  void connection_down(const Connection& connection);
  // False when the PEER_STATUS answers no request of ours.
  bool take_status(Connection& connection, const mx::proto::Envelope& status);

  // A change is acknowledged once every broker has it, and the program has had all that arrived until then.
  void tell_acknowledged(std::uint64_t handled) {
    for (; !changes_.empty() && changes_.front().arrivals_before <= handled; changes_.pop_front()) {
      context_.tell(Event::ACKNOWLEDGED, changes_.front().token).arrivals_before = handled;
    }
  }
  bool all_acknowledged() const { return changes_.empty() && (last_change_ == 0 || last_change_ != last_refused_); }
  bool awaits_status() const {
    return std::ranges::any_of(requests_, [](const Request& request) { return request.id != 0; });
  }
  void end_all();

 private:
  struct Filters {
    KeyFilters patterns;
    std::uint64_t version = 0;  // of the change that set them
  };
  using FiltersPtr = std::shared_ptr<const Filters>;

  struct Change {
    std::uint64_t version;
    Token token;
    std::uint64_t arrivals_before = UINT64_MAX;  // set once every broker has it
  };

  struct Request {
    LinkId connection;
    std::uint64_t id;  // of the PEER_CONTROL; 0 for the welcome
    std::uint64_t version;
    FiltersPtr filters;
  };

  std::optional<Request> take_request(const Connection& connection, std::uint64_t id);
  WelcomeMessage introduction(std::uint64_t id) const;
  void send_probe(Connection& connection);
  void announce();
  void send_control(Connection& connection);
  void note_accepted(const FiltersPtr& filters);
  void take_refusal(const Connection& connection, const FiltersPtr& filters, const std::string& reason);
  void note_confirmations();

  Context& context_;
  Brokers& brokers_;
  const Process process_;
  Routing routing_;
  bool withdrawn_ = false;
  FiltersPtr accepted_ = std::make_shared<Filters>();  // the last that a broker took
  FiltersPtr wanted_ = accepted_;
  std::string error_;
  std::uint64_t version_ = 0;
  std::uint64_t last_change_ = 0;
  std::uint64_t last_refused_ = 0;
  std::deque<Change> changes_;
  std::vector<Request> requests_;
};

}  // namespace multiplexer::core
