// Redis publish/subscribe over RESP3, with replies off so that a PUBLISH costs it no write. Generator thread only.
#include <fmt/compile.h>

#include <initializer_list>
#include <iterator>

#include "bench/drivers/driver.h"
#include "bench/drivers/text.h"
#include "proto/text.h"

namespace mxbench {
namespace {

void append_command(std::string& out, std::initializer_list<std::string_view> words) {
  fmt::format_to(std::back_inserter(out), FMT_COMPILE("*{}\r\n"), words.size());
  for (const std::string_view word : words) {
    fmt::format_to(std::back_inserter(out), FMT_COMPILE("${}\r\n"), word.size());
    out.append(word).append(kCrlf);
  }
}

class RedisDriver final : public Driver {
 public:
  explicit RedisDriver(const Workload& workload) : workload_(workload) {}

  std::string greeting(Peer peer) override {
    std::string out;
    append_command(out, {"HELLO", "3"});
    if (peer.role == Role::kAsker) {
      append_command(out, {"SUBSCRIBE", inbox(peer.index)});
    } else if (peer.role == Role::kAnswerer) {
      append_command(out, {"SUBSCRIBE", "q"});
    } else if (peer.role == Role::kConsumer && workload_.shape == Shape::kMixed) {
      for (const Topic topic : Feed::get().topics_of(peer.index)) {
        append_command(out, {"PSUBSCRIBE", topic.subject_prefix() + ".*"});
      }
    } else if (peer.role == Role::kConsumer && !workload_.keyed()) {
      append_command(out, {"SUBSCRIBE", "e"});
    } else if (peer.role == Role::kConsumer) {
      for (std::uint32_t pattern = 0; pattern < std::max(workload_.patterns, 1U); ++pattern) {
        append_command(out, {"PSUBSCRIBE", key_family(pattern) + ".*"});
      }
    }
    append_command(out, {"PING"});
    append_command(out, {"CLIENT", "REPLY", "OFF"});  // Pushed messages still come, since Redis 7.0.10.
    return out;
  }

  void append_event(std::string& out, std::string_view key, std::string_view payload) override {
    append_command(out, {"PUBLISH", key.empty() ? "e" : key, payload});
  }

  void append_request(std::string& out, std::uint32_t /*asker*/, std::string_view payload) override {
    append_command(out, {"PUBLISH", "q", payload});
  }

  void append_reply(std::string& out, std::uint32_t asker, std::string_view payload) override {
    append_command(out, {"PUBLISH", inbox(asker), payload});
  }

  // Walks one value and all that is nested in it. A message is a push whose first string says so and whose last
  // string is the payload.
  Unit decode(std::string_view input) override {
    std::string_view rest = input;
    std::string_view first_string;
    std::string_view last_string;
    for (std::uint64_t values = 1; values > 0; --values) {
      const auto line = take_line(rest);
      if (!line) {
        return {};
      }
      if (line->starts_with('$')) {
        const auto block = take_block(rest, parse_count(line->substr(1)));
        if (!block) {
          return {};
        }
        last_string = *block;
        first_string = first_string.empty() ? last_string : first_string;
      } else {
        values += nested_values(*line);
      }
    }
    const std::size_t size = input.size() - rest.size();
    if (first_string == "message" || first_string == "pmessage") {
      return {Unit::Kind::kMessage, size, last_string};
    }
    return {input.starts_with("+PONG") ? Unit::Kind::kWelcome : Unit::Kind::kOther, size};
  }

 private:
  static std::string inbox(std::uint32_t asker) { return "r" + std::to_string(asker); }

  static std::uint64_t nested_values(std::string_view line) {
    if (line.starts_with('>') || line.starts_with('*')) {
      return parse_count(line.substr(1));
    }
    if (line.starts_with('%')) {
      return std::uint64_t{2} * parse_count(line.substr(1));
    }
    if (line.starts_with('+') || line.starts_with(':')) {
      return 0;
    }
    throw std::runtime_error(fmt::format("the Redis server said {}", mx::proto::in_quotes(line)));
  }

  Workload workload_;
};

}  // namespace

std::unique_ptr<Driver> make_redis_driver(const Workload& workload) {
  if (workload.whom != Whom::kAll) {
    throw std::runtime_error("Redis publish/subscribe has no --whom any");
  }
  return std::make_unique<RedisDriver>(workload);
}

}  // namespace mxbench
