// The rings by themselves: their bytes, a peer that scribbles, and the sleep handshake on threads and in a model.
#include "proto/ring.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <semaphore>
#include <set>
#include <thread>

namespace mx::proto {
namespace {

struct Ring {
  std::unique_ptr<SharedRings> memory = std::make_unique<SharedRings>();
  RingHeader& header = memory->to_peer;  // whose data is last, so that a sanitizer sees any step beyond it
  RingWriter writer{header, memory->to_peer_data};
  RingReader reader{header, memory->to_peer_data};
};

template <typename Writer>
std::optional<std::size_t> write_text(Writer& writer, std::string_view text) {
  char* const bytes = const_cast<char*>(text.data());
  const std::array<iovec, 2> parts{
      {{bytes, text.size() / 3}, {bytes + text.size() / 3, text.size() - text.size() / 3}}};
  return writer.write(parts, text.size());
}

// Each side sleeps for good unless the other wakes it, so a wake-up that is lost ends the test by its timeout.
TEST(Ring, CarriesAStreamBetweenThreadsThatSleep) {
  Ring ring;
  std::mt19937 dice(1);
  std::string sent(12 * kRingBytes, 0);
  for (std::size_t index = 0; index < sent.size(); index += 7) sent[index] = static_cast<char>(dice());
  std::counting_semaphore<> readers_bell(0);
  std::counting_semaphore<> writers_bell(0);
  const std::jthread writing([&] {
    for (std::string_view left = sent; !left.empty();) {
      const std::string_view piece = left.substr(0, 1 + dice() % (dice() % 2000 == 0 ? 2 * kRingBytes : 100));
      const std::size_t taken = write_text(ring.writer, piece).value();
      left.remove_prefix(taken);
      if (taken != 0 && ring.writer.take_sleeper()) readers_bell.release();
      if (taken < piece.size() && ring.writer.announce_wait()) writers_bell.acquire();
    }
  });
  std::string came;
  for (std::array<char, 5000> room; came.size() < sent.size();) {
    if (ring.reader.unread().value() == 0 && ring.reader.announce_sleep()) readers_bell.acquire();
    came.append(room.data(), ring.reader.read(room));
    if (ring.reader.take_waiter()) writers_bell.release();
  }
  EXPECT_TRUE(came == sent);
}

TEST(Ring, APositionThatCannotBeIsRefused) {
  Ring ring;
  ASSERT_EQ(write_text(ring.writer, "abc"), 3U);
  ring.header.written = kRingBytes;
  EXPECT_EQ(ring.reader.unread(), kRingBytes);
  for (const std::uint64_t position : {std::uint64_t{kRingBytes + 1}, UINT64_MAX}) {
    ring.header.written = position;
    EXPECT_EQ(ring.reader.unread(), std::nullopt);
  }
  ring.header.read = 4;
  EXPECT_EQ(ring.writer.room(), std::nullopt);
  EXPECT_EQ(write_text(ring.writer, std::string(kRingBytes, 'x')), std::nullopt);
}

TEST(Ring, WhateverIsWrittenIntoItsHeaderMeanwhileAnEndMovesARingfulAtMost) {
  Ring ring;
  std::atomic<std::uint64_t> near = 0;
  const std::jthread scribbler([&](const std::stop_token& stop) {
    for (std::mt19937_64 dice(2); !stop.stop_requested();) {
      const std::uint64_t position = dice() % 8 == 0 ? dice() : near + dice() % (3 * kRingBytes) - 3 * kRingBytes / 2;
      (dice() % 2 == 0 ? ring.header.written : ring.header.read) = position;
    }
  });
  std::string room(2 * kRingBytes, 0);
  for (int reads = 0, writes = 0, refusals = 0; std::min({reads, writes, refusals}) < 300; std::this_thread::yield()) {
    near = ring.reader.position();
    const bool may_read = ring.reader.unread().has_value();
    ASSERT_LE(ring.reader.read(room), kRingBytes);
    near = ring.writer.position();
    const std::optional<std::size_t> taken = write_text(ring.writer, room);
    ASSERT_LE(taken.value_or(0), kRingBytes);
    reads += may_read ? 1 : 0;
    writes += taken ? 1 : 0;
    refusals += may_read && taken ? 0 : 1;
  }
}

// The model. Each side's real code is run by itself, and notes what it does to the header.
struct Access {
  const void* word;
  bool stores;
  std::memory_order order;
};
using Accesses = std::vector<Access>;
Accesses noted;

struct NotingWord {
  std::uint64_t load(std::memory_order order = std::memory_order_seq_cst) const {
    return noted.push_back({this, false, order}), value;
  }
  void store(std::uint64_t next, std::memory_order order = std::memory_order_seq_cst) {
    noted.push_back({this, true, order});
    value = next;
  }
  std::uint64_t exchange(std::uint64_t next) { return std::exchange(value, next); }

  std::uint64_t value = 0;
};

// The orders in which one side's accesses may take effect: a load can pass an earlier store to another word, unless
// both are sequentially consistent.
std::vector<Accesses> orders_of(const Accesses& program) {
  std::vector<Accesses> orders;
  std::vector<std::size_t> places(program.size());
  std::iota(places.begin(), places.end(), 0);
  const auto may_pass = [](const Access& later, const Access& earlier) {
    return later.word != earlier.word &&
           (later.order != std::memory_order_seq_cst || earlier.order != std::memory_order_seq_cst);
  };
  do {
    Accesses order;
    bool is_allowed = true;
    for (std::size_t first = 0; first < places.size(); ++first) {
      order.push_back(program[places[first]]);
      for (std::size_t second = first + 1; second < places.size(); ++second)
        is_allowed &= places[first] < places[second] || may_pass(program[places[first]], program[places[second]]);
    }
    if (is_allowed) orders.push_back(order);
  } while (std::ranges::next_permutation(places).found);
  return orders;
}

// Whether some interleaving lets neither side's loads see a store of the other's.
bool can_miss_each_other(const Accesses& one, const Accesses& other) {
  for (const Accesses& first : orders_of(one)) {
    for (const Accesses& second : orders_of(other)) {
      std::vector<int> turns(first.size(), 0);
      turns.resize(first.size() + second.size(), 1);
      do {
        std::array<std::set<const void*>, 2> stored;
        std::array<std::size_t, 2> next{};
        bool is_seen = false;
        for (const int side : turns) {
          const Access& access = (side == 0 ? first : second)[next[side]++];
          if (access.stores) stored[side].insert(access.word);
          is_seen |= !access.stores && stored[1 - side].contains(access.word);
        }
        if (!is_seen) return true;
      } while (std::ranges::next_permutation(turns).found);
    }
  }
  return false;
}

void expect_no_miss_unless_weakened(const Accesses& sleeper, const Accesses& waker) {
  EXPECT_FALSE(can_miss_each_other(sleeper, waker));
  for (const auto& [weakened, other] : {std::pair(sleeper, waker), std::pair(waker, sleeper)}) {
    Accesses program = weakened;
    std::ranges::find(program, true, &Access::stores)->order = std::memory_order_release;
    EXPECT_TRUE(can_miss_each_other(program, other));
  }
}

TEST(Ring, InNoOrderOfTheirAccessesDoASleeperAndItsWakerMissEachOther) {
  using Header = BasicRingHeader<NotingWord>;
  Header header;
  const auto data = std::make_unique<RingData>();
  BasicRingWriter<Header> writer(header, *data);
  BasicRingReader<Header> reader(header, *data);
  std::string bytes(kRingBytes, 'x');

  ASSERT_TRUE(reader.announce_sleep());
  const Accesses going_to_sleep = std::exchange(noted, {});
  ASSERT_TRUE(write_text(writer, bytes) == kRingBytes && writer.take_sleeper());
  expect_no_miss_unless_weakened(going_to_sleep, std::exchange(noted, {}));

  ASSERT_TRUE(reader.unread() == kRingBytes);
  noted.clear();
  ASSERT_TRUE(writer.announce_wait());
  const Accesses going_to_wait = std::exchange(noted, {});
  ASSERT_TRUE(reader.read(bytes) == kRingBytes && reader.take_waiter());
  expect_no_miss_unless_weakened(going_to_wait, std::exchange(noted, {}));
}

}  // namespace
}  // namespace mx::proto
