// What every part of a core needs: who the client is, the time, and where to leave word for whoever drives it.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>

#include "client/core/fifo.h"
#include "client/core/ids.h"
#include "client/core/input.h"
#include "client/core/time.h"
#include "multiplexer/event.h"
#include "multiplexer/options.h"
#include "proto/checksum.h"
#include "proto/envelope.h"

namespace multiplexer::core {

// The caller's name for a send, flush, query or change. Any but 0 comes back in exactly one final notice.
using Token = std::uint64_t;

// Log lines of one topic are repeats of each other. A drop's topic is its DropReason.
enum Topic : unsigned {
  kNoTopic = 15,
  kConnectionTopic,
  kNoIdTopic,
  kBadBatchTopic,
  kUnwantedTopic,
  kLossTopic,
  kLateTopic,
  kReportTopic,
  kFirstDriverTopic,
};

// Any Event but MESSAGE and DROPPED, with what its views point to.
struct Notice {
  Event::Kind kind = Event::LOG;
  Token token = 0;
  std::uint64_t arrivals_before = 0;  // its place among the messages
  MessageView message;
  InputBlockPtr block;
  ConnectionWrapper connection;
  std::uint64_t count = 0;
  std::shared_ptr<const LossNotice> loss;
  LogLevel level = LogLevel::kInfo;
  unsigned topic = kNoTopic;
  std::string text;
};

struct Drop {
  std::uint64_t id;
  std::uint32_t type;
  DropReason reason;
};

struct Context {
  // Throws std::invalid_argument for a bad option. The same seed gives the same ids.
  Context(const Clock& time, std::uint32_t type, const ClientOptions& settings, std::uint64_t seed);

  Time read_clock() { return now = clock.now(); }
  void due_by(Time time) { due = std::min(due, time); }
  std::uint64_t next_id() { return ++last_id; }
  std::uint64_t random() { return id_for(++random_counter); }

  Notice& tell(Event::Kind kind, Token token = 0) {
    changed = true;
    Notice& notice = notices.push();
    notice.kind = kind;
    notice.token = token;
    notice.arrivals_before = arrived;
    return notice;
  }

  // `describe` is not called for a repeat of the last notice, which is counted there.
  template <typename Describe>
  void log(LogLevel level, unsigned topic, Describe describe) {
    if (topic == kNoTopic || notices.empty() || notices.back().topic != topic) {
      Notice& line = tell(Event::LOG);
      line.level = level;
      line.topic = topic;
      line.text = describe();
    }
    ++notices.back().count;
  }
  void log(LogLevel level, std::string text) {
    log(level, kNoTopic, [&] { return std::move(text); });
  }

  const Clock& clock;
  const ClientOptions options;
  const std::uint32_t peer_type;
  const mx::proto::Dialect dialect;
  std::uint64_t random_counter;
  const std::uint64_t instance_id = random();
  std::uint64_t last_id = random();

  Time now = clock.now();  // as of the last read_clock()
  Time due = kNever;       // no part has anything to do before this
  Time progress_at;        // the last of any connection
  Time held_back_at;       // the last of one whose link was full
  Time wrote_at;
  std::uint64_t arrived = 0;  // messages for the program
  bool has_output = false;    // that a write could move
  bool has_failures = false;  // of connections, which wait until no queue is being walked
  bool changed = false;       // something that a caller may be waiting for
  bool closed = false;

  Fifo<Notice> notices;
  Fifo<Drop> drops;
  mx::proto::EnvelopeParser parser;
  // So that tables, tickets and requests allocate nothing once they are warm.
  std::pmr::unsynchronized_pool_resource memory{{.largest_required_pool_block = 64 * 1024}};
};

}  // namespace multiplexer::core
