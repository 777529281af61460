#include "text/grammar/token_trie.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <ranges>
#include <utility>

#include "base/utf8.h"

namespace quire::grammar {
namespace {

bool is_plain_ascii(int byte) {
  return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

/// How many characters a token has, if it is plain.
std::optional<int> plain_characters(std::string_view bytes) {
  int count = 0;
  for (; !bytes.empty(); ++count) {
    const utf8::Character character = utf8::first(bytes);
    if (character.status != utf8::Character::Status::valid) return std::nullopt;
    if (character.size == 1 && !is_plain_ascii(bytes[0])) return std::nullopt;
    bytes.remove_prefix(character.size);
  }
  return count <= TokenTrie::kMostPlainCharacters ? std::optional(count) : std::nullopt;
}

/// Finds out how many plain characters a state takes.
class PlainProbe {
 public:
  struct Result {
    int characters;  ///< It takes any text of this many.
    bool no_more;    ///< It takes no longer one.
  };

  PlainProbe(Machine& machine, Allowance& allowance) : machine_(machine), allowance_(allowance) {}

  Result run(Machine::State state) {
    // So many states mean a pattern or a list of keys, which the walk handles better.
    constexpr std::size_t kMostStates = 64;
    States states{state};
    for (int characters = 0; characters < TokenTrie::kMostPlainCharacters; ++characters) {
      const States next = after_any_character(states);
      if (next.front() == Machine::kDead || next.size() > kMostStates) {
        return {characters, next.back() == Machine::kDead};
      }
      if (next == states) break;
      states = next;
    }
    return {TokenTrie::kMostPlainCharacters, true};
  }

  std::size_t steps() const { return steps_; }

 private:
  using States = std::vector<Machine::State>;  ///< Sorted.

  void add_after(const States& states, int low, int high, States& next) {
    for (const Machine::State state : states) {
      for (int byte = low; byte <= high; ++byte) {
        const Machine::State reached = machine_.step(state, byte, allowance_);
        if (next.empty() || next.back() != reached) next.push_back(reached);
      }
      steps_ += high - low + 1;
    }
    std::ranges::sort(next);
    next.erase(std::unique(next.begin(), next.end()), next.end());
  }

  /// It may stop early, once some characters are taken and some are not.
  States after_any_character(const States& states) {
    struct Form {
      int first_low, first_high, second_low, second_high, size;
    };
    static constexpr std::array<Form, 8> kForms{{{0xC2, 0xDF, 0x80, 0xBF, 2},
                                                 {0xE0, 0xE0, 0xA0, 0xBF, 3},
                                                 {0xE1, 0xEC, 0x80, 0xBF, 3},
                                                 {0xED, 0xED, 0x80, 0x9F, 3},
                                                 {0xEE, 0xEF, 0x80, 0xBF, 3},
                                                 {0xF0, 0xF0, 0x90, 0xBF, 4},
                                                 {0xF1, 0xF3, 0x80, 0xBF, 4},
                                                 {0xF4, 0xF4, 0x80, 0x8F, 4}}};
    States next;
    add_after(states, ' ', '"' - 1, next);
    add_after(states, '"' + 1, '\\' - 1, next);
    add_after(states, '\\' + 1, '~', next);
    for (const Form& form : kForms) {
      if (next.front() == Machine::kDead && next.size() > 1) break;
      States before;
      add_after(states, form.first_low, form.first_high, before);
      for (int at = 1; at < form.size; ++at) {
        States after;
        add_after(before, at == 1 ? form.second_low : 0x80, at == 1 ? form.second_high : 0xBF,
                  at + 1 == form.size ? next : after);
        before = std::move(after);
      }
    }
    return next;
  }

  Machine& machine_;
  Allowance& allowance_;
  std::size_t steps_ = 0;
};

/// Spells out the moves that plain tokens can take from a state, with the states numbered as they are met. It gives
/// nothing where a walk is as quick: if few characters can come first, or they soon lead to many states.
std::optional<std::u16string> plain_outline(Machine& machine, Machine::State start, Allowance& allowance) {
  constexpr int kFewestFirstCharacters = 20;
  constexpr std::size_t kMostStatesOfALevel = 48;
  int first_characters = 0;
  for (int byte = ' '; byte <= '~'; ++byte) first_characters += machine.step(start, byte, allowance) != Machine::kDead;
  if (first_characters < kFewestFirstCharacters) return std::nullopt;

  std::u16string outline;
  const auto add_moves = [&](Machine::State state, int low, int high, std::vector<Machine::State>& level) {
    std::optional<Machine::State> previous;
    for (int byte = low; byte <= high; ++byte) {
      const Machine::State next =
          byte >= 0x80 || is_plain_ascii(byte) ? machine.step(state, byte, allowance) : Machine::kDead;
      if (std::exchange(previous, next) == next) continue;
      const std::size_t number = std::ranges::find(level, next) - level.begin();
      if (number == level.size()) level.push_back(next);
      outline += {static_cast<char16_t>(byte), static_cast<char16_t>(number)};
    }
  };
  // A level has the states after some number of characters have begun. Its state 0 is the dead one.
  std::vector<Machine::State> level{Machine::kDead, start};
  for (int characters = 0; characters <= TokenTrie::kMostPlainCharacters; ++characters) {
    std::vector<Machine::State> next_level{Machine::kDead};
    for (std::size_t at = 1; at < level.size(); ++at) {
      if (level.size() > kMostStatesOfALevel) return std::nullopt;
      add_moves(level[at], 0x80, 0xBF, level);
      if (characters == TokenTrie::kMostPlainCharacters) continue;
      add_moves(level[at], ' ', '~', next_level);
      add_moves(level[at], 0xC2, 0xF4, next_level);
    }
    level = std::move(next_level);
  }
  return outline;
}

}  // namespace

TokenTrie::TokenTrie(const Tokenizer& tokenizer)
    : plain_up_to_(kMostPlainCharacters + 1, std::vector<std::uint64_t>(mask_words(tokenizer.size()))) {
  std::vector<Entry> plain;
  std::vector<Entry> others;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (bytes.empty() || bytes.size() > std::numeric_limits<std::uint16_t>::max() || tokenizer.is_special(token)) {
      continue;
    }
    deepest_ = std::max(deepest_, bytes.size());
    const int characters = plain_characters(bytes).value_or(kMostPlainCharacters + 1);
    (characters <= kMostPlainCharacters ? plain : others).push_back({bytes, token, characters});
    for (int most = characters; most <= kMostPlainCharacters; ++most) set_token(plain_up_to_[most], token);
  }
  plain_ = build(std::move(plain));
  others_ = build(std::move(others));
}

std::vector<TokenTrie::Node> TokenTrie::build(std::vector<Entry> entries) {
  std::ranges::sort(entries, {}, &Entry::bytes);
  std::vector<Node> nodes;
  std::vector<std::size_t> path;
  std::string_view previous;
  for (const Entry& entry : entries) {
    // A token that is spelled as the one before it gets a last node of its own.
    const std::size_t common = std::ranges::mismatch(entry.bytes, previous).in1 - entry.bytes.begin();
    path.resize(std::min(common, entry.bytes.size() - 1));
    while (path.size() < entry.bytes.size()) {
      nodes.push_back(
          {0, -1, static_cast<std::uint16_t>(path.size()), static_cast<std::uint8_t>(entry.bytes[path.size()]), 0, 0});
      path.push_back(nodes.size() - 1);
    }
    nodes.back().token = entry.token;
    int punctuation = 0;
    for (const std::size_t at : path | std::views::reverse) {
      const char byte = static_cast<char>(nodes[at].byte);
      punctuation |= byte == '"' ? kQuote : byte == ',' ? kComma : byte == '[' ? kBracket : 0;
      nodes[at].punctuation |= punctuation;
      nodes[at].end = nodes.size();
      nodes[at].longest = std::max<int>(nodes[at].longest, entry.characters);
    }
    previous = entry.bytes;
  }
  return nodes;
}

std::size_t TokenTrie::find_allowed(Machine& machine, Machine::State state, TokenMask mask, PlainMasks& known,
                                    Allowance& allowance) const {
  PlainProbe probe(machine, allowance);
  const PlainProbe::Result plain = probe.run(state);
  std::ranges::copy(plain_up_to_[plain.characters], mask.begin());

  std::size_t steps = probe.steps();
  std::vector<Machine::State> states(deepest_ + 1, state);
  const auto walk = [&](const std::vector<Node>& nodes) {
    for (std::size_t at = 0; at < nodes.size(); ++steps) {
      const Node& node = nodes[at];
      const Machine::State next =
          node.longest <= plain.characters ? Machine::kDead : machine.step(states[node.depth], node.byte, allowance);
      if (next == Machine::kDead) {
        at = node.end;
        continue;
      }
      if (node.token >= 0) set_token(mask, node.token);
      states[node.depth + 1] = next;
      ++at;
    }
  };
  if (!plain.no_more) {
    std::optional<std::u16string> outline = plain_outline(machine, state, allowance);
    const auto found = outline ? known.by_outline.find(*outline) : known.by_outline.end();
    if (found != known.by_outline.end()) {
      std::ranges::copy(found->second, mask.begin());
      steps += outline->size();
    } else {
      walk(plain_);
      if (outline) {
        known.bytes += outline->size() * sizeof(char16_t) + mask.size_bytes();
        known.by_outline.try_emplace(std::move(*outline), mask.begin(), mask.end());
      }
    }
  }
  walk(others_);
  return steps;
}

}  // namespace quire::grammar
