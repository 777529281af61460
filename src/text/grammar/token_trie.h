#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "spec/constraint.h"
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

  /// Bytes that matter to the structure of JSON, as bits.
  enum Punctuation : std::uint8_t { kQuote = 1, kComma = 2, kBracket = 4 };

  enum class Ruling {
    keep,    ///< Nothing changes for the tokens that start so.
    forbid,  ///< None of them is allowed.
    look_further,
  };

  /// Takes tokens out of a mask. `judge(depth, byte, punctuation)` rules on those that have `byte` after the `depth`
  /// bytes that it last chose to look further at. `punctuation` is what they have from that byte on.
  template <typename Judge>
  void prune(TokenMask mask, const Judge& judge) const;

  /// Longer tokens do not count as plain.
  static constexpr int kMostPlainCharacters = 16;

 private:
  /// Nodes are in the order of a depth-first walk.
  struct Node {
    std::uint32_t end;  ///< Of those below it.
    TokenId token;      ///< That ends here, or -1.
    std::uint16_t depth;
    std::uint8_t byte;
    std::uint8_t longest : 5;      ///< The most characters of a plain token here or below.
    std::uint8_t punctuation : 3;  ///< Here or below.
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

template <typename Judge>
void TokenTrie::prune(TokenMask mask, const Judge& judge) const {
  for (const std::span<const Node> nodes : {std::span(plain_), std::span(others_)}) {
    for (std::size_t at = 0; at < nodes.size();) {
      const Node& node = nodes[at];
      const Ruling ruling = judge(node.depth, node.byte, node.punctuation);
      for (std::size_t below = at; ruling == Ruling::forbid && below < node.end; ++below) {
        if (nodes[below].token >= 0) set_token(mask, nodes[below].token, false);
      }
      at = ruling == Ruling::look_further ? at + 1 : node.end;
    }
  }
}

}  // namespace quire::grammar
