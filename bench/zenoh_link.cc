// A Link whose connections are sessions with a Zenoh router. It packs whole network messages into numbered batches, as
// Zenoh's own clients do, and unpacks the router's. Generator thread only.
#include <array>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "bench/drivers/zenoh_wire.h"
#include "bench/link.h"

namespace mxbench {
namespace {

class ZenohLink final : public Link {
 public:
  explicit ZenohLink(std::unique_ptr<Link> inner) : inner_(std::move(inner)) {}

  Id connect(const Address& address) override {
    const Id id = inner_->connect(address);
    sessions_.emplace_back();
    const std::array<std::uint32_t, 2> name = {id + 1, run_};
    std::string init = {static_cast<char>(kInit | zenoh::kExtended), kVersion, (sizeof name - 1) << 4U | kClient};
    init.append(reinterpret_cast<const char*>(name.data()), sizeof name).push_back(kLowLatency);
    append_batch(sessions_[id], init);
    flush(id);
    return id;
  }

  std::size_t send(Id id, std::string_view bytes) override {
    Session& session = sessions_[id];
    if (!session.open || !session.unsent.empty()) return 0;
    for (std::string_view rest = bytes; !rest.empty();) {
      const std::size_t size = next_run(session, rest);
      append_messages(session, rest.substr(0, size));
      rest.remove_prefix(size);
    }
    flush(id);
    return bytes.size();
  }

  std::size_t receive(Id id, std::span<char> buffer) override {
    Session& session = sessions_[id];
    // All that is read must fit `buffer`, so that nothing stays behind where poll() cannot see it.
    std::size_t size = session.unread.copy(buffer.data(), session.unread.size());
    size += inner_->receive(id, buffer.subspan(size));
    std::string_view input(buffer.data(), size);
    std::size_t total = 0;
    while (const auto batch = take_batch(session, input)) {
      const std::string_view messages = open_batch(session, *batch);
      std::char_traits<char>::move(&buffer[total], messages.data(), messages.size());
      total += messages.size();
    }
    session.unread.assign(input);
    if (!session.blocked && !session.unsent.empty()) flush(id);
    return total;
  }

  std::span<const Id> poll() override {
    for (const Id id : std::exchange(blocked_, {})) flush(id);
    return inner_->poll();
  }

  void mute(Id id) override { inner_->mute(id); }

 private:
  enum : std::uint8_t { kInit = 1, kOpen = 2, kClose = 3, kKeepAlive = 4, kFrame = 5, kFragment = 6 };
  static constexpr char kVersion = 9;
  static constexpr unsigned kClient = 2;
  static constexpr char kLowLatency = 5;  // An extension. Where the router has it on, each message goes by itself.
  static constexpr unsigned kReliable = 0x20;
  static constexpr unsigned kSized = 0x40;      // Of an init.
  static constexpr unsigned kInSeconds = 0x40;  // Of an open.
  static constexpr unsigned kMore = 0x40;       // Of a fragment.
  static constexpr std::uint32_t kLeaseSeconds = 86'400;
  static constexpr std::uint32_t kSequenceMask = (1U << 28U) - 1;
  static constexpr std::size_t kMostOverhead = 7;  // A batch's length, and a frame's header and sequence number.

  struct Session {
    bool open = false;
    bool low_latency = false;
    bool blocked = false;
    std::uint32_t sequence = 0;
    std::size_t room = 0xffff - kMostOverhead;  // For messages in a batch.
    std::string unsent;
    std::string unread;

    [[nodiscard]] std::size_t length_bytes() const { return open && low_latency ? 4 : 2; }
  };

  // The size of as many whole messages as fit a batch, or of one that does not.
  static std::size_t next_run(const Session& session, std::string_view messages) {
    if (!session.low_latency && messages.size() <= session.room) return messages.size();
    std::size_t run = 0;
    do {
      const std::size_t size = zenoh::first_message(messages.substr(run)).size;
      if (size == 0) throw std::logic_error("a Zenoh session was given part of a message");
      if (run > 0 && run + size > session.room) break;
      run += size;
    } while (!session.low_latency && run < messages.size());
    return run;
  }

  static void append_batch(Session& session, std::string_view head, std::string_view body = {}) {
    const auto length = static_cast<std::uint32_t>(head.size() + body.size());
    session.unsent.append(reinterpret_cast<const char*>(&length), session.length_bytes()).append(head).append(body);
  }

  static void append_messages(Session& session, std::string_view run) {
    const bool fits = run.size() <= session.room;
    if (session.low_latency) {
      if (!fits) throw std::runtime_error("the Zenoh router has lowlatency on, which takes no message that large");
      append_batch(session, run);
      return;
    }
    while (!run.empty()) {
      const std::string_view part = run.substr(0, session.room);
      run.remove_prefix(part.size());
      std::string head(1, static_cast<char>((fits ? kFrame : kFragment) | kReliable | (run.empty() ? 0 : kMore)));
      zenoh::append_number(head, session.sequence++ & kSequenceMask);
      append_batch(session, head, part);
    }
  }

  static std::optional<std::string_view> take_batch(const Session& session, std::string_view& input) {
    zenoh::Fields fields(input);
    std::uint32_t length = 0;
    fields.take(session.length_bytes()).copy(reinterpret_cast<char*>(&length), sizeof length);
    if (length > 0xffff) throw std::runtime_error("the broker does not speak Zenoh");
    const std::string_view batch = fields.take(length);
    if (!fields.whole()) return std::nullopt;
    input = fields.rest();
    return batch;
  }

  // Returns the network messages in it, and answers anything else.
  static std::string_view open_batch(Session& session, std::string_view batch) {
    zenoh::Fields fields(batch);
    const unsigned header = fields.byte();
    switch (header & zenoh::kIdMask) {
      case kFrame:
      case kFragment:
        fields.number();
        fields.extensions(header);
        return fields.rest();
      case kInit:
        answer_init(session, header, fields);
        return {};
      case kOpen:
        session.open = true;
        return {};
      case kKeepAlive:
        append_batch(session, std::string(1, kKeepAlive));
        return {};
      case kClose:
        throw std::runtime_error(fmt::format("the Zenoh router closed a session, with reason {}", fields.byte()));
      default:
        if (!session.low_latency) throw std::runtime_error("the broker does not speak Zenoh");
        return batch;
    }
  }

  static void answer_init(Session& session, unsigned header, zenoh::Fields& fields) {
    fields.byte();                            // The version.
    fields.take((fields.byte() >> 4U) + 1U);  // The router's name.
    if ((header & kSized) != 0) {
      fields.byte();  // The width of sequence numbers.
      const unsigned low = fields.byte();
      session.room = std::max<std::size_t>(fields.byte() << 8U | low, 2 * kMostOverhead) - kMostOverhead;
    }
    std::string open(1, static_cast<char>(kOpen | kInSeconds));
    zenoh::append_number(open, kLeaseSeconds);
    zenoh::append_number(open, session.sequence);
    zenoh::append_bytes(open, fields.bytes());  // The cookie.
    session.low_latency = (fields.extensions(header) & 1U << kLowLatency) != 0;
    append_batch(session, open);
  }

  void flush(Id id) {
    Session& session = sessions_[id];
    session.blocked = !session.unsent.erase(0, inner_->send(id, session.unsent)).empty();
    if (session.blocked) blocked_.push_back(id);
  }

  std::unique_ptr<Link> inner_;
  std::uint32_t run_ = std::random_device()() | 1U << 31U;  // A name's last byte is not 0.
  std::vector<Session> sessions_;
  std::vector<Id> blocked_;
};

}  // namespace

std::unique_ptr<Link> make_zenoh_link(std::unique_ptr<Link> inner) {
  return std::make_unique<ZenohLink>(std::move(inner));
}

}  // namespace mxbench
