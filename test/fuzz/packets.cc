// Fuzz target: packets, time and an application's calls, in any order, against one TCP stack.
//
// Random bytes would never guess a sequence number or a checksum, so besides raw frames the input describes
// segments by their distance from what the connection expects.
#include <algorithm>
#include <cstdlib>
#include <string>

#include "dataplane/tcp/checksum.h"
#include "dataplane/tcp/frame_cutter.h"
#include "dataplane/tcp/stack.h"

namespace mx::tcp {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

class FuzzInput {
 public:
  explicit FuzzInput(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::string_view bytes(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::uint8_t byte() { return empty() ? 0 : static_cast<std::uint8_t>(bytes(1)[0]); }
  std::uint16_t word() {
    const unsigned low = byte();
    return static_cast<std::uint16_t>(low | byte() << 8U);
  }
  // Mostly 0, often a few segments, sometimes anything near.
  std::int32_t distance() {
    const std::uint8_t kind = byte();
    if (kind < 128) return 0;
    return kind < 224 ? (kind - 136) * 100 : static_cast<std::int16_t>(word());
  }

 private:
  std::string_view rest_;
};

Config host_config(std::uint8_t number) {
  Config config;
  config.mac = {2, 0, 0, 0, 0, number};
  config.address = 0x0a000000U + number;
  config.send_buffer_bytes = config.receive_buffer_bytes = 70'000;
  config.total_buffer_bytes = 100'000;
  config.segmentation_offload_bytes = 24'000;
  config.max_connections = 3;
  config.max_half_open = config.max_time_wait = config.max_neighbors = 1;
  return config;
}

struct LastFrame : Link {
  bool send(const OutgoingFrame& frame) override {
    bytes = FrameCutter(frame).take_frame();
    return true;
  }

  std::string bytes;
};

class PacketFuzzer : Link, Application {
 public:
  void run(FuzzInput input) {
    stack_.listen(kPort);
    while (!input.empty()) {
      const std::uint8_t choice = input.byte();
      step(choice % 16, flows_[choice / 16 % kFlows], input);
      if (choice < 192) {
        stack_.advance(now_);
        stack_.flush(now_);
      }
      require(stack_.connections() <= ours_.max_connections);
    }
    link_full_ = false;
    stack_.abort_all();
    stack_.flush(now_);
    require(stack_.connections() == 0 && stack_.buffered_bytes() == 0);
  }

 private:
  static constexpr std::uint16_t kPort = 1980;
  static constexpr std::uint16_t kFlows = 4;

  // What the other side knows of a connection. Its port is its index.
  struct Remote {
    std::uint16_t port = 0;
    std::uint32_t sequence = 0;
    std::uint32_t acknowledged = 0;
    std::uint32_t seen = 0;
    Connection* connection = nullptr;
  };

  void step(int action, Remote& remote, FuzzInput& input) {
    if (action < 8) {
      receive_segment(action, remote, input);
    } else if (action == 8) {
      receive_raw(std::string(input.bytes(input.byte())));
    } else if (action == 9) {
      receive_unreachable(remote, input);
    } else if (action == 10) {
      now_ += std::chrono::microseconds(std::int64_t{1} << input.byte() % 30);
    } else if (action == 11) {
      link_full_ = input.byte() % 4 == 1;
    } else if (remote.connection == nullptr) {
      remote.connection = stack_.connect({theirs_.address, remote.port}, now_, kPort);
    } else if (action < 15) {
      remote.connection->send(std::string(input.word(), 'x'));
    } else {
      call(remote, input.byte());
    }
  }

  static void call(Remote& remote, std::uint8_t choice) {
    constexpr std::array kCalls{&Connection::pause, &Connection::resume, &Connection::shutdown, &Connection::close,
                                &Connection::abort};
    (remote.connection->*kCalls[choice % kCalls.size()])();
    if (choice % kCalls.size() >= 3) remote.connection = nullptr;
  }

  void receive_segment(int action, Remote& remote, FuzzInput& input) {
    Segment segment;
    segment.flow = {{ours_.address, kPort}, remote.port};
    segment.remote_mac = ours_.mac;
    segment.flags = action == 0 ? kSyn : (action == 1 ? input.byte() : kAck);
    const std::uint8_t options = input.byte();
    segment.sequence = remote.sequence + input.distance();
    segment.acknowledgment = ((options & 1U) != 0 ? remote.acknowledged : remote.seen) + input.distance();
    remote.acknowledged = segment.acknowledgment;
    segment.window = input.word();
    if ((options & 2U) != 0) segment.timestamps = Timestamps{input.byte(), input.word()};
    if (segment.has(kSyn)) {
      segment.syn = {input.word(), input.byte(), (options & 4U) == 0};
    } else {
      for (; segment.sack_count < options / 64; ++segment.sack_count) {
        const std::uint32_t start = segment.acknowledgment + input.distance();
        segment.sacks[segment.sack_count] = {start, start + input.distance()};
      }
    }
    const std::string payload((options & 8U) != 0 ? input.word() % 9000 : 0, 'y');
    const std::string_view piece = payload;
    LastFrame frame;
    PacketWriter(theirs_, frame).send_segment(segment, {{&piece, 1}});
    if ((options & 16U) == 0) return stack_.receive(frame.bytes, now_);
    // With one that continues it, but for a byte that may be off.
    LastFrame next;
    segment.sequence += piece.size();
    PacketWriter(theirs_, next).send_segment(segment, {{&piece, 1}});
    const std::size_t at = input.byte();
    if (at < next.bytes.size() && (options & 32U) != 0) next.bytes[at] = static_cast<char>(input.byte());
    repair_checksum(next.bytes, 14, 34, 24);
    stack_.receive(std::array<IncomingFrame, 2>{{{frame.bytes}, {next.bytes, true}}}, now_);
  }

  void receive_unreachable(const Remote& remote, FuzzInput& input) {
    Segment quoted;
    quoted.flow = {{theirs_.address, remote.port}, kPort};
    quoted.sequence = remote.acknowledged + input.distance();
    LastFrame frame;
    PacketWriter(ours_, frame).send_segment(quoted);
    std::string body = std::string(2, '\0').append(input.bytes(2)) + frame.bytes.substr(kEthernetHeaderBytes);
    // An echo reply has the same layout, so one is made and its type changed.
    PacketWriter(theirs_, frame).send_echo_reply({ours_.mac, ours_.address, body});
    frame.bytes[34] = 3;
    frame.bytes[35] = static_cast<char>(4 - input.byte() % 2);
    repair_checksum(frame.bytes, 34, frame.bytes.size(), 36);
    stack_.receive(frame.bytes, now_);
  }

  // As it is, and again addressed to us with its checksums made right.
  void receive_raw(std::string frame) {
    owner_of(frame);
    stack_.receive(frame, now_);
    if (frame.size() < 38) return;
    std::copy(ours_.mac.begin(), ours_.mac.end(), frame.begin());
    repair_checksum(frame, 14, 34, 24);
    if (frame[23] == 1) repair_checksum(frame, 34, frame.size(), 36);
    stack_.receive(frame, now_, true);
  }

  static void repair_checksum(std::string& frame, std::size_t start, std::size_t end, std::size_t field) {
    frame[field] = frame[field + 1] = 0;
    Checksum checksum;
    checksum.add(std::string_view(frame).substr(start, end - start));
    frame[field] = static_cast<char>(checksum.complement() >> 8U);
    frame[field + 1] = static_cast<char>(checksum.complement());
  }

  // Whatever came in, what goes out is well formed and fits the link.
  bool send(const OutgoingFrame& frame) override {
    if (link_full_) return false;
    FrameCutter cutter(frame);
    require(cutter.frames() <= OutgoingFrame::kMaxSegments);
    for (std::size_t count = cutter.frames(); count > 0; --count) observe(cutter.take_frame());
    return true;
  }

  void observe(const std::string& frame) {
    require(frame.size() <= kEthernetHeaderBytes + ours_.mtu);
    const Packet packet = parse_packet(frame, theirs_, false);
    if (const auto* dropped = std::get_if<Dropped>(&packet)) {
      require(dropped->reason == Counter::kDroppedNotForUs);
    } else if (const auto* segment = std::get_if<Segment>(&packet); segment != nullptr && !segment->has(kRst)) {
      require(segment->payload.find_first_not_of('x') == std::string_view::npos);
      Remote& remote = flows_[segment->flow.local_port % kFlows];
      remote.sequence = segment->acknowledgment;
      remote.seen = segment->sequence + segment->length();
    }
  }

  void on_open(Connection& connection) override {
    flows_[connection.flow().remote.port % kFlows].connection = &connection;
  }
  std::span<char> input_space(Connection& /*unused*/) override { return space_; }
  void on_data(Connection& /*unused*/, std::string_view bytes) override { require(!std::string(bytes).empty()); }
  void on_end_of_stream(Connection& /*unused*/) override {}
  void on_writable(Connection& /*unused*/) override {}
  void on_failure(Connection& connection, Failure /*unused*/) override {
    require(connection.state() == State::kClosed);
  }

  const Config ours_ = host_config(2);
  const Config theirs_ = host_config(1);
  std::array<Remote, kFlows> flows_{{{0}, {1}, {2}, {3}}};
  Counters counters_;
  Stack stack_{ours_, *this, *this, counters_};
  Time now_{};
  std::vector<char> space_ = std::vector<char>(5000);
  bool link_full_ = false;
};

}  // namespace
}  // namespace mx::tcp

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  mx::tcp::PacketFuzzer().run(mx::tcp::FuzzInput({reinterpret_cast<const char*>(data), size}));
  return 0;
}
