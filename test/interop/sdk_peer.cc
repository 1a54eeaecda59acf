// A peer built on our SDK, for the interop tests. Usage: interop_peer client|worker KEY_PATTERN HOST:PORT...
// It prints `ready`. A worker then answers each request in capitals and prints each event, until its input ends. A
// client obeys lines of its input, and prints one for each:
//   query TEXT KEY
//   send FIRST COUNT plain|batched|confirmed   with the numbers as payloads
// The host `both.test` is 127.0.0.1 and 127.0.0.2, and any other name is the first of these.
#include <algorithm>
#include <iostream>
#include <string_view>

#include "multiplexer/endpoint.h"
#include "multiplexer/threaded_client.h"

namespace {

using multiplexer::ThreadedClient;

constexpr std::uint32_t kClient = 200;
constexpr std::uint32_t kWorker = 201;
constexpr std::uint32_t kRequest = 300;
constexpr std::uint32_t kReply = 301;
constexpr std::uint32_t kEvent = 302;
constexpr float kPatienceSeconds = 60;

void say(std::string_view line) { std::cout << std::string(line) + '\n' << std::flush; }

std::vector<std::string> resolve(const std::string& host) {
  if (host == "both.test") return {"127.0.0.1", "127.0.0.2"};
  return {"127.0.0.1"};
}

void serve(ThreadedClient& worker, const std::string& pattern) {
  worker.set_search_policy([] { return true; });
  worker.set_key_filters({{kRequest, {pattern}}});
  worker.set_view_handler([&worker](const multiplexer::MessageView& message) {
    if (message.type == kEvent) say(message.payload);
    if (message.type != kRequest) return;
    std::string text(message.payload);
    std::transform(text.begin(), text.end(), text.begin(), [](unsigned char byte) { return std::toupper(byte); });
    worker.reply_view(message, text, kReply);
  });
}

void query(ThreadedClient& client) {
  multiplexer::MultiplexerMessage request = client.new_message(kRequest);
  std::cin >> *request.mutable_message() >> *request.mutable_key();
  const ThreadedClient::Result result = client.query(request, kPatienceSeconds);
  if (result.outcome == ThreadedClient::REPLIED) return say(result.reply.third->message());
  say(result.outcome == ThreadedClient::FAILED ? "failed" : "unanswered");
}

void send_events(ThreadedClient& client) {
  int first = 0;
  int count = 0;
  std::string manner;
  std::cin >> first >> count >> manner;
  client.set_delivery(kEvent, {.batch = manner != "plain",
                               .max_records = 50,
                               .max_delay = 0.01F,
                               .confirm = manner == "confirmed",
                               .retry_after = 1,
                               .timeout = kPatienceSeconds});
  for (int number = first; number < first + count; ++number)
    client.send(client.new_message(kEvent, std::to_string(number)));
  say(client.flush_all(kPatienceSeconds) && client.unconfirmed() == 0 ? "sent" : "lost");
}

}  // namespace

int main(int count, char** arguments) {
  const bool is_worker = std::string_view(arguments[1]) == "worker";
  ThreadedClient peer(is_worker ? kWorker : kClient, nullptr, {.resolver = resolve});
  if (is_worker) serve(peer, arguments[2]);
  for (int at = 3; at < count; ++at) {
    const auto [host, port] = multiplexer::parse_endpoint(arguments[at]);
    if (!peer.connect(host, port, kPatienceSeconds)) return 1;
  }
  say("ready");
  for (std::string command; std::cin >> command;) command == "query" ? query(peer) : send_events(peer);
  return 0;
}
