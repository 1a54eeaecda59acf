// Guards against what a program passes or throws, for the whole library. Any thread.
#include "client/libraries/cluster/checks.h"

#include <algorithm>
#include <set>

#include "multiplexer/cluster/lease_store.h"
#include "proto/text.h"

namespace multiplexer::cluster {

void check_name(const char* what, const std::string& name) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '.' ||
           c == '-';
  };
  if (name.empty() || name.size() > 64 || !std::all_of(name.begin(), name.end(), allowed)) {
    throw std::invalid_argument(std::string(what) + " " + mx::proto::in_quotes(name) +
                                " must be 1 to 64 of A-Z a-z 0-9 _ . -");
  }
}

void check_batch(const LeaseGroup& group, std::span<const std::uint32_t> partitions) {
  group.validate();
  if (partitions.size() > kMaxLeaseParallelism) {
    throw std::invalid_argument("one request takes at most " + std::to_string(kMaxLeaseParallelism) + " leases");
  }
  std::set<std::uint32_t> seen;
  for (const std::uint32_t partition : partitions) {
    if (partition >= group.partitions || !seen.insert(partition).second) {
      throw std::invalid_argument("partition " + std::to_string(partition) + " is repeated or not below " +
                                  std::to_string(group.partitions));
    }
  }
}

void check_stored_partitions(const LeaseGroup& group, std::uint64_t stored) {
  if (stored == 0 || stored == group.partitions) return;
  throw StoreError("lease group " + group.service + "/" + group.context + " has " + std::to_string(stored) +
                   " partitions, not " + std::to_string(group.partitions) +
                   ": another number needs another context name");
}

std::string current_error() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

void deliver(const ResultCallback& done, CommandResult result, const Observer& observer) {
  try {
    if (done) done(std::move(result));
  } catch (...) {
    observer.error("a command's callback threw: " + current_error());
  }
}

}  // namespace multiplexer::cluster
