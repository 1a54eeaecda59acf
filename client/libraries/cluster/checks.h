// Guards against what a program passes or throws, for the whole library. Any thread.
#pragma once

#include <span>
#include <string>

#include "multiplexer/cluster/command.h"

namespace multiplexer::cluster {

// These throw std::invalid_argument.
void check_name(const char* what, const std::string& name);
void check_batch(const LeaseGroup& group, std::span<const std::uint32_t> partitions);

// Throws StoreError unless `stored` is the group's number of partitions, or 0 for "not fixed yet".
void check_stored_partitions(const LeaseGroup& group, std::uint64_t stored);

// Inside a catch block: what was thrown.
std::string current_error();

// Calls a program's callback. What it throws goes to the observer, so that the library's books stay straight.
void deliver(const ResultCallback& done, CommandResult result, const Observer& observer = {});

}  // namespace multiplexer::cluster
