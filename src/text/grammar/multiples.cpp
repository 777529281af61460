#include "text/grammar/multiples.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

namespace quire::grammar {
namespace {

constexpr std::uint64_t kLargestModulus = std::numeric_limits<std::int32_t>::max();

/// Adds remainders to an automaton of the numbers in a range, which has no cycle. A number is taken as the integer that
/// it is once its point has moved right by the divisor's places.
class MultiplesWriter {
 public:
  MultiplesWriter(const Automaton& numbers, Divisor divisor, NetworkBuilder& network, Allowance& allowance)
      : numbers_(numbers), divisor_(divisor), network_(network), allowance_(allowance) {}

  /// For the states before the first digit, whose remainder is known to be 0. Nothing if they lead to no multiple.
  std::optional<NodeId> write_start(int state) {
    std::optional<NodeId> start;
    for (const Automaton::Arc& arc : numbers_.states()[state].arcs) {
      for (char32_t character = arc.low; character <= arc.high; ++character) {
        std::optional<NodeId> next;
        if (character == '-') {
          next = write_start(arc.to);
        } else if (const Tail& tail = tail_of(arc.to, std::nullopt); tail.test.passes((character - '0') % modulus())) {
          next = remainder_step(10, character - '0', tail.test_number, tail.node);
        }
        if (next && !start) start = network_.node();
        if (next) network_.link(*start, byte_edge(character, character, *next));
      }
    }
    return start;
  }

 private:
  using Ending = RemainderTest::Ending;

  /// What may follow a state. The endings of one length are successive numbers, since the range has no gaps.
  struct Tail {
    std::map<int, Ending> by_length;
    RemainderTest test;
    std::int32_t test_number = 0;
    NodeId node = kReturn;
  };

  std::int64_t modulus() const { return divisor_.modulus; }

  std::int64_t power_of_ten(int exponent) {
    while (std::ssize(powers_) <= exponent) powers_.push_back(powers_.back() * 10 % modulus());
    return powers_[exponent];
  }

  NodeId remainder_step(std::uint8_t factor, std::uint8_t digit, std::int32_t test, NodeId next) {
    if (modulus() == 1) return next;
    const NodeId from = network_.node();
    network_.link(from, {Edge::Kind::remainder, digit, factor, test, next});
    return from;
  }

  /// `places` is set after the point: the digits that count and are still to come. Those beyond them are zeros.
  const Tail& tail_of(int state, std::optional<int> places) {
    if (const auto known = tails_.find(state); known != tails_.end()) return known->second;
    Tail tail{.test = {modulus()}, .node = network_.node()};
    for (const Automaton::Arc& arc : numbers_.states()[state].arcs) {
      for (char32_t character = arc.low; character <= arc.high; ++character) add_arc(tail, character, arc.to, places);
    }
    if (numbers_.states()[state].accepts) {
      const int zeros = places.value_or(divisor_.places);
      const Ending here{power_of_ten(zeros), 0, 1};
      tail.by_length.try_emplace(zeros, here);
      network_.skip(tail.node, remainder_step(1, 0, network_.add_test({modulus(), {here}}), kReturn));
    }
    for (const auto& [length, ending] : tail.by_length) {
      tail.test.endings.push_back(ending);
      if (ending.count < modulus()) continue;
      tail.test.endings = {ending};  // It suits every remainder.
      break;
    }
    tail.test_number = network_.add_test(tail.test);
    return tails_[state] = std::move(tail);
  }

  void add_arc(Tail& tail, char32_t character, int to, std::optional<int> places) {
    const bool counts = character != '.' && places != 0;
    const int digit = counts ? static_cast<int>(character - '0') : 0;
    if (character == '.') places = divisor_.places;
    if (counts && places) --*places;
    const Tail& next = tail_of(to, places);
    const NodeId after = remainder_step(counts ? 10 : 1, digit, next.test_number, next.node);
    network_.link(tail.node, byte_edge(character, character, after));
    allowance_.spend(next.by_length.size());
    for (const auto& [length, ending] : next.by_length) {
      const Ending lowest{power_of_ten(length + counts), (digit * power_of_ten(length) + ending.first) % modulus(), 0};
      Ending& all = tail.by_length.try_emplace(length + counts, lowest).first->second;
      all.count = std::min(all.count + ending.count, modulus());
    }
  }

  const Automaton& numbers_;
  Divisor divisor_;
  NetworkBuilder& network_;
  Allowance& allowance_;
  std::vector<std::int64_t> powers_{1};
  std::map<int, Tail> tails_;
};

}  // namespace

std::optional<Divisor> Divisor::common_to(std::span<const Decimal> divisors, bool only_integers) {
  // Each is a rest times powers of 2 and 5, which may be negative.
  std::uint64_t modulus = 1;
  int twos = only_integers ? 0 : std::numeric_limits<int>::min();
  int fives = twos;
  for (const Decimal& divisor : divisors) {
    std::uint64_t rest = divisor.significand();
    const auto take_out = [&](std::uint64_t prime) {
      int power = divisor.exponent;
      for (; rest % prime == 0; rest /= prime) ++power;
      return power;
    };
    twos = std::max(twos, take_out(2));
    fives = std::max(fives, take_out(5));
    if (rest > kLargestModulus || modulus > kLargestModulus) return std::nullopt;
    modulus = std::lcm(modulus, rest);
  }
  const int places = -std::min({twos, fives, 0});
  for (twos += places; twos > 0 && modulus <= kLargestModulus; --twos) modulus *= 2;
  for (fives += places; fives > 0 && modulus <= kLargestModulus; --fives) modulus *= 5;
  if (modulus > kLargestModulus) return std::nullopt;
  return Divisor{static_cast<std::int64_t>(modulus), places};
}

NodeId write_multiples(NumberRange range, bool only_integers, Divisor divisor, NetworkBuilder& network,
                       Allowance& allowance) {
  // Where the range allows, there are so few digits that a reader's double gives the same ones back.
  const int fewest = only_integers ? 19 : std::clamp(15 - divisor.places, 6, 14);
  const int zeros = only_integers ? 0 : std::max(4 - divisor.places, 0);
  for (const int whole : {fewest, 40, 309}) {
    const Automaton numbers = numbers_of_size(range, {whole, divisor.places, zeros}, allowance);
    if (numbers.empty()) continue;
    if (const auto start = MultiplesWriter(numbers, divisor, network, allowance).write_start(0)) return *start;
  }
  return network.node();
}

}  // namespace quire::grammar
