// A fixture that plays the other side of one stack, packet by packet, on a clock of its own.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "dataplane/tcp/stack.h"

namespace mx::tcp::testing {

using namespace std::chrono_literals;

inline constexpr Ipv4Address kOurAddress = 0x0a000002;
inline constexpr Ipv4Address kPeerAddress = 0x0a000001;
inline constexpr MacAddress kOurMac{2, 0, 0, 0, 0, 2};
inline constexpr MacAddress kPeerMac{2, 0, 0, 0, 0, 1};
inline constexpr std::uint16_t kOurPort = 1980;

// The bytes of a test stream at these positions.
std::string stream_bytes(Position start, std::int64_t size);

class CapturingLink : public Link {
 public:
  bool send(const OutgoingFrame& frame) override;

  std::vector<std::string> frames;
  bool full = false;
};

// It spoils its bytes when it is given back, so that any later use of them shows.
class TestLoan final : public Loan {
 public:
  std::size_t lend(Connection& connection, std::string bytes);
  bool is_held() const { return !parts_.empty(); }

 private:
  void give_back() override;

  std::list<std::string> parts_;
};

// A segment from the peer. Numbers are positions, as tcpdump shows them: each side's SYN is at 0.
struct In {
  std::uint8_t flags = kAck;
  Position at = 1;
  std::int64_t bytes = 0;
  Position ack = 1;
  std::vector<Range> sacks;
  std::optional<std::uint16_t> window;
  SynOptions syn;
  std::optional<Timestamps> timestamps;
};

class Script : public ::testing::Test, public Application {
 protected:
  static constexpr SynOptions kUsualOffer{.mss = 1000, .sack_permitted = true};

  Script();
  // Makes the stack from `config`, if that was not done yet.
  Stack& stack();
  // A passive open with a round trip of 10 ms.
  void accept(const SynOptions& offer = kUsualOffer, std::optional<Timestamps> timestamps = {});

  std::string frame_of(const In& segment);
  // Each runs a whole turn, and returns the TCP segments that came out, such as "P. 1:11 ack 1 | F. 11 ack 1".
  std::string in(const In& segment) { return in_frame(frame_of(segment)); }
  std::string in_frame(const std::string& frame);
  std::string in_burst(const std::vector<std::string>& frames);
  std::string turn();
  std::string wait(Duration duration);
  std::string write(std::int64_t bytes, TestLoan* loan = nullptr);

  // What the application was told since the last call, such as "open end".
  std::string events() { return std::exchange(events_, {}); }

  void on_open(Connection& opened) override;
  std::span<char> input_space(Connection& /*unused*/) override { return space; }
  void on_data(Connection& from, std::string_view bytes) override;
  void on_end_of_stream(Connection& /*unused*/) override { note("end"); }
  void on_writable(Connection& /*unused*/) override { note("writable"); }
  void on_failure(Connection& /*unused*/, Failure failure) override;

  Config config;
  Config peer;
  std::uint16_t peer_port = 40000;
  std::uint16_t peer_window = 60000;
  // Close to the end of the sequence space, so that every script wraps.
  std::uint32_t peer_initial = 0xfffffc00;
  std::uint32_t our_initial = 0;
  Time now = 1000s;
  Counters counters;
  CapturingLink link;
  Connection* connection = nullptr;
  std::string received;
  int deliveries = 0;
  std::string space = std::string(100'000, '\0');
  // They outlive the stack.
  std::array<TestLoan, 8> loans;
  std::function<void()> after_data;
  // The last segment that came out, without its payload, and all other packets that did.
  Segment last;
  std::vector<std::string> other_frames;

 private:
  void note(const std::string& event) { events_ += (events_.empty() ? "" : " ") + event; }
  std::string show(const Segment& segment);

  std::optional<Stack> stack_;
  std::string events_;
  Position written_ = 1;
};

}  // namespace mx::tcp::testing
