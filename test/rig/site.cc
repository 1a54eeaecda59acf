#include "test/rig/site.h"

#include <arpa/inet.h>
#include <poll.h>

#include "client/api/platform.h"
#include "client/links/ring_link.h"
#include "proto/frame.h"

namespace mx::rig {
namespace {

namespace core = multiplexer::core;
using core::Transfer;
using multiplexer::Event;

bool has_ended(const Wire& wire) { return wire.socket == nullptr || wire.socket->output_ended || wire.socket->closed; }

void cut(Wire& wire) {
  if (wire.socket != nullptr) std::exchange(wire.socket, nullptr)->reset = true;
}

void hide_flow_control(std::string& output) {
  const std::size_t bytes = proto::read_header(output.data()).body_bytes;
  Message frame;
  require(frame.ParseFromString(output.substr(proto::kHeaderBytes, bytes)), "a welcome does not parse");
  auto welcome = payload_of<multiplexer::WelcomeMessage>(frame);
  welcome.clear_offers_flow_control();
  welcome.clear_clock_us();
  welcome.clear_takes_markers();
  welcome.clear_returns();
  welcome.clear_age_ms();
  welcome.clear_has_served_others();
  welcome.clear_names_recipients();
  frame.set_message(welcome.SerializeAsString());
  output.replace(0, proto::kHeaderBytes + bytes, proto::make_frame(frame.SerializeAsString()));
}

class WireLink final : public core::Link {
 public:
  WireLink(Site& site, std::shared_ptr<Wire> wire, bool listened)
      : site_(site), wire_(std::move(wire)), listened_(listened) {}
  ~WireLink() override { wire_->closed = wire_->output_ended = true; }

  Transfer::Status establish() override { return listened_ ? Transfer::kDone : fail("Connection refused").status; }

  Transfer read(std::span<char> room) override {
    if (wire_->socket == nullptr) return fail("Connection reset by peer");
    std::string& output = wire_->socket->output;
    if (output.empty()) return has_ended(*wire_) ? fail("the broker closed the connection") : Transfer{Transfer::kWait};
    if (!std::exchange(has_read_, true) && site_.hides_flow_control) hide_flow_control(output);
    const std::size_t bytes = output.copy(room.data(), site_.transfer_size(std::min(room.size(), output.size())));
    output.erase(0, bytes);
    wire_->told_bytes = output.size();
    return {output.empty() ? Transfer::kWait : Transfer::kDone, bytes};
  }

  Transfer write(std::span<iovec> pieces) override {
    require(!wire_->output_ended, "a client wrote to a link whose output had ended");
    if (wire_->socket == nullptr) return fail("Broken pipe");
    const std::size_t free_bytes = Site::kBufferBytes - wire_->unsent.size();
    const std::size_t most = free_bytes == 0 ? 0 : site_.transfer_size(free_bytes);
    Transfer transfer;
    for (const iovec& piece : pieces) {
      const std::size_t bytes = std::min(piece.iov_len, most - transfer.bytes);
      wire_->unsent.append(static_cast<const char*>(piece.iov_base), bytes);
      transfer.bytes += bytes;
      if (bytes < piece.iov_len) transfer.status = Transfer::kWait;
    }
    wire_->blocked = transfer.status == Transfer::kWait;
    return transfer;
  }

  void end_output() override { wire_->output_ended = true; }
  std::size_t unacknowledged_bytes() override { return wire_->unsent.size(); }
  void abort() override { cut(*wire_); }

 private:
  Site& site_;
  std::shared_ptr<Wire> wire_;
  bool listened_;
  bool has_read_ = false;
};

struct InstantLookup final : core::Lookup {
  const Result* result() override { return &found; }
  Result found;
};

// As epoll's edges, each change is told once.
core::Readiness readiness_of(const Wire& wire) {
  const bool hung_up = has_ended(wire) && !wire.told_end;
  return {.link = wire.link,
          .readable = wire.socket != nullptr && wire.socket->output.size() > wire.told_bytes,
          .writable = wire.fresh || (wire.blocked && (hung_up || wire.unsent.size() < Site::kBufferBytes)),
          .hung_up = hung_up};
}

bool is_ready(const Wire& wire) {
  const core::Readiness readiness = readiness_of(wire);
  return !wire.closed && (readiness.readable || readiness.writable || readiness.hung_up);
}

class SitePlatform final : public multiplexer::detail::Platform, core::Clock, core::Network {
 public:
  SitePlatform(Site& site, Peer& peer, const multiplexer::ClientOptions& options, std::uint64_t seed)
      : site_(site), peer_(peer), resolver_(options.resolver), seed_(seed) {
    if (site.offers_rings && options.shared_memory) descriptor_ = poller_.emplace().descriptor();
  }

  const core::Clock& clock() override { return *this; }
  core::Network& network() override { return *this; }
  std::uint64_t seed() override { return seed_; }
  int descriptor() override { return descriptor_; }
  void close_inherited() override {}

  std::span<const core::Readiness> poll(core::Time, core::Time) override {
    ready_.clear();
    for (const std::shared_ptr<Wire>& wire : peer_.wires) {
      if (!is_ready(*wire)) continue;
      const core::Readiness& told = ready_.emplace_back(readiness_of(*wire));
      if (wire->socket != nullptr) wire->told_bytes = wire->socket->output.size();
      wire->fresh = false;
      wire->blocked = wire->blocked && !told.writable;
      wire->told_end = has_ended(*wire);
    }
    if (multiplexer::links::Poller::Ready storage; poller_)
      std::ranges::copy(poller_->wait(storage, false), std::back_inserter(ready_));
    return ready_;
  }

 private:
  core::Time now() const override { return peer_.now(); }
  std::uint64_t microseconds_since_1970() const override {
    return site_.now().time_since_epoch() / std::chrono::microseconds(1);
  }

  core::Process process() const override { return {"peer", "site", 1}; }

  std::unique_ptr<core::Lookup> look_up(const core::HostAndPort& target) override {
    auto lookup = std::make_unique<InstantLookup>();
    for (const std::string& ip : resolver_(target.first)) {
      lookup->found.addresses.push_back(core::SocketAddress::parse({ip, target.second}).value());
    }
    peer_.wires.push_back(std::make_shared<Wire>(Wire{.broker = SIZE_MAX}));  // it is ready once, which causes a turn
    return lookup;
  }

  std::unique_ptr<core::Link> connect(const core::SocketAddress& address, const std::string&,
                                      core::LinkId id) override {
    const std::uint16_t port = ntohs(address.v4.sin_port);
    const std::size_t number = port == Site::kSharedPort ? ntohl(address.v4.sin_addr.s_addr) % 256 : port;
    const auto wire = std::make_shared<Wire>(Wire{.broker = number - 1, .link = id});
    const bool closes = std::ranges::count(site_.closing_hosts, inet_ntoa(address.v4.sin_addr)) != 0;
    if (!closes && site_.is_up(wire->broker)) {
      Rig& broker = site_.broker(wire->broker);
      wire->socket = &broker.connect({.shard = static_cast<unsigned>((seed_ + id) % broker.control_thread())}).socket;
      wire->socket->room_bytes = Site::kBufferBytes;
    }
    peer_.wires.push_back(wire);
    std::unique_ptr<core::Link> link = std::make_unique<WireLink>(site_, wire, closes || wire->socket != nullptr);
    return poller_ ? multiplexer::links::with_rings(*poller_, std::move(link), id) : std::move(link);
  }

  Site& site_;
  Peer& peer_;
  decltype(multiplexer::ClientOptions::resolver) resolver_;
  std::uint64_t seed_;
  std::vector<core::Readiness> ready_;
  std::optional<multiplexer::links::Poller> poller_;  // for its bells
  int descriptor_ = -1;
};

}  // namespace

Peer::Peer(Site& site, std::uint32_t type, const multiplexer::ClientOptions& options, std::uint64_t seed)
    : site_(site),
      clock_ahead_(std::chrono::minutes(seed % 7 * 20)),
      client_(type, options, std::make_unique<SitePlatform>(site, *this, options, seed)) {}

// As a process that is killed: the client's destructor then has nothing to wait for.
Peer::~Peer() {
  cut_links();
  client_.shutdown(0);
  for (std::vector<Event> unheard(64); !client_.ended();) client_.poll(unheard);
}

void Peer::cut_links() {
  for (const std::shared_ptr<Wire>& wire : wires) cut(*wire);
}

void Peer::cut_link_to(std::size_t broker) {
  for (const std::shared_ptr<Wire>& wire : wires) {
    if (wire->broker == broker) cut(*wire);
  }
}

void Peer::freeze(Duration time) { busy_until_ = std::max(busy_until_, site_.now() + time); }

Instant Peer::now() const { return site_.now() + clock_ahead_; }

std::vector<Peer::Record> Peer::all(Event::Kind kind) const {
  std::vector<Record> found;
  std::ranges::copy_if(records, std::back_inserter(found), [&](const Record& record) { return record.kind == kind; });
  return found;
}

std::vector<std::string> Peer::payloads() const {
  std::vector<std::string> texts;
  for (const Record& record : records) {
    if (record.kind == Event::MESSAGE) texts.push_back(record.text);
  }
  return texts;
}

std::vector<Event::Kind> Peer::ends_of(std::uint64_t token) const {
  std::vector<Event::Kind> kinds;
  for (const Record& record : records) {
    if (record.token == token) kinds.push_back(record.kind);
  }
  return kinds;
}

Instant Peer::next_step() const {
  if (client_.ended()) return Instant::max();
  pollfd bells{client_.descriptor(), POLLIN, 0};
  const bool ready = std::ranges::any_of(wires, [](const auto& wire) { return is_ready(*wire); }) ||
                     (bells.fd >= 0 && ::poll(&bells, 1, 0) > 0);
  return std::max(busy_until_, ready ? site_.now() : client_.next_deadline() - clock_ahead_);
}

bool Peer::step() {
  if (next_step() > site_.now()) return false;
  std::vector<Event> events(events_a_poll);
  events.resize(client_.poll(events));
  busy_until_ = site_.now();
  for (const Event& event : events) {
    const bool has_payload = event.kind == Event::MESSAGE || event.kind == Event::REPLIED;
    const std::string_view text = has_payload ? event.message.payload : event.text;
    records.push_back({event.kind, event.token, event.message.id, std::string(text.substr(0, 200)), event.reason,
                       event.count, site_.now(), event.loss != nullptr ? std::optional(*event.loss) : std::nullopt});
    if (event.kind == Event::MESSAGE) busy_until_ += time_a_message;
    if (on_event) on_event(event);
  }
  return true;
}

Site::Site(std::string rules, std::size_t brokers, unsigned shards, bool offers_rings)
    : offers_rings(offers_rings), rules_(std::move(rules)), shards_(shards), brokers_(brokers) {
  for (std::size_t index = 0; index < brokers; ++index) start(index);
}

Site::~Site() { peers_.clear(); }

void Site::start(std::size_t index) {
  require(!is_up(index), "that broker is up");
  brokers_[index] =
      std::make_unique<Rig>(rules_, dataplane::Settings{.broker_id = kBrokerId + starts_++, .shards = shards_},
                            control::Policy(), std::chrono::hours(index), offers_rings);
}

void Site::kill(std::size_t index) {
  for (Peer& peer : peers_) {
    for (const std::shared_ptr<Wire>& wire : peer.wires) {
      if (wire->broker == index) wire->socket = nullptr;
    }
  }
  brokers_[index].reset();
}

void Site::set_frozen(std::size_t index, bool frozen) {
  Rig& rig = broker(index);
  for (unsigned actor = 0; actor < rig.actors(); ++actor) frozen ? rig.freeze(actor) : rig.thaw(actor);
}

Peer& Site::add(std::uint32_t type, const multiplexer::ClientOptions& options) {
  return peers_.emplace_back(*this, type, options, (seed << 20) + 1000 * peers_.size() + peers_.size());
}

Peer& Site::join(std::uint32_t type, const multiplexer::ClientOptions& options) {
  Peer& peer = add(type, options);
  for (std::size_t index = 0; index < brokers_.size(); ++index) peer->connect("127.0.0.1", port_of(index));
  settle();
  return peer;
}

bool Site::pump(Wire& wire) {
  if (wire.socket == nullptr) return false;
  Socket& socket = *wire.socket;
  if (wire.closed && !socket.output.empty()) return cut(wire), true;  // a closed socket answers data with a reset
  socket.room_bytes = bytes_towards_a_client - std::min(bytes_towards_a_client, socket.output.size());
  const std::size_t room = socket.closed ? SIZE_MAX : kBufferBytes - (socket.input.size() - socket.handed_bytes);
  const std::size_t bytes = std::min(room, wire.unsent.size());
  socket.input.append(wire.unsent, 0, bytes);
  wire.unsent.erase(0, bytes);
  const bool ends = wire.output_ended && wire.unsent.empty() && !std::exchange(socket.input_ended, true);
  return bytes != 0 || ends;
}

void Site::settle() {
  constexpr int kMostRounds = 1'000'000;
  for (int round = 0, quiet_rounds = 0; quiet_rounds < 2; ++round) {
    require(round < kMostRounds, "the site does not come to rest");
    bool moved = false;
    for (Peer& peer : peers_) {
      moved = peer.step() || moved;
      for (const std::shared_ptr<Wire>& wire : peer.wires) moved = pump(*wire) || moved;
      peer.wires.remove_if([](const auto& wire) {
        return wire.use_count() == 1 && wire->socket == nullptr && (wire->closed || !wire->fresh);
      });
    }
    for (const std::unique_ptr<Rig>& rig : brokers_) {
      if (rig == nullptr) continue;
      moved = rig->pump_bells() || moved;
      rig->settle();
    }
    quiet_rounds = moved ? 0 : quiet_rounds + 1;
  }
  for (std::size_t index = 0; index < brokers_.size(); ++index) {
    if (is_up(index) && broker(index).has_quit()) kill(index);
  }
}

void Site::advance(Duration time) {
  static_cast<void>(advance_until([] { return false; }, time));
}

bool Site::advance_until(const std::function<bool()>& condition, Duration patience) {
  constexpr Duration kLongestStep = std::chrono::milliseconds(20);  // what a broker does by itself is seen this late
  const Instant end = now_ + patience;
  for (settle(); !condition(); settle()) {
    if (now_ >= end) return false;
    Instant next = std::min(end, now_ + kLongestStep);
    for (const Peer& peer : peers_) next = std::min(next, std::max(now_, peer.next_step()));
    for (const std::unique_ptr<Rig>& rig : brokers_) {
      if (rig != nullptr) rig->advance(next - now_);
    }
    now_ = next;
  }
  return true;
}

}  // namespace mx::rig
