#pragma once

#include <cstdint>
#include <initializer_list>

namespace quire::testing {

/// SplitMix64, which is the same on every platform and costs nothing to seed.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
  }

  int below(std::size_t limit) { return static_cast<int>((next() >> 32) * limit >> 32); }
  bool one_in(int odds) { return below(odds) == 0; }
  int one_of(std::initializer_list<int> choices) { return choices.begin()[below(choices.size())]; }

 private:
  std::uint64_t state_;
};

}  // namespace quire::testing
