#include "control/core/dispatcher.h"

#include "proto/rendezvous.h"

namespace mx::control {

using dataplane::Survey;

Dispatcher::Dispatcher(dataplane::SharedState& shared)
    : shared_(shared), last_message_id_(proto::rendezvous_score(shared.settings.broker_id, dataplane::kMaxShards)) {}

dataplane::ChangeNumber Dispatcher::change(const dataplane::Order& order) {
  ++latest_change_;
  tell_all(order);
  return latest_change_;
}

void Dispatcher::tell_all(const dataplane::Order& order) {
  for (unsigned shard = 0; shard < shared_.settings.shards; ++shard) tell(shard, order);
}

void Dispatcher::tell(unsigned shard, dataplane::Order order) {
  shared_.shards[shard].commands.push({latest_change_, std::move(order)});
  shared_.shards[shard].doorbell.ring();
}

proto::Envelope Dispatcher::envelope(std::uint32_t type, std::uint64_t to) {
  return {.id = ++last_message_id_, .sender = shared_.settings.broker_id, .to = to, .type = type};
}

void Dispatcher::answer(const dataplane::Requested& request, std::uint64_t peer_id, std::uint32_t type,
                        const google::protobuf::MessageLite& status) {
  const std::string payload = status.SerializeAsString();
  proto::Envelope message = envelope(type, peer_id);
  message.references = request.id;
  message.workflow = request.workflow;
  message.message = payload;
  std::string body(proto::envelope_bytes(message), '\0');
  proto::write_envelope(body.data(), message);
  tell(request.connection.shard, dataplane::Answer{request.connection, std::move(body)});
}

std::uint64_t Dispatcher::open_survey(unsigned shards, std::function<void(Reports)> then) {
  surveys_[++last_ticket_] = {shards, std::move(then)};
  return last_ticket_;
}

void Dispatcher::survey_all(std::function<void(Reports)> then) {
  tell_all(Survey{open_survey(shared_.settings.shards, std::move(then)), Survey::Of::kAll});
}

void Dispatcher::survey_holds(std::function<void(Reports)> then) {
  tell_all(Survey{open_survey(shared_.settings.shards, std::move(then)), Survey::Of::kHolds});
}

void Dispatcher::survey_one(ConnectionHandle connection, std::function<void(Reports)> then) {
  tell(connection.shard, Survey{open_survey(1, std::move(then)), Survey::Of::kOne, connection});
}

void Dispatcher::catch_up(const std::function<void()>& then) {
  tell_all(Survey{open_survey(shared_.settings.shards, [then](const Reports&) { then(); }), Survey::Of::kNone});
}

void Dispatcher::on_surveyed(dataplane::Surveyed& notice) {
  OpenSurvey& survey = surveys_.at(notice.ticket);
  std::ranges::copy(notice.connections, std::back_inserter(survey.reports.connections));
  survey.reports.dead_queue_bytes += notice.dead_queue_bytes;
  for (const dataplane::HoldReport& hold : notice.holds) {
    Holds& sum = survey.reports.holds[hold.reader.key()];
    sum.senders += hold.held_senders;
    sum.time += hold.held_time;
  }
  if (--survey.missing_shards > 0) return;
  auto finished = surveys_.extract(notice.ticket);
  finished.mapped().then(std::move(finished.mapped().reports));
}

std::uint64_t Dispatcher::total(dataplane::Counter dataplane::ShardCounters::*counter) const {
  std::uint64_t sum = 0;
  for (const dataplane::PerShard& shard : shared_.shards) sum += (shard.counters.*counter).get();
  return sum;
}

}  // namespace mx::control
