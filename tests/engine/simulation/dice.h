#pragma once

#include <initializer_list>
#include <random>

namespace quire::testing {

struct Dice : std::mt19937 {
  using std::mt19937::mt19937;

  int below(int limit) { return static_cast<int>((*this)() % limit); }
  bool one_in(int odds) { return below(odds) == 0; }
  int one_of(std::initializer_list<int> choices) { return choices.begin()[below(static_cast<int>(choices.size()))]; }
};

}  // namespace quire::testing
