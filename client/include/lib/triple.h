// Three values, named like std::pair's two. Any thread.
#pragma once

#include <utility>

namespace mx {

template <typename First, typename Second, typename Third>
struct triple {
  triple() = default;
  triple(First one, Second two, Third three) : first(std::move(one)), second(std::move(two)), third(std::move(three)) {}

  First first{};
  Second second{};
  Third third{};
};

template <typename First, typename Second, typename Third>
triple<First, Second, Third> make_triple(First first, Second second, Third third) {
  return {std::move(first), std::move(second), std::move(third)};
}

}  // namespace mx
