// Fuzz target: what one peer sends to a whole broker of two shards, while others look on.
//
// Random bytes would never guess a checksum, so the input is a script: steps of a kind, a size and that many bytes.
#include "multiplexer/Recording.pb.h"
#include "proto/frame.h"
#include "proto/reserved.h"
#include "test/fuzz/targets.h"
#include "test/rig/rig.h"

namespace mx::fuzz {
namespace {

using rig::require;

constexpr std::uint32_t kBystander = 101;
constexpr std::uint32_t kStranger = 102;
constexpr std::uint32_t kEvent = 101;
constexpr std::uint64_t kStrangerId = 7;

constexpr const char* kBrokerRules = R"(
peer { type: 101 name: "BYSTANDER" queue_size: 2 when_full: WAIT max_wait_seconds: 0.2 }
peer { type: 102 name: "STRANGER" queue_size: 2 }
type { type: 101 name: "EVENT" to { peer: "BYSTANDER" whom: ALL } to { peer: "STRANGER" } }
type { type: 102 name: "OWNED" to { peer: "BYSTANDER" whom: OWNER } to { peer: "ALL_TYPES" } }
type { type: 103 name: "DIRECT" }
)";

enum class Step : std::uint8_t {
  kBytes,
  kBody,      // sealed as a frame
  kPayload,   // a message type, then the payload
  kConnect,   // anew: the size picks the shard, the dialect and whether a proper welcome is sent
  kReadSize,  // from now on
  kStall,     // one of the peers stops reading, or reads on
  kWait,
  kCount,
};

class FrameFuzzer {
 public:
  FrameFuzzer() {
    bystanders_.push_back(&broker_.join(kBystander, {.shard = 0, .id = 1}));
    bystanders_.push_back(&broker_.join(kBystander, {.shard = 1, .id = 2, .dialect = proto::Dialect::kLegacy}));
    connect(0);
  }

  void run(std::string_view input) {
    for (int steps = 0; input.size() >= 2 && steps < 64; ++steps) {
      const auto step = static_cast<Step>(static_cast<std::uint8_t>(input[0]) % static_cast<int>(Step::kCount));
      const auto size = static_cast<std::uint8_t>(input[1]);
      const std::string_view bytes = input.substr(2, step <= Step::kPayload ? size : 0);
      input.remove_prefix(2 + bytes.size());
      take(step, size, bytes);
    }
    finish();
  }

 private:
  void take(Step step, unsigned size, std::string_view bytes) {
    rig::Client& stranger = *strangers_.back();
    switch (step) {
      case Step::kBytes:
        stranger.socket.input += bytes;
        return;
      case Step::kBody:
        stranger.socket.input += proto::make_frame(bytes, stranger.dialect);
        return;
      case Step::kPayload:
        if (!bytes.empty()) stranger.send(static_cast<std::uint8_t>(bytes[0]), std::string(bytes.substr(1)));
        return;
      case Step::kConnect:
        return connect(size);
      case Step::kReadSize:
        broker_.weather.read_size = [size](std::size_t available) {
          return std::min<std::size_t>(available, size + 1);
        };
        return broker_.settle();
      case Step::kStall: {
        rig::Client& client = size % 3 == 2 ? stranger : *bystanders_[size % 3];
        client.socket.room_bytes = client.socket.room_bytes == 0 ? SIZE_MAX : 0;
        return broker_.settle();
      }
      default:
        return broker_.advance(std::chrono::milliseconds(size));
    }
  }

  // From another host than the bystanders, which it therefore cannot replace.
  void connect(unsigned choices) {
    const rig::Joining joining{.shard = choices & 1,
                               .id = kStrangerId,
                               .from = "127.0.0.2",
                               .dialect = (choices & 2) != 0 ? proto::Dialect::kLegacy : proto::Dialect::kCurrent};
    strangers_.push_back((choices & 4) != 0 ? &broker_.connect(joining) : &broker_.knock(kStranger, joining));
  }

  void finish() {
    broker_.settle();
    for (rig::Client* const client : bystanders_) client->read_on();
    for (rig::Client* const client : strangers_) {
      client->read_on();
      client->socket.input_ended = true;
    }
    broker_.settle();
    for (rig::Client* const client : strangers_) require(client->socket.closed, "a connection outlived its input");
    for (rig::Client* const client : bystanders_) client->take();  // checks every frame

    const std::uint64_t id = bystanders_[0]->send(kEvent);
    broker_.settle();
    for (rig::Client* const client : bystanders_)
      require(client->take_ids() == std::vector{id}, "a bystander was hurt");
    broker_.take_down();
    require(broker_.buffer_bytes() == 0, "a buffer was not returned");
  }

  rig::Rig broker_{kBrokerRules, {.shards = 2}, {.allows_taps = true}};
  std::vector<rig::Client*> bystanders_;
  std::vector<rig::Client*> strangers_;
};

std::string step_of(Step step, const std::string& bytes) {
  return std::string{static_cast<char>(step), static_cast<char>(bytes.size())} + bytes;
}

std::string step_of(Step step, char size) { return {static_cast<char>(step), size}; }

template <typename Payload>
std::string payload_step(std::uint32_t type, const std::string& text) {
  return step_of(Step::kPayload, static_cast<char>(type) + rig::from_text<Payload>(text).SerializeAsString());
}

std::vector<std::string> frame_seeds() {
  namespace type = proto::message_type;
  const auto body = [](const std::string& text) {
    return rig::from_text<rig::Message>("id: 5 sender: 7 " + text).SerializeAsString();
  };
  const std::string event = step_of(Step::kBody, body("type: 101 message: 'hello' key: 'k' workflow: 'w'"));
  const std::string filter = " key_filter { type: 101 pattern: 'k' pattern: 'a.*' }";
  return {
      step_of(Step::kReadSize, 2) + step_of(Step::kBytes, proto::make_frame(body("type: 102 key: 'k'"))),
      step_of(Step::kBody, body("type: 103 to: 9 report_delivery_error: true include_original_packet_in_report: true")),
      step_of(Step::kBody, body("type: 103 override_rrules { peer_type: 101 whom: ALL }")),
      step_of(Step::kBody, body(R"(type: 101 batch: '\n\x04\x08\x01\x20\x65\n\x04\x08\x02\x20\x65' confirm: [1, 2])")),
      step_of(Step::kStall, 1) + step_of(Step::kStall, 2) + event + event + event + event + step_of(Step::kWait, 120),
      payload_step<multiplexer::PeerControl>(type::kPeerControl, "routing { any: false }" + filter) + event,
      payload_step<multiplexer::BackendForPacketSearch>(type::kSearch, "packet_type: 101"),
      payload_step<multiplexer::RulesControl>(type::kRulesControl, "action: RELOAD"),
      payload_step<multiplexer::RecordingControl>(type::kRecordingControl, "action: TAP payload_limit: 2") + event,
      step_of(Step::kConnect, 7) +
          payload_step<multiplexer::WelcomeMessage>(type::kWelcome,
                                                    "type: 102 id: 7 wants_loss_notices: true" + filter) +
          event,
  };
}

}  // namespace

const Target kFrames{"frames", [](std::string_view input) { FrameFuzzer().run(input); }, frame_seeds};

}  // namespace mx::fuzz
