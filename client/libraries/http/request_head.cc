#include "client/libraries/http/request_head.h"

#include <algorithm>
#include <optional>

namespace mx::http {
namespace {

// Takes one whole line off `text`. A lone LF may end it (RFC 9112, 2.2).
std::optional<std::string_view> take_line(std::string_view& text) {
  const std::size_t end = text.find('\n');
  if (end == std::string_view::npos) return std::nullopt;
  std::string_view line = text.substr(0, end);
  text.remove_prefix(end + 1);
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

bool is_word(std::string_view text) {
  return !text.empty() &&
         std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte > ' ' && byte != 0x7F; });
}

RequestHead parse_request_line(std::string_view line) {
  const std::size_t first_space = line.find(' ');
  const std::size_t last_space = line.rfind(' ');
  if (first_space == last_space) return {RequestHead::Kind::kMalformed};
  const std::string_view method = line.substr(0, first_space);
  const std::string_view target = line.substr(first_space + 1, last_space - first_space - 1);
  const std::string_view version = line.substr(last_space + 1);
  if (!is_word(method) || !is_word(target) || (version != "HTTP/1.0" && version != "HTTP/1.1")) {
    return {RequestHead::Kind::kMalformed};
  }
  return method == "GET" ? RequestHead{RequestHead::Kind::kGet, target} : RequestHead{RequestHead::Kind::kOtherMethod};
}

}  // namespace

RequestHead parse_request_head(std::string_view received) {
  std::string_view rest = received.substr(0, kMaxHeadBytes);
  std::optional<RequestHead> head;
  while (const auto line = take_line(rest)) {
    if (line->empty()) {
      if (head) return *head;  // empty lines before the request line are skipped (RFC 9112, 2.2)
    } else if (!head) {
      head = parse_request_line(*line);
      if (head->kind == RequestHead::Kind::kMalformed) return *head;
    }
  }
  return {received.size() >= kMaxHeadBytes ? RequestHead::Kind::kTooLarge : RequestHead::Kind::kIncomplete};
}

}  // namespace mx::http
