#include "dataplane/shard/survey.h"

namespace mx::dataplane {
namespace {

ConnectionReport describe_connection(const Connection& connection, ShardContext& context) {
  const HeldMemory transport = context.transport.held_memory(connection.handle.stream);
  const bool is_gathering = (connection.partial_frame != nullptr || transport.input_bytes > 0) && !connection.is_held();
  const bool is_owed_output = !connection.output.empty() || connection.outstanding_bytes > 0;
  const bool is_waited_for = connection.is_backed_up() || connection.output_ended;
  const Duration output_idle = is_waited_for ? context.now - connection.last_progress : Duration();
  return {
      .connection = connection.handle,
      .input_memory_bytes = connection.gauged_input_bytes + transport.input_bytes,
      .queue_memory_bytes = connection.output.load().memory_bytes,
      .other_memory_bytes = transport.other_bytes,
      .input_idle = is_gathering ? context.now - connection.last_heard : Duration(),
      .output_idle = is_owed_output && connection.takes_output() ? std::optional(output_idle) : std::nullopt,
      .queued_messages = connection.output.frames(),
      .queued_bytes = connection.output.bytes(),
      .received_messages = connection.received_messages,
      .received_bytes = connection.received_bytes,
      .sent_messages = connection.sent_messages,
      .sent_bytes = connection.sent_bytes,
      .dropped_messages = connection.dropped_messages,
      .uses_rings = connection.uses_rings,
  };
}

}  // namespace

Surveyed answer_survey(const Survey& survey, ShardContext& context, Connections& connections) {
  Surveyed result{survey.ticket};
  const auto add = [&](const Connection& connection) {
    result.connections.push_back(describe_connection(connection, context));
  };
  if (survey.of == Survey::Of::kAll) {
    connections.for_each(add);
    for (const Connections::DeadQueue& dead : connections.dead_queues)
      result.dead_queue_bytes += dead.output.load().memory_bytes;
  }
  if (const Connection* const one = survey.of == Survey::Of::kOne ? connections.find(survey.connection) : nullptr) {
    add(*one);
    result.connections.back().dead = context.transport.is_dead(one->handle.stream);
  }
  if (survey.of == Survey::Of::kAll || survey.of == Survey::Of::kHolds) {
    context.peers.for_each([&](const Peer& peer) {
      if (peer.holds == nullptr) return;
      const auto& [waiters, waited] = *peer.holds;
      HoldReport& hold = result.holds.emplace_back(HoldReport{peer.connection, waiters.size(), waited});
      for (const Peer::Waiter& waiter : waiters) hold.held_time += context.now - waiter.since;
    });
  }
  return result;
}

}  // namespace mx::dataplane
