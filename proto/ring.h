// A byte stream through memory that two processes share: its layout, and its two ends. docs/protocol.md has the rules.
//
// Each end keeps its own position to itself, and checks the other's whenever it reads it. So whatever the other process
// writes, and when, an end touches only the ring, and what it returns is a copy.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

namespace mx::proto {

inline constexpr std::uint32_t kRingLayoutVersion = 1;
inline constexpr std::size_t kRingBytes = 512 * 1024;
inline constexpr std::size_t kRingSecretBytes = 20;
inline constexpr std::size_t kRingProofBytes = 16;

// Each word has 128 bytes, since processors fetch cache lines in pairs. `Word` is std::atomic but in a test's model.
//
// Whoever is about to sleep sets its flag and then looks at the other's position; the other moves that and then looks
// at the flag. All four steps are sequentially consistent, so one of the two sees the other.
template <typename Word>
struct BasicRingHeader {
  // A writer that waits goes on from this much room, so that it is not woken for every few bytes.
  static constexpr std::size_t kRoomWorthWaking = kRingBytes / 4;

  alignas(128) Word written;  // bytes since the start, as is the next
  alignas(128) Word read;
  alignas(128) Word reader_sleeps;
  alignas(128) Word writer_waits;
  alignas(128) Word starts_after;  // 0, and then 1 more than the bytes that the writer sent over the connection
  alignas(128) Word pages_lock;    // 1 while the peer writes, or the broker gives up the free pages

  // For a third thread of a process that trusts the other.
  bool has_input() const { return written.load() != read.load(); }
  bool has_room() const { return written.load() - read.load() <= kRingBytes - kRoomWorthWaking; }
};

using RingHeader = BasicRingHeader<std::atomic<std::uint64_t>>;
using RingData = std::array<char, kRingBytes>;

struct SharedRings {
  RingHeader to_broker;
  RingHeader to_peer;
  alignas(4096) RingData to_broker_data;
  RingData to_peer_data;
};

static_assert(sizeof(SharedRings) == 4096 + 2 * kRingBytes && std::atomic<std::uint64_t>::is_always_lock_free);

template <typename Word>
bool take_flag(Word& flag) {
  return flag.load() != 0 && flag.exchange(0) != 0;
}

template <typename Header>
class BasicRingWriter {
 public:
  BasicRingWriter(Header& header, RingData& data) : header_(header), data_(data) {}

  std::uint64_t position() const { return written_; }
  // The ring goes on from where the connection has got to.
  void start_after(std::uint64_t bytes) { header_.starts_after.store(bytes + 1); }

  // Nothing when the reader's position is impossible.
  std::optional<std::size_t> room() {
    const std::uint64_t unread = written_ - header_.read.load();
    if (unread > kRingBytes) return std::nullopt;
    return known_room_ = kRingBytes - unread;
  }

  // Returns how much of the parts, which have `bytes` in all, it took; or nothing, as room() does.
  std::optional<std::size_t> write(std::span<const iovec> parts, std::size_t bytes) {
    if (bytes > known_room_ && !room()) return std::nullopt;
    const std::size_t taken = std::min(bytes, known_room_);
    known_room_ -= taken;
    std::size_t left = taken;
    for (auto part = parts.begin(); left != 0; ++part) {
      const std::size_t size = std::min(part->iov_len, left);
      const std::size_t offset = written_ % kRingBytes;
      const std::size_t first = std::min(size, kRingBytes - offset);
      std::memcpy(&data_[offset], part->iov_base, first);
      if (first < size) std::memcpy(data_.data(), static_cast<const char*>(part->iov_base) + first, size - first);
      written_ += size;
      left -= size;
    }
    if (taken != 0) header_.written.store(written_);
    return taken;
  }

  // After a write: whether the reader must be woken. True once for each sleep.
  bool take_sleeper() { return take_flag(header_.reader_sleeps); }
  // After a short write: whether there is room again, or a fault to be found.
  bool is_worth_trying() { return room().value_or(kRingBytes) >= Header::kRoomWorthWaking; }
  // False when that is so after all.
  bool announce_wait() {
    header_.writer_waits.store(1);
    return !is_worth_trying();
  }

 private:
  Header& header_;
  RingData& data_;
  std::uint64_t written_ = 0;
  std::size_t known_room_ = kRingBytes;  // so that the reader's cache line is seldom fetched
};

template <typename Header>
class BasicRingReader {
 public:
  BasicRingReader(Header& header, const RingData& data) : header_(header), data_(data) {}

  std::uint64_t position() const { return read_; }
  std::optional<std::uint64_t> starts_after() const {
    const std::uint64_t word = header_.starts_after.load();
    return word != 0 ? std::optional(word - 1) : std::nullopt;
  }

  // Nothing when the writer's position is impossible.
  std::optional<std::size_t> unread() {
    const std::uint64_t bytes = header_.written.load() - read_;
    if (bytes > kRingBytes) return std::nullopt;
    return known_unread_ = bytes;
  }

  // Copies out what fits of the bytes that unread() last saw.
  std::size_t read(std::span<char> room) {
    const std::size_t size = std::min(room.size(), known_unread_);
    if (size == 0) return 0;
    const std::size_t offset = read_ % kRingBytes;
    const std::size_t first = std::min(size, kRingBytes - offset);
    std::memcpy(room.data(), &data_[offset], first);
    if (first < size) std::memcpy(&room[first], data_.data(), size - first);
    known_unread_ -= size;
    header_.read.store(read_ += size);
    return size;
  }

  // After a read: whether the writer must be woken. True once for each wait.
  bool take_waiter() {
    return known_unread_ <= kRingBytes - Header::kRoomWorthWaking && take_flag(header_.writer_waits);
  }
  // False when there is input after all, or a fault to be found.
  bool announce_sleep() {
    header_.reader_sleeps.store(1);
    return header_.written.load() == read_;
  }
  void withdraw_sleep() { take_flag(header_.reader_sleeps); }

 private:
  Header& header_;
  const RingData& data_;
  std::uint64_t read_ = 0;
  std::size_t known_unread_ = 0;
};

using RingWriter = BasicRingWriter<RingHeader>;
using RingReader = BasicRingReader<RingHeader>;

}  // namespace mx::proto
