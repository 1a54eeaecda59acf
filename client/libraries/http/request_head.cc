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
  if (method == "GET") return {RequestHead::Kind::kGet, target};
  if (method == "HEAD") return {RequestHead::Kind::kHead, target};
  if (method == "OPTIONS") return {RequestHead::Kind::kOptions, target};
  return {RequestHead::Kind::kOtherMethod};
}

// HTTP/0.9, which some health monitors still send: one line with no version, and no headers.
bool is_simple_request(std::string_view line) { return line.starts_with("GET /") && is_word(line.substr(4)); }

// What follows a PROXY header of version 1 or 2: all, if there is none, and nothing while it is incomplete.
std::string_view after_proxy_header(std::string_view text) {
  if (text.starts_with("PROXY ")) return take_line(text) ? text : std::string_view();
  constexpr std::string_view kSignature("\r\n\r\n\0\r\nQUIT\n", 12);
  constexpr std::size_t kFixedBytes = 16;  // the last two give the length of the rest
  if (!kSignature.starts_with(text.substr(0, kSignature.size()))) return text;
  if (text.size() < kFixedBytes) return {};
  const std::size_t rest_bytes = static_cast<unsigned char>(text[14]) * 256U + static_cast<unsigned char>(text[15]);
  return text.substr(std::min(kFixedBytes + rest_bytes, text.size()));
}

}  // namespace

RequestHead parse_request_head(std::string_view received) {
  std::string_view rest = after_proxy_header(received.substr(0, kMaxHeadBytes));
  std::optional<RequestHead> head;
  while (const auto line = take_line(rest)) {
    if (line->empty()) {
      if (head) return *head;  // empty lines before the request line are skipped (RFC 9112, 2.2)
    } else if (!head) {
      if (is_simple_request(*line)) return {RequestHead::Kind::kGet, line->substr(4)};
      head = parse_request_line(*line);
      if (head->kind == RequestHead::Kind::kMalformed) return *head;
    }
  }
  return {received.size() >= kMaxHeadBytes ? RequestHead::Kind::kTooLarge : RequestHead::Kind::kIncomplete};
}

}  // namespace mx::http
