#pragma once

#include <algorithm>
#include <numeric>

namespace quire {

/// The largest number up to `most` for which `holds`, which is taken to hold for `least`. If it holds for some numbers
/// beyond one for which it does not, the result is the end of any such run.
template <typename Number, typename Holds>
Number largest_such(Number least, Number most, const Holds& holds) {
  if (least >= most || holds(most)) return std::max(least, most);
  while (most - least > 1) {
    const Number middle = std::midpoint(least, most);
    (holds(middle) ? least : most) = middle;
  }
  return least;
}

}  // namespace quire
