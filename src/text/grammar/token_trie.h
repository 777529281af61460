#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/constraint.h"
#include "text/grammar/machine.h"
#include "text/tokenizer.h"

namespace quire::grammar {

/// A vocabulary, arranged to find the tokens that a state allows. Immutable.
///
/// A walk over a trie of the tokens is quick where few are allowed. Where most are, as inside a string, it would visit
/// them all. But most tokens are plain: whole characters, with no quote, backslash or control character. So it first
/// asks how many plain characters the state takes, whichever they are, and has a mask ready for each answer.
class TokenTrie {
 public:
  explicit TokenTrie(const Tokenizer& tokenizer);

  /// The plain tokens of states, by an outline of all that such a token can reach from them. Under a pattern with a
  /// length, each character leads to a new state, but until near the limit the outline stays the same.
  struct PlainMasks {
    std::unordered_map<std::u16string, std::vector<std::uint64_t>> by_outline;
    std::size_t bytes = 0;
  };

  /// Writes the ordinary tokens that `state` allows, to a mask of the vocabulary's size. Gives the number of steps that
  /// the machine took. Throws Exhausted.
  std::size_t find_allowed(Machine& machine, Machine::State state, TokenMask mask, PlainMasks& known,
                           Allowance& allowance) const;

  /// Longer tokens do not count as plain.
  static constexpr int kMostPlainCharacters = 16;

 private:
  /// Nodes are in the order of a depth-first walk.
  struct Node {
    std::uint32_t end;  ///< Of those below it.
    TokenId token;      ///< That ends here, or -1.
    std::uint16_t depth;
    std::uint8_t byte;
    std::uint8_t longest;  ///< The most characters of a plain token here or below.
  };

  struct Entry {
    std::string_view bytes;
    TokenId token;
    int characters;
  };

  static std::vector<Node> build(std::vector<Entry> entries);

  std::vector<Node> plain_;
  std::vector<Node> others_;
  std::vector<std::vector<std::uint64_t>> plain_up_to_;  ///< A mask for each number of characters.
  std::size_t deepest_ = 0;
};

}  // namespace quire::grammar
