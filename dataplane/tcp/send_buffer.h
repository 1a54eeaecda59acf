// A connection's bytes from their sending to their acknowledgment, copied or borrowed. The stack's thread.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "dataplane/tcp/link.h"
#include "dataplane/tcp/stream_buffer.h"

namespace mx::tcp {

// Memory of the application's, whose bytes do not change while anyone holds it.
class Loan {
 public:
  void hold() { ++holders_; }
  void release() {
    if (--holders_ == 0) give_back();
  }

  // All that holding it keeps alive.
  std::size_t size_bytes = 0;
  // Several connections send the same bytes of it.
  bool is_shared = false;

 protected:
  ~Loan() = default;
  virtual void give_back() = 0;

 private:
  std::size_t holders_ = 0;
};

class SendBuffer {
 public:
  // Less is copied, which is cheaper than keeping track of it.
  static constexpr std::int64_t kMinBorrowedBytes = 4096;
  // The loans of one buffer keep alive this much at most, and twice what it has borrowed. Beyond that it copies.
  static constexpr std::size_t kLoanSlackBytes = std::size_t{2} << 20U;
  static constexpr std::int64_t kMaxGatheredBytes = 60 << 10;

  // Room for a copy on either side of each loan, and for the ends of pages.
  using Pieces = std::array<std::string_view,
                            2 * (kMaxGatheredBytes / kMinBorrowedBytes + 2) + kMaxGatheredBytes / kPageBytes + 2>;

  explicit SendBuffer(PagePool& pool) : copies_(pool) {}
  ~SendBuffer() { clear(); }

  // `at` is the end of what was written. `loan`, if any, contains the bytes. Returns how many it took: fewer than all
  // when the pool is exhausted.
  std::int64_t append(Position at, std::string_view bytes, Loan* loan);
  Payload gather(Range range, Pieces& pieces) const;
  // Positions before this one will not be read again.
  void release_before(Position position);
  void clear();

  std::size_t page_bytes() const { return copies_.page_bytes(); }
  std::size_t borrowed_bytes() const { return borrowed_bytes_; }
  std::size_t heap_bytes() const { return borrowed_.capacity() * sizeof(Borrowed); }

 private:
  struct Borrowed {
    Range range;
    const char* data = nullptr;
    Loan* loan = nullptr;
  };

  bool borrow(Position at, std::string_view bytes, Loan& loan);
  void release_loans_before(Position position);

  StreamBuffer copies_;
  // In order of position. Those before `first_` were released.
  std::vector<Borrowed> borrowed_;
  std::uint32_t first_ = 0;
  std::uint32_t borrowed_bytes_ = 0;
  // Neighbours in one loan count it once.
  std::size_t loan_bytes_ = 0;
};

}  // namespace mx::tcp
