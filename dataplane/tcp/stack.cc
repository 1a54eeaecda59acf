// Finds each packet its connection, listens, and runs the timers. The stack's thread.
#include "dataplane/tcp/stack.h"

#include <algorithm>
#include <utility>

#include "dataplane/tcp/secrets.h"
#include "dataplane/tcp/train.h"
#include "proto/invariant.h"

namespace mx::tcp {

void Stack::stop_listening() {
  listening_ports_.clear();
  for (const auto& connection : connections_) {
    if (connection->state() == State::kSynReceived && !connection->held_) {
      connection->abort();
    }
  }
}

Connection* Stack::connect(const Endpoint& remote, Time now, std::uint16_t local_port) {
  constexpr std::uint32_t kFirstPort = 1024;  // RFC 6056 3.2
  constexpr std::uint32_t kPorts = 65536 - kFirstPort;
  host_.now = now;
  Flow flow{remote, local_port};
  const std::uint32_t offset = port_offset(host_.config, remote);
  for (std::uint32_t tries = 0; flow.local_port == 0 && tries < kPorts; ++tries) {
    const auto port = static_cast<std::uint16_t>(kFirstPort + (offset + ports_tried_++) % kPorts);
    const bool is_ours = port % host_.config.port_modulus == host_.config.port_remainder;
    if (is_ours && !listens_on(port) && find({remote, port}) == nullptr) {
      flow.local_port = port;
    }
  }
  if (flow.local_port == 0 || find(flow) != nullptr || connections_.size() >= host_.config.max_connections) {
    return nullptr;
  }
  Connection& connection = create(flow);
  connection.open_actively();
  return &connection;
}

void Stack::abort_all() {
  for (const auto& connection : connections_) {
    give_up(*connection);
  }
}

void Stack::abort_orphans() {
  for (const auto& connection : connections_) {
    if (!connection->held_ && connection->synchronized()) {
      give_up(*connection);
    }
  }
}

void Stack::give_up(Connection& connection) {
  // A peer that has every byte and was sent our FIN is better off without a reset, which it would see as an error.
  const Sender& sender = connection.sender_;
  if (sender.buffered_bytes() == 0 && sender.next() > sender.written()) {
    connection.set_state(State::kClosed);
  }
  connection.abort();
}

void Stack::receive(std::span<const IncomingFrame> frames, Time now) {
  host_.now = now;
  while (!frames.empty()) {
    const IncomingFrame& frame = frames.front();
    frames = frames.subspan(1);
    Packet packet = parse_packet(frame.bytes, host_.config, frame.tcp_checksum_verified);
    if (auto* segment = std::get_if<Segment>(&packet); segment == nullptr) {
      on_other_packet(packet);
    } else if (Connection* connection = on_segment(*segment); connection != nullptr && !frames.empty()) {
      frames = frames.subspan(take_train(*connection, frame.bytes, *segment, frames));
    }
  }
}

std::size_t Stack::take_train(Connection& connection, std::string_view frame, Segment& segment,
                              std::span<const IncomingFrame> next) {
  const std::size_t most = std::min(connection.room_in_train(), next.size());
  const std::uint32_t awaited = to_sequence(connection.receiver_.next(), connection.receive_initial_);
  if (most == 0 || segment.payload.empty() || segment.sequence + segment.length() != awaited) {
    return 0;
  }
  const std::size_t count = join_train(frame, segment, next.first(most), host_.application.input_space(connection));
  if (count > 0) {
    host_.counters.add(Counter::kSegmentsReceived, count);
    connection.on_segment(segment);
  }
  return count;
}

void Stack::on_other_packet(const Packet& packet) {
  if (const auto* arp = std::get_if<Arp>(&packet)) {
    on_arp(*arp);
  } else if (const auto* echo = std::get_if<EchoRequest>(&packet)) {
    if (host_.config.speaks_for_address && !host_.writer.send_echo_reply(*echo)) {
      host_.counters.add(Counter::kDroppedLinkFull);
    }
  } else if (const auto* report = std::get_if<Unreachable>(&packet)) {
    if (Connection* connection = find(report->flow)) {
      connection->on_unreachable(*report);
    }
  } else {
    host_.counters.add(std::get<Dropped>(packet).reason);
  }
}

Connection* Stack::on_segment(const Segment& segment) {
  host_.counters.add(Counter::kSegmentsReceived);
  Connection* connection = find(segment.flow);
  std::optional<std::uint32_t> earlier_end;
  if (connection != nullptr && connection->may_be_replaced_by(segment) && listens_on(segment.flow.local_port)) {
    earlier_end = to_sequence(connection->sender_.next(), connection->send_initial_);
    connection->reset();
    connection = nullptr;
  }
  if (connection != nullptr) {
    connection->on_segment(segment);
  } else if (listens_on(segment.flow.local_port)) {
    on_segment_for_listener(segment, earlier_end);
  } else {
    host_.send_reset_for(segment);
  }
  return connection;
}

// RFC 9293 3.10.7.2.
void Stack::on_segment_for_listener(const Segment& segment, std::optional<std::uint32_t> earlier_end) {
  const std::uint8_t kind = segment.flags & (kSyn | kAck | kRst);
  std::optional<SynOptions> cookie;
  // Cookies are honoured only while some are out, so that nobody can guess at them at leisure.
  if (kind == kAck && host_.now - cookie_sent_at_ < 2 * kCookiePeriod) {
    cookie = check_cookie(host_.config, segment, host_.now);
  }
  if (kind != kSyn && !cookie) {
    if (segment.has(kAck)) {
      host_.send_reset_for(segment);
    }
  } else if (connections_.size() >= host_.config.max_connections) {
    host_.counters.add(Counter::kConnectionsRefused);
    host_.send_reset_for(segment);
  } else if (cookie) {
    host_.counters.add(Counter::kSynCookiesAccepted);
    create(segment.flow).open_from_cookie(segment, *cookie);
  } else if (host_.half_open >= host_.config.max_half_open) {
    send_cookie(segment);
  } else {
    create(segment.flow).open_passively(segment, earlier_end);
  }
}

void Stack::send_cookie(const Segment& syn) {
  Segment answer;
  answer.flow = syn.flow;
  answer.remote_mac = syn.remote_mac;
  answer.flags = kSyn | kAck;
  answer.sequence = make_cookie(host_.config, syn, host_.now);
  answer.acknowledgment = syn.sequence + 1;
  answer.window = static_cast<std::uint16_t>(std::min<std::int64_t>(host_.config.receive_buffer_bytes, 0xffff));
  answer.syn = host_.answer_to(syn.syn);
  if (syn.timestamps) {
    answer.timestamps =
        Timestamps{host_.milliseconds() + timestamp_offset(host_.config, syn.flow), syn.timestamps->value};
  }
  cookie_sent_at_ = host_.now;
  host_.counters.add(Counter::kSynCookiesSent);
  host_.send_reply(answer);
}

void Stack::on_arp(const Arp& arp) {
  if (!host_.neighbors.on_arp(arp, host_.now) || !resolving_) {
    return;
  }
  resolving_ = false;
  for (const auto& connection : connections_) {
    if (!connection->route_.mac) {
      connection->touch();
    }
  }
}

bool Stack::advance(Time now) {
  host_.now = now;
  host_.neighbors.on_timer(now);
  bool any = false;
  for (; !timers_.empty() && timers_.begin()->at <= now; any = true) {
    Connection& connection = *timers_.begin()->connection;
    schedule(connection, kNever);
    connection.on_timer();
  }
  return any;
}

void Stack::flush(Time now) {
  host_.now = now;
  std::vector<Connection*>& touched = host_.touched;
  auto next = touched.begin();
  for (; next != touched.end(); ++next) {
    Connection& connection = **next;
    if (!connection.output()) {
      break;
    }
    connection.touched_ = false;
    const std::size_t state_bytes = connection.state_bytes();
    state_bytes_ += state_bytes - std::exchange(connection.counted_state_bytes_, state_bytes);
    resolving_ = resolving_ || !connection.route_.mac;
    if (connection.state() == State::kClosed && !connection.held_) {
      destroy(connection);
    } else if (const Time deadline = connection.deadline(); deadline < connection.scheduled_at_) {
      schedule(connection, deadline);
    }
  }
  touched.erase(touched.begin(), next);
  if (touched.empty()) {
    return;
  }
  // The link is full. The connection that filled it goes to the back, and timers run even if it stays full.
  std::rotate(touched.begin(), touched.begin() + 1, touched.end());
  for (Connection* connection : touched) {
    if (const Time deadline = connection->deadline(); deadline < connection->scheduled_at_) {
      schedule(*connection, deadline);
    }
  }
}

Time Stack::next_deadline() const {
  if (!host_.touched.empty()) {
    return host_.now;
  }
  return std::min(host_.neighbors.deadline(), timers_.empty() ? kNever : timers_.begin()->at);
}

bool Stack::listens_on(std::uint16_t port) const {
  return std::find(listening_ports_.begin(), listening_ports_.end(), port) != listening_ports_.end();
}

Connection* Stack::find(const Flow& flow) {
  const auto found = flows_.find(flow.key());
  return found == flows_.end() || found->second->state() == State::kClosed ? nullptr : found->second;
}

Connection& Stack::create(const Flow& flow) {
  Connection& connection = *connections_.emplace_back(std::make_unique<Connection>(host_, flow));
  connection.slot_ = connections_.size() - 1;
  flows_[flow.key()] = &connection;
  timers_.insert({kNever, flow.key(), &connection});
  return connection;
}

void Stack::destroy(Connection& connection) {
  MX_INVARIANT(!connection.held_ && !connection.touched_);
  state_bytes_ -= connection.counted_state_bytes_;
  const std::uint64_t key = connection.flow().key();
  timers_.erase({connection.scheduled_at_, key, &connection});
  if (const auto found = flows_.find(key); found != flows_.end() && found->second == &connection) {
    flows_.erase(found);
  }
  const std::size_t slot = connection.slot_;
  std::swap(connections_[slot], connections_.back());
  connections_[slot]->slot_ = slot;
  connections_.pop_back();
}

void Stack::schedule(Connection& connection, Time at) {
  auto node = timers_.extract({connection.scheduled_at_, connection.flow().key(), &connection});
  node.value().at = connection.scheduled_at_ = at;
  timers_.insert(std::move(node));
}

}  // namespace mx::tcp
