// Turns a request head into the bytes of its answer. Runs on the HTTP server's thread.
#pragma once

#include <string>

#include "client/libraries/http/request_head.h"
#include "lib/http_server.h"

namespace mx::http {

// Calls `handler` for GET, HEAD and OPTIONS. `head` is not kIncomplete.
std::string respond(const RequestHead& head, const HttpTypedHandler& handler);

}  // namespace mx::http
