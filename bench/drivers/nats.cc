// The NATS client protocol, with one-letter subjects and no acknowledgements. Generator thread only.
#include <fmt/compile.h>

#include <iterator>

#include "bench/drivers/driver.h"
#include "bench/drivers/text.h"
#include "proto/text.h"

namespace mxbench {
namespace {

class NatsDriver final : public Driver {
 public:
  explicit NatsDriver(const Workload& workload) : workload_(workload) {}

  std::string greeting(Peer peer) override {
    return R"(CONNECT {"verbose":false,"pedantic":false,"echo":false})"
           "\r\n" +
           subscriptions(peer) + "PING\r\n";
  }

  void append_event(std::string& out, std::string_view key, std::string_view payload) override {
    fmt::format_to(std::back_inserter(out), FMT_COMPILE("PUB {} {}\r\n"), key.empty() ? "e" : key, payload.size());
    out.append(payload).append(kCrlf);
  }

  void append_request(std::string& out, std::uint32_t asker, std::string_view payload) override {
    fmt::format_to(std::back_inserter(out), FMT_COMPILE("PUB q r{} {}\r\n"), asker, payload.size());
    out.append(payload).append(kCrlf);
  }

  void append_reply(std::string& out, std::uint32_t asker, std::string_view payload) override {
    fmt::format_to(std::back_inserter(out), FMT_COMPILE("PUB r{} {}\r\n"), asker, payload.size());
    out.append(payload).append(kCrlf);
  }

  Unit decode(std::string_view input) override {
    std::string_view rest = input;
    const auto line = take_line(rest);
    if (!line) {
      return {};
    }
    if (line->starts_with("MSG ")) {
      const auto payload = take_block(rest, parse_count(line->substr(line->rfind(' ') + 1)));
      return payload ? Unit{Unit::Kind::kMessage, input.size() - rest.size(), *payload} : Unit{};
    }
    const std::size_t size = input.size() - rest.size();
    if (*line == "PONG") {
      return {Unit::Kind::kWelcome, size};
    }
    if (*line == "PING") {
      return {Unit::Kind::kPing, size, "PONG\r\n"};
    }
    if (line->starts_with("INFO ")) {
      return {Unit::Kind::kOther, size};
    }
    throw std::runtime_error(fmt::format("the NATS server said {}", mx::proto::in_quotes(*line)));
  }

 private:
  [[nodiscard]] std::string subscriptions(Peer peer) const {
    if (peer.role == Role::kAsker) {
      return fmt::format("SUB r{} 1\r\n", peer.index);
    }
    if (peer.role == Role::kAnswerer) {
      return "SUB q 1\r\n";
    }
    if (peer.role != Role::kConsumer) {
      return {};
    }
    std::string out;
    if (workload_.shape == Shape::kMixed) {
      std::uint32_t number = 0;
      for (const Topic topic : Feed::get().topics_of(peer.index)) {
        out += fmt::format("SUB {}.* {:03}\r\n", topic.subject_prefix(), number++);
      }
      return out;
    }
    const char* group = workload_.whom == Whom::kAny ? " g" : "";
    if (workload_.patterns == 0) {
      return fmt::format("SUB {}{} 1\r\n", workload_.keyed() ? key_family(0) + ".*" : "e", group);
    }
    for (std::uint32_t pattern = 0; pattern < workload_.patterns; ++pattern) {
      out += fmt::format("SUB {}.*{} {:06}\r\n", key_family(pattern), group, pattern);
    }
    return out;
  }

  Workload workload_;
};

}  // namespace

std::unique_ptr<Driver> make_nats_driver(const Workload& workload) { return std::make_unique<NatsDriver>(workload); }

}  // namespace mxbench
