// The request-head parser, on whole heads and on every way to cut them.
#include "client/libraries/http/request_head.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

namespace mx::http {
namespace {

using Kind = RequestHead::Kind;

TEST(RequestHead, TargetIsKeptAsSent) {
  for (const char* text : {"GET /a%20b?c=d HTTP/1.1\r\nHost: h\r\n\r\n", "GET /a%20b?c=d HTTP/1.0\n\n",
                           "\r\nGET /a%20b?c=d HTTP/1.1\r\n\r\nmore"}) {
    const RequestHead head = parse_request_head(text);
    EXPECT_EQ(head.kind, Kind::kGet) << text;
    EXPECT_EQ(head.target, "/a%20b?c=d");
  }
}

TEST(RequestHead, EveryPrefixIsIncomplete) {
  const std::string text = "POST / HTTP/1.1\r\nHost: h\r\n\r\n";
  for (std::size_t size = 0; size < text.size(); ++size) {
    EXPECT_EQ(parse_request_head(text.substr(0, size)).kind, Kind::kIncomplete) << size;
  }
  EXPECT_EQ(parse_request_head(text).kind, Kind::kOtherMethod);
}

TEST(RequestHead, BadRequestLineIsRefusedWithoutWaitingForTheRest) {
  for (const char* text : {"GET\n", "PUT /\r\n", "GET  HTTP/1.1\n", " / HTTP/1.1\n", "GET /a b HTTP/1.1\n",
                           "GET /\x1b HTTP/1.1\n", "GET / HTTP/2.0\n", "GET / HTTP/1.1 \n"}) {
    EXPECT_EQ(parse_request_head(text).kind, Kind::kMalformed) << text;
  }
}

TEST(RequestHead, ProbesOfLoadBalancersAreWholeOnlyAtTheirEnd) {
  const std::string binary_proxy_header = std::string("\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c", 16) + std::string(12, '\n');
  for (const auto& [text, kind] : std::initializer_list<std::pair<std::string, Kind>>{
           {"HEAD /p HTTP/1.1\r\n\r\n", Kind::kHead},
           {"OPTIONS /p HTTP/1.0\r\n\r\n", Kind::kOptions},
           {"GET /p\r\n", Kind::kGet},
           {"PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\nGET /p HTTP/1.0\r\n\r\n", Kind::kGet},
           {binary_proxy_header + "HEAD /p HTTP/1.0\r\n\r\n", Kind::kHead}}) {
    for (std::size_t size = 0; size < text.size(); ++size) {
      EXPECT_EQ(parse_request_head(text.substr(0, size)).kind, Kind::kIncomplete) << text << size;
    }
    EXPECT_EQ(parse_request_head(text).kind, kind) << text;
    EXPECT_EQ(parse_request_head(text).target, "/p");
  }
}

TEST(RequestHead, LimitIsExact) {
  const auto head_of = [](std::size_t bytes) {
    std::string text = "GET / HTTP/1.1\r\nX: ";
    text.resize(bytes - 4, 'x');
    return text + "\r\n\r\n";
  };
  EXPECT_EQ(parse_request_head(head_of(kMaxHeadBytes) + "body").kind, Kind::kGet);
  EXPECT_EQ(parse_request_head(head_of(kMaxHeadBytes + 1)).kind, Kind::kTooLarge);
}

TEST(RequestHead, MoreInputNeverChangesAVerdict) {
  const std::string pieces[] = {"GET / HTTP/1.1", "PUT /x HTTP/1.0", "\r\n", "\n", "\r", " ", std::string(3000, 'x')};
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string text;
    Kind verdict = Kind::kIncomplete;
    for (int piece = 0; piece < 10; ++piece) {
      text += pieces[random() % std::size(pieces)];
      const Kind now = parse_request_head(text).kind;
      ASSERT_TRUE(verdict == Kind::kIncomplete || verdict == now) << text;
      verdict = now;
    }
  }
}

}  // namespace
}  // namespace mx::http
