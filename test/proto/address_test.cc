#include <gtest/gtest.h>

#include "multiplexer/endpoint.h"
#include "proto/network.h"

namespace mx::proto {
namespace {

using multiplexer::parse_endpoint;
using Endpoint = std::pair<std::string, std::uint16_t>;

TEST(Endpoint, IsReadAndWrittenBack) {
  for (const auto& [text, endpoint] : std::initializer_list<std::pair<std::string, Endpoint>>{
           {"broker.example:1980", {"broker.example", 1980}},
           {":0", {"", 0}},
           {"[::1]:65535", {"::1", 65535}},
           {"[fe80::1%eth0]:1", {"fe80::1%eth0", 1}},
       }) {
    EXPECT_EQ(parse_endpoint(text), endpoint);
    EXPECT_EQ(multiplexer::format_endpoint(endpoint.first, endpoint.second), text);
  }
  EXPECT_EQ(parse_endpoint("host", 7), Endpoint("host", 7));
  EXPECT_EQ(parse_endpoint("[::1]", 7), Endpoint("::1", 7));
}

TEST(Endpoint, AMistakeIsNamed) {
  for (const auto& [text, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "it is empty"},
           {"host", "the port is missing"},
           {"host:", "from 0 to 65535"},
           {"host:65536", "from 0 to 65535"},
           {"host:-1", "from 0 to 65535"},
           {"host:80x", "from 0 to 65535"},
           {"host:80\r", "a control character"},
           {"tcp://host:80", "not a URL"},
           {"::1:80", "goes in brackets"},
           {"[::1:80", "closing bracket"},
           {"[::1]80", "only :PORT"},
           {"[10.0.0.1]:80", "IPv6 addresses only"},
       }) {
    try {
      parse_endpoint(text);
      ADD_FAILURE() << text << " was accepted";
    } catch (const std::invalid_argument& error) {
      EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
    }
  }
}

IpAddress ip(const char* text) { return IpAddress::parse(text).value(); }

TEST(IpAddress, IPv4AndItsMappedFormAreOneAddress) {
  EXPECT_EQ(ip("::ffff:10.1.2.3"), ip("10.1.2.3"));
  EXPECT_EQ((SocketAddress{ip("::ffff:10.1.2.3"), 80}.to_string()), "10.1.2.3:80");
  EXPECT_EQ((SocketAddress{ip("FD00:0::1"), 80}.to_string()), "[fd00::1]:80");
  for (const char* const text : {"127.9.9.9", "::1", "::ffff:127.0.0.1"}) EXPECT_TRUE(ip(text).is_loopback()) << text;
  for (const char* const text : {"0.0.0.0", "::", "::127.0.0.1"}) EXPECT_FALSE(ip(text).is_loopback()) << text;
}

TEST(CidrBlock, EndsExactlyAtItsPrefix) {
  for (const auto& [block, inside, outside] : std::initializer_list<std::array<const char*, 3>>{
           {"10.0.0.0/8", "10.255.255.255", "11.0.0.0"},
           {"172.16.0.0/12", "172.31.255.255", "172.32.0.0"},
           {"10.0.0.3/31", "10.0.0.2", "10.0.0.1"},
           {"10.0.0.1", "10.0.0.1", "10.0.0.0"},
           {"0.0.0.0/0", "255.255.255.255", "::1"},
           {"fc00::/7", "fdff::1", "fe00::"},
           {"::1/128", "::1", "::"},
           {"::ffff:10.0.0.0/104", "10.1.1.1", "11.0.0.0"},
       }) {
    EXPECT_TRUE(CidrBlock::parse(block).value().contains(ip(inside))) << block;
    EXPECT_FALSE(CidrBlock::parse(block).value().contains(ip(outside))) << block;
  }
}

TEST(CidrBlock, AnythingElseIsRefused) {
  for (const char* const text : {"", "/8", "10/8", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "10.0.0.0/8 ",
                                 "010.0.0.0/8", "::/129", "localhost"}) {
    EXPECT_FALSE(CidrBlock::parse(text)) << text;
  }
  EXPECT_FALSE(CidrBlock::parse(std::string("10.0.0.1\0x", 10)));
}

}  // namespace
}  // namespace mx::proto
