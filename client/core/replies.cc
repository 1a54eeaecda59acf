// Remembers queries and their replies.
#include "client/core/replies.h"

#include "proto/reserved.h"

namespace multiplexer::core {

// Ids that are counted up take neighbouring buckets, which the cache has ready.
std::uint64_t& Replies::bucket_of(std::uint64_t id) const {
  return buckets_[(id + (id / kMostQueries * 0x9E3779B97F4A7C15 >> 48)) % kMostQueries];
}

Replies::Entry* Replies::find(std::uint64_t id, std::uint64_t sender) const {
  if (entries_ == nullptr) return nullptr;
  constexpr int kLongestChain = 64;  // a peer can choose ids that share one
  std::uint64_t position = bucket_of(id);
  for (int step = 0; step < kLongestChain && next_entry_ - position <= kMostQueries; ++step) {
    Entry& entry = entries_[position % kMostQueries];
    if (entry.id == id && entry.sender == sender)
      return context_.now.time_since_epoch().count() < entry.until ? &entry : nullptr;
    position = entry.older;
  }
  return nullptr;
}

Replies::Entry& Replies::add(std::uint64_t id, const MessageView& request, Time until) {
  const std::uint64_t older = std::exchange(bucket_of(id), next_entry_);
  return entries_[next_entry_++ % kMostQueries] = {
             id, request.query_id, request.sender, older, until.time_since_epoch().count(), request.id, 0, 0};
}

void Replies::note_request(const MessageView& request, Duration keep) {
  if (keep == Duration::zero()) return;
  if (entries_ == nullptr) {
    entries_ = std::make_unique_for_overwrite<Entry[]>(kMostQueries);
    buckets_ = std::make_unique<std::uint64_t[]>(kMostQueries);
    bytes_ = std::make_unique_for_overwrite<char[]>(kMostBytes);
  }
  if (context_.now >= all_until_) {  // a backend that is seldom asked touches little of the rings
    next_entry_ += kMostQueries + (kMostQueries - next_entry_ % kMostQueries);
    next_byte_ += kMostBytes - next_byte_ % kMostBytes;
  }
  const Time until = context_.now + keep + kDefaultTimeout;  // an asker that is busy begins its stages late
  all_until_ = std::max(all_until_, until);
  if (request.id != request.query_id) {
    add(request.id, request, until);
    repeats_until_ = std::max(repeats_until_.load(), until);
  }
  if (Entry* const known = find(request.query_id, request.sender)) {
    known->until = std::max(known->until, until.time_since_epoch().count());
  } else {
    add(request.query_id, request, until);
  }
}

bool Replies::admit(const MessageView& request) {
  if (context_.read_clock() >= request.deadline) {
    let_go(request);
    context_.log(LogLevel::kWarning, kLateTopic, [&] {
      return "did not handle request " + std::to_string(request.id) + " of type " + std::to_string(request.type) +
             ": its sender has stopped waiting for it";
    });
    return false;
  }
  Entry* const entry = find(request.query_id, request.sender);
  if (entry == nullptr) return true;
  if (entry->reply_bytes != 0 && next_byte_ - entry->reply_at <= kMostBytes) {
    send({bytes_.get() + entry->reply_at % kMostBytes, entry->reply_bytes}, *request.connection);
    return false;
  }
  if (follows_handlers_ && entry->in_hand != 0 && entry->in_hand != request.id) {
    waiting_[request.query_id] = *request.connection;
    return false;
  }
  entry->in_hand = request.id;
  return true;
}

void Replies::let_go(const MessageView& request) {
  Entry* const entry = find(request.query_id, request.sender);
  if (entry != nullptr && entry->in_hand != request.id) return;
  if (entry != nullptr) entry->in_hand = 0;
  waiting_.erase(request.query_id);
}

void Replies::keep(const mx::proto::Envelope& reply, std::string_view body) {
  if (reply.type <= mx::proto::message_type::kLastReserved || reply.type == mx::proto::message_type::kRequestReceived)
    return;
  Entry* entry = find(reply.references, reply.to);
  if (entry != nullptr && entry->query != entry->id) entry = find(entry->query, reply.to);
  if (!waiting_.empty()) {
    if (auto waiter = waiting_.extract(entry != nullptr ? entry->id : reply.references))
      due_ = {std::string(body), std::move(waiter.mapped())};
  }
  if (entry == nullptr) return;
  entry->in_hand = 0;
  if (entry->reply_bytes != 0 || body.size() > kMostBytesOfOne) return;
  if (const std::size_t room = kMostBytes - next_byte_ % kMostBytes; body.size() > room) next_byte_ += room;
  entry->reply_at = next_byte_;
  entry->reply_bytes = body.copy(bytes_.get() + next_byte_ % kMostBytes, body.size());
  next_byte_ += body.size();
}

// As it was: a reply to either attempt counts, and its id lets the asker tell that the two are one.
void Replies::send(std::string_view body, const ConnectionWrapper& connection) {
  if (context_.closed) return;
  const Sending sending{.preferred = &connection, .origin = Origin::kLibrary};
  body.copy(outbox_.claim(body.size(), sending, {}), body.size());
  outbox_.commit(body.size(), sending);
}

void Replies::send_due() {
  const auto due = std::exchange(due_, {});
  send(due.body, *due.connection);
}

}  // namespace multiplexer::core
