// What the TLS transport knows of one connection. Shard thread, unless stated.
#pragma once

#include <list>
#include <optional>

#include "dataplane/transport/tls/record_reader.h"
#include "dataplane/transport/tls/record_writer.h"
#include "dataplane/transport/tls/service.h"
#include "dataplane/transport/transport.h"

namespace mx::dataplane::tls {

// All that the worker touches. A job shares it, so that a stream can close while its job runs.
struct HandshakeWork {
  Handshake handshake;
  std::string input;
  std::size_t allowance_bytes = 0;
};

struct Stream : std::enable_shared_from_this<Stream> {
  // This record, and OpenSSL's state for two keys.
  static constexpr std::size_t kMemoryBytes = 4096;

  Stream(Service& service, BlockPool& pool)
      : budget(service.memory), reader(pool), writer(pool, service.limits.records_per_key) {
    charge();
  }
  ~Stream() { budget.add(-static_cast<std::int64_t>(charged_bytes)); }

  bool takes_input() const { return !input_over && !closed; }

  // Counts all against the budget but the writer's block, which the shard counts as it does its queues.
  void charge() {
    const std::size_t bytes = held_memory().total_bytes() - writer.memory_bytes();
    if (bytes != charged_bytes) budget.add(static_cast<std::int64_t>(bytes - std::exchange(charged_bytes, bytes)));
  }

  HeldMemory held_memory() const {
    const std::size_t handshake_bytes =
        work ? Handshake::kMemoryBytes + held_input.capacity() + input_at_worker_bytes : 0;
    return {handshake_bytes + reader.memory_bytes(), kMemoryBytes + chain_memory_bytes + writer.memory_bytes()};
  }

  StreamId id = 0;
  proto::SocketAddress remote;
  Budget& budget;
  std::size_t charged_bytes = 0;

  // The handshake.
  std::shared_ptr<HandshakeWork> work;  // from the first input; the worker's while `at_worker`
  Duration deadline{};
  std::uint64_t generation = 0;  // of the credentials, when it opened
  std::optional<std::list<Stream*>::iterator> place_in_handshakes;
  bool at_worker = false;
  std::size_t input_at_worker_bytes = 0;
  // What came while the worker had it.
  std::string held_input;
  std::optional<bool> held_end;  // whether it was a failure

  // After it.
  bool established = false;
  RecordReader reader;
  RecordWriter writer;
  Chain client_chain;
  std::size_t chain_memory_bytes = 0;
  std::optional<std::uint8_t> alert_due;

  bool paused = false;  // by the shard
  bool inner_paused = false;
  bool input_over = false;
  bool failed = false;
  bool told_end = false;
  bool blocked = false;          // the shard's last send was short
  bool socket_was_full = false;  // and no send has gone whole since
  bool ending_output = false;
  bool closed = false;
  bool has_deferred_work = false;
};

}  // namespace mx::dataplane::tls
