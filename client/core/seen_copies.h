// The numbers of the copies that have come from each producer, as ranges. Filters, ANY and drops leave gaps between
// them, which a copy by another way may fill. At the bound the oldest gaps are closed, so that such a copy is then
// taken for a repeat, and never a repeat for new.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory_resource>
#include <unordered_map>

namespace multiplexer::core {

class SeenCopies {
 public:
  static constexpr std::size_t kMostRanges = 131'072;
  static constexpr std::size_t kMostProducers = 16'384;  // then the one that was heard longest ago is forgotten

  explicit SeenCopies(std::pmr::memory_resource* memory) : producers_(memory), by_id_(memory) {}

  // False for a repeat.
  bool insert(std::uint64_t producer, std::uint64_t number);

 private:
  using Ranges = std::pmr::map<std::uint64_t, std::uint64_t>;  // last number -> first number
  struct Producer {
    std::uint64_t id;
    Ranges ranges;
  };

  Ranges& ranges_of(std::uint64_t producer);
  void close_oldest_gaps();

  std::pmr::list<Producer> producers_;  // the last heard first
  std::pmr::unordered_map<std::uint64_t, std::pmr::list<Producer>::iterator> by_id_;
  std::size_t ranges_ = 0;
};

}  // namespace multiplexer::core
