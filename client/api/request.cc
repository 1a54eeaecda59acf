// A threaded server's request. Any thread.
#include "client/api/driver.h"
#include "client/api/handler_reports.h"
#include "multiplexer/backend/base_threaded_multiplexer_server.h"
#include "proto/reserved.h"

namespace multiplexer::backend {

Request::Request(std::shared_ptr<detail::Driver> driver, const MessageView& message, Count under_way)
    : driver_(std::move(driver)),
      under_way_(std::move(under_way)),
      connection_(*message.connection),
      query_id_(message.query_id),
      deadline_(message.deadline),
      owes_reply_(query_id_ != 0) {
  detail::fill_message(message_, message);
  ++*under_way_;
}

Request::~Request() {
  if (driver_->orphaned()) return;
  if (owes_reply_) driver_->look()->replies().let_go(view());
  if (!answered_) detail::note_unanswered(driver_->lines(), message_.id(), message_.type());
  if (owes_confirmation_ && message_.confirmation() != 0) {
    driver_->confirm(message_.sender(), message_.confirmation(), outcome_);
  }
  if (!answered_ || message_.confirmation() != 0) --*under_way_;
}

bool Request::mark_answered() {
  if (answered_.exchange(true)) return true;
  if (message_.confirmation() == 0) --*under_way_;
  return false;
}

MessageView Request::view() const {
  return {.type = message_.type(),
          .workflow = message_.workflow(),
          .references = message_.references(),
          .id = message_.id(),
          .sender = message_.sender(),
          .connection = &connection_,
          .confirmation = message_.confirmation(),
          .query_id = query_id_,
          .deadline = deadline_};
}

void Request::reply(std::string_view payload, std::uint32_t type) {
  core::Draft draft(core::answer_to(view(), payload, type));
  core::Sending sending{.preferred = &connection_};
  driver_->send(draft, sending, nullptr);
  if (type == mx::proto::message_type::kRequestReceived) return;
  if (type > mx::proto::message_type::kLastReserved) owes_reply_ = false;
  mark_answered();
}

void Request::reply(MultiplexerMessage message) {
  core::address_answer(message, view());
  core::Draft draft(message);
  core::Sending sending{.preferred = &connection_};
  driver_->send(draft, sending, nullptr);
  mark_answered();
}

void Request::report_error(const std::string& message) { reply(message, mx::proto::message_type::kBackendError); }

void Request::notify_start() { reply({}, mx::proto::message_type::kRequestReceived); }

}  // namespace multiplexer::backend
