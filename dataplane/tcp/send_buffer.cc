// Chooses between borrowing and copying, and finds the bytes again. The stack's thread.
#include "dataplane/tcp/send_buffer.h"

#include <algorithm>
#include <limits>

namespace mx::tcp {

std::int64_t SendBuffer::append(Position at, std::string_view bytes, Loan* loan) {
  if (loan != nullptr && std::ssize(bytes) >= kMinBorrowedBytes && borrow(at, bytes, *loan)) {
    return std::ssize(bytes);
  }
  return copies_.write(at, bytes);
}

bool SendBuffer::borrow(Position at, std::string_view bytes, Loan& loan) {
  if (borrowed_.empty() || borrowed_.back().loan != &loan) {
    if (loan_bytes_ + loan.size_bytes > kLoanSlackBytes + 2 * (borrowed_bytes_ + bytes.size())) {
      return false;
    }
    loan_bytes_ += loan.size_bytes;
  }
  loan.hold();
  borrowed_.push_back({{at, at + std::ssize(bytes)}, bytes.data(), &loan});
  borrowed_bytes_ += bytes.size();
  return true;
}

Payload SendBuffer::gather(Range range, Pieces& pieces) const {
  auto next = std::partition_point(borrowed_.begin() + first_, borrowed_.end(),
                                   [&](const Borrowed& borrowed) { return borrowed.range.end <= range.start; });
  Payload payload;
  std::size_t count = 0;
  for (; range.size() > 0; range.start += std::ssize(pieces[count++])) {
    if (next == borrowed_.end() || range.start < next->range.start) {
      const Position end = next == borrowed_.end() ? range.end : std::min(range.end, next->range.start);
      pieces[count] = copies_.piece({range.start, end});
    } else {
      pieces[count] = {next->data + (range.start - next->range.start),
                       static_cast<std::size_t>(std::min(range.end, next->range.end) - range.start)};
      payload.is_shared = payload.is_shared || next->loan->is_shared;
      ++next;
    }
  }
  payload.pieces = std::span(pieces).first(count);
  return payload;
}

void SendBuffer::release_before(Position position) {
  copies_.release_before(position);
  release_loans_before(position);
}

void SendBuffer::clear() {
  copies_.clear();
  release_loans_before(std::numeric_limits<Position>::max());
}

void SendBuffer::release_loans_before(Position position) {
  while (first_ < borrowed_.size() && borrowed_[first_].range.end <= position) {
    const Borrowed& done = borrowed_[first_++];
    borrowed_bytes_ -= done.range.size();
    if (first_ == borrowed_.size() || borrowed_[first_].loan != done.loan) {
      loan_bytes_ -= done.loan->size_bytes;
    }
    done.loan->release();
  }
  if (std::size_t{2} * first_ >= borrowed_.size()) {
    borrowed_.erase(borrowed_.begin(), borrowed_.begin() + first_);
    first_ = 0;
  }
}

}  // namespace mx::tcp
