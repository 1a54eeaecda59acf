// The backend's half of a query: keeps its handler from an attempt that nobody waits for any more, and from a query
// that it has answered before.
//
// Every query leaves an entry and a copy of its reply, each in a ring of its own. Nothing is ever taken out: what a
// ring has passed is gone, and a link to it ends its chain.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "client/core/outbox.h"

namespace multiplexer::core {

class Replies {
 public:
  static constexpr std::size_t kMostQueries = 65'536;
  static constexpr std::size_t kMostBytes = 16 * 1024 * 1024;
  static constexpr std::size_t kMostBytesOfOne = 256 * 1024;

  Replies(Context& context, Outbox& outbox) : context_(context), outbox_(outbox) {}

  // As it arrives. The query's other attempt may come for `keep` from now.
  void note_request(const MessageView& request, Duration keep);
  // False when admit() is sure to say yes. Any thread.
  bool may_refuse(const MessageView& request, Time now) const {
    return now >= request.deadline || now < repeats_until_.load(std::memory_order_relaxed);
  }
  // Whether a handler may start on a request that has a query_id. If not, all that was due has been done.
  bool admit(const MessageView& request);
  // The program says by let_go() when it is done with a request that it did not answer. Until then a repeat waits for
  // the reply, and is not handled beside it.
  void follow_handlers() { follows_handlers_ = true; }
  bool follows_handlers() const { return follows_handlers_; }
  void let_go(const MessageView& request);

  // For each reply of the program's: before it is sent, and then after.
  void keep(const mx::proto::Envelope& reply, std::string_view body);
  void answer_waiting() {
    if (due_.connection) send_due();
  }

 private:
  struct Entry {
    std::uint64_t id;     // a query's; or a second attempt's, and then only the next three count
    std::uint64_t query;  // the same as `id` for a query
    std::uint64_t sender;
    std::uint64_t older;  // the position of the next in its chain
    Time::rep until;
    std::uint64_t in_hand;  // the attempt that the program has, or has next; or 0
    std::uint64_t reply_at;
    std::size_t reply_bytes;
  };

  std::uint64_t& bucket_of(std::uint64_t id) const;
  Entry* find(std::uint64_t id, std::uint64_t sender) const;
  Entry& add(std::uint64_t id, const MessageView& request, Time until);
  void send(std::string_view body, const ConnectionWrapper& connection);
  void send_due();

  Context& context_;
  Outbox& outbox_;
  std::unique_ptr<Entry[]> entries_;
  std::unique_ptr<std::uint64_t[]> buckets_;
  std::unique_ptr<char[]> bytes_;
  std::uint64_t next_entry_ = kMostQueries + 1;  // so that an empty bucket's 0 is out of the ring
  std::uint64_t next_byte_ = 0;
  Time all_until_;
  std::atomic<Time> repeats_until_{};
  std::atomic<bool> follows_handlers_ = false;
  std::unordered_map<std::uint64_t, ConnectionWrapper> waiting_;  // by query: the way that its repeat came
  struct {
    std::string body;
    std::optional<ConnectionWrapper> connection;
  } due_;
};

}  // namespace multiplexer::core
