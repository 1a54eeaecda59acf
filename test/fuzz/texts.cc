// Fuzz targets: HTTP requests, addresses and rules files.
#include "client/libraries/http/request_head.h"
#include "control/core/rules_diff.h"
#include "control/core/rules_keeper.h"
#include "multiplexer/endpoint.h"
#include "proto/text.h"
#include "test/fuzz/targets.h"
#include "test/rig/fake_transport.h"

namespace mx::fuzz {
namespace {

using rig::require;

void require_printable(const std::string& error) {
  require(proto::printable(error) == error, "an error is not one printable line");
}

void fuzz_http(std::string_view input) {
  using Kind = http::RequestHead::Kind;
  const http::RequestHead whole = http::parse_request_head(input);
  require(whole.kind != Kind::kIncomplete || input.size() < http::kMaxHeadBytes, "it waits beyond its limit");
  require(
      whole.kind != Kind::kGet || (!whole.target.empty() && whole.target.find_first_of(" \r\n") == std::string::npos),
      "the target is not one word");
  for (std::size_t size = 0; size < input.size(); size += 1 + size / 4) {
    const http::RequestHead early = http::parse_request_head(input.substr(0, size));
    require(early.kind == Kind::kIncomplete || (early.kind == whole.kind && early.target == whole.target),
            "more input changed the result");
  }
}

void fuzz_endpoints(std::string_view input) {
  const std::string text(input);
  if (const auto block = proto::CidrBlock::parse(text)) {
    require(block->prefix_bits <= 128 && block->contains(block->base), "a block lacks its own base");
    require(proto::IpAddress::parse(block->base.to_string()) == block->base, "an address does not read back");
  }
  std::pair<std::string, std::uint16_t> endpoint;
  try {
    endpoint = multiplexer::parse_endpoint(text, 1980);
  } catch (const std::invalid_argument& error) {
    return require_printable(error.what());
  }
  require(multiplexer::parse_endpoint(multiplexer::format_endpoint(endpoint.first, endpoint.second)) == endpoint,
          "an endpoint does not read back");
}

constexpr std::string_view kEveryRulesField = R"(# a comment
peer { type: 101 name: "A" comment: "c" queue_size: 4 queue_bytes: 99 is_passive: true when_full: WAIT }
peer { type: 4 name: "B" max_wait_seconds: 0.5 allow_from: ["10.0.0.0/8", "::1"] may_send: "T"
       token_sha256: "0123456789abcdef0123456789abcdef0123456789ABCDEF0123456789ABCDEF" }
type { type: 101 name: "T" to { peer: "A" whom: OWNER partitions: 7 } to { peer: "ALL_TYPES" whom: ALL } }
type { type: 4000000000 name: "U" to { peer_type: 4 whom: ANY delivery_error_is_error: false
       report_delivery_error: false include_original_packet_in_report: true } }
)";

// As a reload, which also builds the shards' table on the one before.
void fuzz_rules(std::string_view input) {
  static const auto before = control::load_rules(kEveryRulesField, "before");
  try {
    const auto loaded = control::load_rules(input, "file", before.get());
    control::describe_changes(before->file.rules, loaded->file.rules);
    for (const auto& peer : loaded->file.rules.peer()) {
      const dataplane::PeerType& entry = loaded->table->peer_types()[loaded->table->find_peer_type(peer.type())];
      require(entry.in_file && entry.number == peer.type(), "the table lacks a peer type of the file");
    }
  } catch (const proto::RulesError& error) {
    require(std::string_view(error.what()).starts_with("file:"), "an error does not name the file");
    require_printable(error.what());
  }
}

}  // namespace

const Target kHttp{"http", fuzz_http, [] {
                     return std::vector<std::string>{"GET /metrics?a=b HTTP/1.1\r\nHost: localhost\r\n\r\n",
                                                     "\nPOST / HTTP/1.0\n\nbody",
                                                     "GET / HTTP/1.1\r\nA: " + std::string(http::kMaxHeadBytes, 'a')};
                   }};
const Target kEndpoints{"endpoints", fuzz_endpoints, [] {
                          return std::vector<std::string>{"broker.example:1980", "[fe80::1%eth0]:65535", "10.0.0.0/8",
                                                          "::ffff:1.2.3.4/120"};
                        }};
const Target kRules{
    "rules", fuzz_rules, [] {
      return std::vector<std::string>{std::string(kEveryRulesField), "\xEF\xBB\xBFpeer { type: 101 name: 'A' }\r\n"};
    }};

}  // namespace mx::fuzz
