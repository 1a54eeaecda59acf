// A producer or a consumer of scripts/soak. It appends 8-byte record numbers to a file: a producer those that were
// confirmed to it, a consumer those that it is about to confirm. SIGTERM ends it, a producer once all are confirmed.
// A quote goes beside each record, under a key or through every broker, and a consumer fails if one is late or
// repeated.
#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <csignal>
#include <map>
#include <set>
#include <thread>

#include "multiplexer/endpoint.h"
#include "multiplexer/threaded_client.h"

namespace {

constexpr std::uint32_t kProducer = 201;
constexpr std::uint32_t kConsumer = 202;
constexpr std::uint32_t kRecord = 201;
constexpr std::uint32_t kQuote = 202;
constexpr std::uint64_t kKeys = 25;
constexpr std::uint64_t kCopyEvery = 101;  // one quote in so many, so that remembering them takes little memory
constexpr auto kTick = std::chrono::milliseconds(20);

volatile std::sig_atomic_t asked_to_leave = 0;

[[noreturn]] void fail(const std::string& cause) {
  std::cerr << cause << std::endl;
  _exit(1);
}

// Mostly small, and now and then many packets long.
std::string payload_of(std::uint64_t number) {
  std::string payload = std::to_string(number) + " ";
  return payload.append(number % 500 == 0 ? 50'000 : number % 200, static_cast<char>(number));
}

// Unbuffered, so that a kill loses nothing that was noted.
void note(int file, std::uint64_t number) {
  if (write(file, &number, sizeof number) != sizeof number) fail("cannot write the record file");
}

void check_quote(const multiplexer::MultiplexerMessage& quote) {
  static std::map<std::pair<std::uint64_t, std::string>, std::uint64_t> newest;
  static std::set<std::uint64_t> copies;
  const std::uint64_t number = std::stoull(quote.message());
  if (!quote.has_key() && !copies.insert(number).second) fail("a copy came twice");
  if (quote.has_key() && std::exchange(newest[{quote.sender(), quote.key()}], number) >= number)
    fail("a quote came behind a later one of its key");
}

void produce(multiplexer::ThreadedClient& client, int file, std::uint64_t first, unsigned rate) {
  client.set_delivery(kRecord, {.batch = true, .confirm = true, .retry_after = 2, .timeout = 600});
  std::uint64_t sent = 0;
  std::atomic<std::uint64_t> confirmed = 0;
  for (std::uint64_t tick = 1; asked_to_leave == 0; ++tick) {
    for (; sent < tick * rate * kTick / std::chrono::seconds(1); ++sent) {
      const std::uint64_t number = first + sent;
      client.send(client.new_message(kRecord, payload_of(number)), nullptr, [&, file, number](unsigned was_confirmed) {
        if (was_confirmed != 1) fail("gave up on a record");
        note(file, number);
        ++confirmed;
      });
      if (number % kCopyEvery == 0) {
        client.send_all(client.new_message(kQuote, std::to_string(number)));
      } else {
        client.send_span(kQuote, std::to_string(number), std::to_string(number % kKeys));
      }
    }
    std::this_thread::sleep_for(kTick);
  }
  while (confirmed < sent) std::this_thread::sleep_for(kTick);
}

}  // namespace

int main(int count, char** arguments) try {
  std::string path, authority;
  std::vector<std::string> brokers;
  std::uint64_t first = 0;
  unsigned rate = 0;
  CLI::App app;
  app.add_option("--file", path)->required();
  app.add_option("--brokers", brokers)->required();
  app.add_option("--tls-ca", authority);
  app.add_option("--first", first, "The number of a producer's first record");
  app.add_option("--rate", rate, "Records a second; 0 makes it a consumer");
  bool shared_memory = false;
  app.add_flag("--shared-memory", shared_memory, "Else it stays on TCP, where packets can be lost");
  CLI11_PARSE(app, count, arguments);

  std::signal(SIGTERM, [](int) { asked_to_leave = 1; });
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644);
  if (file < 0) fail("cannot open " + path);
  multiplexer::ClientOptions options{.shared_memory = shared_memory};
  if (!authority.empty()) options.tls = {.ca_file = authority};
  const auto consume = [file](const multiplexer::IncomingMessage& message) {
    if (message.third->type() == kQuote) check_quote(*message.third);
    if (message.third->type() != kRecord) return;
    const std::uint64_t number = std::strtoull(message.third->message().c_str(), nullptr, 10);
    if (message.third->message() != payload_of(number)) fail("a record is damaged");
    note(file, number);
  };
  multiplexer::ThreadedClient client(rate > 0 ? kProducer : kConsumer, consume, options);
  for (const std::string& broker : brokers) {
    const auto [host, port] = multiplexer::parse_endpoint(broker);
    client.connect(host, port, /*timeout=*/1);  // it goes on trying
  }
  if (rate > 0) produce(client, file, first, rate);
  while (asked_to_leave == 0) std::this_thread::sleep_for(kTick);
} catch (const std::exception& error) {
  fail(error.what());
}
