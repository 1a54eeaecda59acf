// What a client has to tell its program. A PolledClient returns these, and the other clients turn them into results and
// callbacks. Plain data.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "multiplexer/log_summary.h"
#include "multiplexer/message.h"

namespace multiplexer {

// RE2 patterns, by message type.
using KeyFilters = std::map<std::uint32_t, std::vector<std::string>>;

enum class DropReason {
  NO_ROOM,          // no connection had room for it in time
  NO_CONNECTION,    // no connection came up in time
  CONNECTION_LOST,  // its connection ended, and it could take no other
  SHUT_DOWN,        // the client shut down first
  NOT_CONFIRMED,    // a confirmed send that nobody confirmed in time
  FAILED,           // a confirmed send whose consumer failed on it
};

const char* to_string(DropReason reason);

enum class Confirmed { PROCESSED, FAILED, REFUSED };

// Each kind names the fields that it sets. Those with a token are the end of what the token was given to, but RECEIVED.
// At the end of a query, `count` is the number of attempts.
struct Event {
  enum Kind : std::uint8_t {
    MESSAGE,  // message

    REPLIED,        // token, message: the reply to a query
    RECEIVED,       // token, message: a backend's REQUEST_RECEIVED; the query goes on
    FAILED,         // token: no backend takes the query
    NOT_CONNECTED,  // token: of a query
    TIMED_OUT,      // token: of a query or a flush
    SHUT_DOWN,      // token: of a query, or of a change of routing or filters

    WRITTEN,   // token, message.connection: of a send or a flush; a confirmed send is confirmed
    GIVEN_UP,  // token: of a send or a flush

    ACKNOWLEDGED,  // token: every broker has the change, and all that they routed before it was returned
    REFUSED,       // token or 0, text: a broker refused the key filters, and those before them stay in force

    DROPPED,       // message.id, message.type, reason: a message that this client gave up on
    LOST,          // loss, count, message.connection: there is or may be a gap in what this client gets
    CONNECTED,     // message.connection
    DISCONNECTED,  // message.connection
    SILENT,        // message.connection: its broker gives no sign of life, and new traffic takes the others
    SPEAKING,      // message.connection: that broker speaks again
    LOG,           // level, text, count: a line for the program's log, and how often it came in a row

    SNAPSHOT_COMPLETE,  // the retained values that connecting or a change of filters called for have all been returned
  };

  Kind kind = MESSAGE;
  DropReason reason = DropReason::NO_ROOM;
  LogLevel level = LogLevel::kInfo;
  std::uint64_t token = 0;
  std::uint64_t count = 0;
  std::string_view text;
  MessageView message;
  const LossNotice* loss = nullptr;
};

}  // namespace multiplexer
