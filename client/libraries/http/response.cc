#include "client/libraries/http/response.h"

namespace mx::http {
namespace {

constexpr std::string_view kAllow = "Allow: GET, HEAD, OPTIONS\r\n";

// Clients go by the number, and the phrase may be empty (RFC 9112, 4).
const char* reason_phrase(int status) {
  switch (status) {
    case 200:
      return "OK";
    case 204:
      return "No Content";
    case 400:
      return "Bad Request";
    case 404:
      return "Not Found";
    case 405:
      return "Method Not Allowed";
    case 431:
      return "Request Header Fields Too Large";
    case 500:
      return "Internal Server Error";
    case 503:
      return "Service Unavailable";
    default:
      return "";
  }
}

std::string format_response(int status, std::string_view body, const std::string& content_type = "text/plain") {
  std::string text = "HTTP/1.1 " + std::to_string(status) + " " + reason_phrase(status) + "\r\nConnection: close\r\n";
  if (status == 405) text += kAllow;
  if (status < 200 || status == 204 || status == 304) return text + "\r\n";  // never a body (RFC 9112, 6.3)
  text += "Content-Type: " + content_type + "\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n";
  text += body;
  return text;
}

std::string run_handler(std::string_view target, const HttpTypedHandler& handler) {
  std::string body;
  std::string content_type = "text/plain";
  int status = 0;
  try {
    status = handler(std::string(target), body, content_type);
  } catch (...) {  // what it says may not be meant for whoever can reach the port
    return format_response(500, "the handler failed\n");
  }
  if (status < 100 || status > 599) return format_response(500, "the handler returned no HTTP status\n");
  if (content_type.find_first_of("\r\n") != std::string::npos) {
    return format_response(500, "the handler's content type holds a line break\n");
  }
  return format_response(status, body, content_type);
}

}  // namespace

std::string respond(const RequestHead& head, const HttpTypedHandler& handler) {
  switch (head.kind) {
    case RequestHead::Kind::kGet:
      return run_handler(head.target, handler);
    case RequestHead::Kind::kHead: {
      std::string answer = run_handler(head.target, handler);
      return answer.erase(answer.find("\r\n\r\n") + 4);
    }
    case RequestHead::Kind::kOptions: {  // with a GET's status, since it is HAProxy's way to probe
      std::string answer = run_handler(head.target, handler);
      return answer.insert(answer.find("\r\n") + 2, kAllow);
    }
    case RequestHead::Kind::kOtherMethod:
      return format_response(405, "only GET, HEAD and OPTIONS are served\n");
    case RequestHead::Kind::kTooLarge:
      return format_response(431, "the request's head is over 8 KiB\n");
    default:
      return format_response(400, "this is not an HTTP/1.0 or HTTP/1.1 request\n");
  }
}

}  // namespace mx::http
