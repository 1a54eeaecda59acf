// SEND_ZC: against the kernel on loopback, where it always copies, and against scripted completions for the rest.
#include "dataplane/transport/uring/zero_copy.h"

#include <sys/resource.h>

#include "test/dataplane/kernel/loopback.h"

namespace mx::dataplane::testing {
namespace {

// Bytes in blocks of which it holds one reference each, as a queue does.
struct Offer {
  Offer(BlockPool& pool, StreamId stream, std::string_view bytes, std::size_t part_bytes = 64 * 1024) : pool(pool) {
    for (std::size_t at = 0; at < bytes.size(); at += part_bytes) {
      Block* const block = blocks.emplace_back(pool.copy_of(bytes.substr(at, part_bytes)));
      parts.push_back({block->data(), block->size});
    }
    send = {stream, parts, bytes.size(), blocks};
  }
  Offer(const Offer&) = delete;
  ~Offer() {
    for (Block* const block : blocks) pool.release(block);
  }

  BlockPool& pool;
  std::vector<Block*> blocks;
  std::vector<iovec> parts;
  Send send;
};

class ZeroCopyOnLoopback : public Loopback {
 protected:
  // The pool hands out the same blocks again and again, so one that is let go of too early changes what arrives.
  void carry(Peer& peer, std::size_t send_bytes) {
    const std::string text = numbered(4'000'000);
    std::string_view rest = text;
    poll_until(
        [&] {
          if (rest.empty()) return peer.read().size() == text.size();
          Offer offer(pool, peer.stream, rest.substr(0, send_bytes));
          transport->send({&offer.send, 1});
          if (offer.send.failed) throw std::runtime_error("a send failed");
          rest.remove_prefix(offer.send.taken);
          if (offer.send.taken < offer.send.bytes) peer.read();
          return false;
        },
        0s);
    EXPECT_TRUE(peer.received == text);
    poll_until([&] { return pool.balance_bytes() == 0; });
  }

  // Whether the transport holds on to a send that the peer's window has no room for.
  bool keeps_blocks(const Peer& peer) {
    Offer offer(pool, peer.stream, std::string(2'000'000, 'x'));
    transport->send({&offer.send, 1});
    EXPECT_GT(offer.send.taken, 0U);
    return transport->held_memory(peer.stream).other_bytes > 0 && offer.blocks[0]->is_shared();
  }

  Peer join_with_small_window() {
    Peer peer = join();
    const int bytes = 64 * 1024;
    setsockopt(peer.socket.get(), SOL_SOCKET, SO_RCVBUF, &bytes, sizeof bytes);
    return peer;
  }

  // Ends the process with 0 if all arrives.
  [[noreturn]] void carry_as_nobody(rlim_t locked_bytes) {
    constexpr uid_t kNobody = 65534;
    EXPECT_TRUE(geteuid() != 0 || setuid(kNobody) == 0 || errno == EINVAL);  // a user namespace may have no such user
    start(make_source());
    const rlimit limit{locked_bytes, locked_bytes};
    EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    Peer peer = join();
    carry(peer, 512 * 1024);
    EXPECT_FALSE(keeps_blocks(join_with_small_window()));
    _exit(HasFailure() ? 1 : 0);
  }
};
INSTANTIATE_TEST_SUITE_P(Only, ZeroCopyOnLoopback, ::testing::Values("io_uring"));

TEST_P(ZeroCopyOnLoopback, BlocksAreKeptUntilAcknowledgedEvenPastTheClose) {
  start(make_source());
  Peer peer = join_with_small_window();
  if (!keeps_blocks(peer)) GTEST_SKIP() << "this kernel or RLIMIT_MEMLOCK allows no SEND_ZC with a report";
  transport->close(peer.stream);
  poll();
  EXPECT_GT(pool.balance_bytes(), 0);
  poll_until([&] { return !peer.read().empty() && pool.balance_bytes() == 0; });
}

TEST_P(ZeroCopyOnLoopback, AllArrivesAndAStreamThatWasCopiedForGetsPlainSends) {
  start(make_source());
  for (const std::size_t send_bytes : {60'000, 500'000}) {  // one part, and several
    Peer peer = join_with_small_window();
    carry(peer, send_bytes);
    EXPECT_FALSE(keeps_blocks(peer));
  }
}

// Root's locked memory is not limited.
TEST_P(ZeroCopyOnLoopback, NothingIsLostWhenLockedMemoryRunsOut) {
  EXPECT_EXIT(carry_as_nobody(4096), ::testing::ExitedWithCode(0), "");
}

class ZeroCopyChoice : public ::testing::Test {
 protected:
  ~ZeroCopyChoice() override {
    EXPECT_EQ(pool.balance_bytes(), 0);
    EXPECT_EQ(counters.kept_bytes.get(), 0U);
  }

  // A send of which the kernel takes all.
  std::optional<ZeroCopySends::Ticket> send(StreamId stream, std::size_t bytes = 64 * 1024,
                                            std::size_t part_bytes = 64 * 1024) {
    const Offer offer(pool, stream, std::string(bytes, 'x'), part_bytes);
    const auto ticket = sends.begin(offer.send, now);
    if (ticket) {
      EXPECT_FALSE(sends.on_result(*ticket, static_cast<int>(bytes), true, now));
    }
    return ticket;
  }

  // Of parts that lie apart in one block, as they do when a read has brought messages for several recipients.
  std::optional<ZeroCopySends::Ticket> send_from(StreamId stream, Block* block) {
    constexpr std::size_t kPartBytes = 16 * 1024;
    std::array<iovec, 2> parts{{{block->data(), kPartBytes}, {block->data() + 2 * kPartBytes, kPartBytes}}};
    const std::array blocks{block, block};
    const Send offer{stream, parts, 2 * kPartBytes, blocks};
    const auto ticket = sends.begin(offer, now);
    if (ticket) sends.on_result(*ticket, 2 * kPartBytes, true, now);
    return ticket;
  }

  // Returns whether a plain send must follow.
  bool fail(StreamId stream, int error) {
    const Offer offer(pool, stream, std::string(64 * 1024, 'x'));
    const ZeroCopySends::Ticket ticket = sends.begin(offer.send, now).value();
    const bool refused = sends.on_result(ticket, -error, error != EINVAL, now);
    if (error != EINVAL) sends.on_notification(ticket, true);
    return refused;
  }

  BlockPool pool;
  const ZeroCopyOptions options{.max_locked_bytes = 1 << 20, .max_kept_bytes = 8 << 20};
  const ZeroCopyCounters& counters = *options.counters;
  ZeroCopySends sends{pool, options};
  Instant now{1h};
};

TEST_F(ZeroCopyChoice, SmallSendsAndSmallPartsAreCopied) {
  EXPECT_FALSE(send(0, 31 * 1024));
  EXPECT_FALSE(send(0, 64 * 1024, 4096));
}

TEST_F(ZeroCopyChoice, AfterOneTrialManyGoAtOnceWithinTheBound) {
  std::vector<ZeroCopySends::Ticket> tickets;
  for (StreamId stream = 0; stream < 4; ++stream) {
    const auto trial = send(stream);
    EXPECT_FALSE(send(stream));
    sends.on_notification(trial.value(), false);
    while (const auto ticket = send(stream)) tickets.push_back(*ticket);
    EXPECT_GE(sends.kept_bytes(stream), 2U * 64 * 1024);
  }
  EXPECT_FALSE(send(4));
  EXPECT_LE(pool.balance_bytes(), 1 << 20);
  for (const ZeroCopySends::Ticket ticket : tickets) sends.on_notification(ticket, false);
  EXPECT_EQ(counters.not_copied.get(), 4 + tickets.size());
  EXPECT_EQ(counters.not_copied_bytes.get(), (4 + tickets.size()) * 64 * 1024);
  EXPECT_EQ(counters.over_limit.get(), 5U);
}

TEST_F(ZeroCopyChoice, OnlyWhatIsSentCountsAsLockedAndItsWholeBlockAsKept) {
  Block* const block = pool.allocate(2 << 20);
  std::vector<ZeroCopySends::Ticket> tickets;
  for (StreamId stream = 0; stream < 4; ++stream) {
    if (const auto ticket = send_from(stream, block)) tickets.push_back(*ticket);
  }
  EXPECT_EQ(tickets.size(), 3U);
  EXPECT_EQ(counters.kept_bytes.get(), 3U * block->capacity);
  pool.release(block);
  for (const ZeroCopySends::Ticket ticket : tickets) sends.on_notification(ticket, false);
}

TEST_F(ZeroCopyChoice, AStreamThatWasCopiedForHasAnotherTrialAMinuteLater) {
  sends.on_notification(send(0).value(), false);
  sends.on_notification(send(0).value(), true);
  now += 59s;
  EXPECT_FALSE(send(0));
  now += 1s;
  const auto trial = send(0);
  EXPECT_FALSE(send(0));
  sends.on_notification(trial.value(), false);
  EXPECT_EQ(counters.copied.get(), 1U);
}

TEST_F(ZeroCopyChoice, AReportOfACopyBehindAnotherSendOnlyLeadsToANewTrial) {
  sends.on_notification(send(0).value(), false);
  const auto first = send(0);
  const auto second = send(0);
  sends.on_notification(first.value(), false);
  sends.on_notification(second.value(), true);
  const auto trial = send(0);
  EXPECT_FALSE(send(0));
  sends.on_notification(trial.value(), false);
  EXPECT_EQ(counters.copied.get(), 0U);
}

TEST_F(ZeroCopyChoice, AReportOfACopyHoldsForThatConnectionAlone) {
  sends.on_notification(send(0).value(), true);
  EXPECT_FALSE(send(0));
  sends.on_close(0);
  const auto outliving = send(0);
  sends.on_close(0);
  sends.on_notification(outliving.value(), true);
  sends.on_notification(send(0).value(), false);
}

TEST_F(ZeroCopyChoice, RefusalsFallBackForAsLongAsTheirCauseLasts) {
  EXPECT_FALSE(fail(0, EAGAIN));
  EXPECT_TRUE(fail(0, ENOMEM));
  EXPECT_FALSE(send(1));
  now += 1s;
  EXPECT_TRUE(fail(0, EINVAL));
  now += 1000h;
  EXPECT_FALSE(send(1));
  EXPECT_EQ(counters.refused.get(), 2U);
  EXPECT_EQ(counters.copied.get(), 0U);
}

}  // namespace
}  // namespace mx::dataplane::testing
