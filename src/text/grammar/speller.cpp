#include "text/grammar/speller.h"

#include <array>

namespace quire::grammar {
namespace {

using Digit = Speller::Digit;

constexpr Digit kTrail{6, 0x80};
constexpr Digit kHex{4, 0, true};
constexpr std::array kTwoBytes{Digit{5, 0xC0}, kTrail};
constexpr std::array kThreeBytes{Digit{4, 0xE0}, kTrail, kTrail};
constexpr std::array kFourBytes{Digit{3, 0xF0}, kTrail, kTrail, kTrail};
constexpr std::array kOneEscape{Digit{0, 'u'}, kHex, kHex, kHex, kHex};
constexpr std::array kTwoEscapes{Digit{0, 'u'}, Digit{0, 0xD, true}, Digit{2, 0x8, true}, kHex, kHex, Digit{0, '\\'},
                                 Digit{0, 'u'}, Digit{0, 0xD, true}, Digit{2, 0xC, true}, kHex, kHex};

bool has_escapes(Spelling spelling) {
  return spelling != Spelling::bytes && spelling != Spelling::utf8;
}

}  // namespace

NodeId Speller::spell(const Automaton& texts, Spelling spelling, std::optional<int> most, NodeId next) {
  const std::vector<int> distances = most ? texts.distances() : std::vector<int>();
  if (texts.empty() || (most && distances[0] > *most)) return network_.node();

  std::vector<NodeId> nodes(texts.states().size());
  for (NodeId& node : nodes) node = network_.node();
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    const Automaton::State& state = texts.states()[at];
    if (state.accepts) network_.skip(nodes[at], next);
    allowance_.spend(state.arcs.size());
    std::map<int, std::vector<CharSet::Range>> by_target;
    for (const Automaton::Arc& arc : state.arcs) by_target[arc.to].push_back({arc.low, arc.high});
    for (auto& [target, ranges] : by_target) {
      NodeId from = nodes[at];
      if (most) {
        // The count comes first, since half a character must not be a dead end.
        from = network_.node();
        network_.link(nodes[at], {.kind = Edge::Kind::count, .value = *most - distances[target], .to = from});
      }
      link_characters(from, CharSet(std::move(ranges)), spelling, nodes[target]);
    }
  }
  return nodes[0];
}

void Speller::link_characters(NodeId from, const CharSet& characters, Spelling spelling, NodeId to) {
  CharSet single_bytes = characters.slice({0, spelling == Spelling::bytes ? U'\xFF' : U'\x7F'});
  const char32_t quote = spelling == Spelling::single_quoted ? U'\'' : U'"';
  if (has_escapes(spelling)) single_bytes = single_bytes - CharSet{{0, 0x1F}, {quote, quote}, {'\\', '\\'}};
  for (const auto [low, high] : single_bytes.ranges()) network_.link(from, byte_edge(low, high, to));

  CharSet others = characters - single_bytes;
  // These two have escapes as well, which are allowed in text that has escapes anyway.
  for (const char32_t character : {U'/', U'\x7F'}) {
    if (spelling == Spelling::json && characters.contains('\\') && characters.contains(character)) {
      others = others | CharSet{{character, character}};
    }
  }
  if (others.empty()) return;
  network_.link(from, {.kind = Edge::Kind::call, .value = character_routine(others, spelling), .to = to});
}

NodeId Speller::character_routine(const CharSet& characters, Spelling spelling) {
  const auto [entry, is_new] = character_routines_.try_emplace({spelling, characters});
  if (!is_new) return entry->second;
  const NodeId start = entry->second = network_.node();
  link_digits(start, characters.slice({0x80, 0x7FF}), kTwoBytes);
  link_digits(start, characters.slice({0x800, 0xFFFF}), kThreeBytes);
  link_digits(start, characters.slice({0x10000, kLastCodePoint}), kFourBytes);
  if (has_escapes(spelling)) network_.link(start, byte_edge('\\', '\\', escape_routine(characters, spelling)));
  return start;
}

NodeId Speller::escape_routine(const CharSet& characters, Spelling spelling) {
  constexpr std::string_view kEscaped = "'\"\\/\b\f\n\r\t";
  constexpr std::string_view kLetters = "'\"\\/bfnrt";
  const NodeId start = network_.node();
  CharSet numbered = spelling == Spelling::json ? characters : characters.slice({0, 0x1F});
  for (std::size_t at = 0; at < kEscaped.size(); ++at) {
    const char32_t character = static_cast<unsigned char>(kEscaped[at]);
    if (characters.contains(character)) network_.link(start, byte_edge(kLetters[at], kLetters[at], kReturn));
    if (spelling != Spelling::json) numbered = numbered - CharSet{{character, character}};
  }
  link_digits(start, numbered.slice({0, 0xFFFF}), kOneEscape);
  link_digits(start, numbered.slice({0x10000, kLastCodePoint}, 0x10000), kTwoEscapes);
  return start;
}

NodeId Speller::number_routine(const CharSet& numbers, std::span<const Digit> digits) {
  if (digits.empty()) return kReturn;
  const auto [entry, is_new] = number_routines_.try_emplace({digits.data(), numbers});
  if (is_new) link_digits(entry->second = network_.node(), numbers, digits);
  return entry->second;
}

void Speller::link_digits(NodeId from, const CharSet& numbers, std::span<const Digit> digits) {
  if (numbers.empty()) return;
  const Digit& digit = digits.front();
  int lower_bits = 0;
  for (const Digit& lower : digits.subspan(1)) lower_bits += lower.bits;

  std::map<NodeId, std::vector<CharSet::Range>> by_target;
  for (char32_t value = 0; value < 1U << digit.bits; ++value) {
    const char32_t low = value << lower_bits;
    const CharSet rest = numbers.slice({low, low + (1U << lower_bits) - 1}, low);
    allowance_.spend(1 + rest.ranges().size());
    if (rest.empty()) continue;
    std::vector<CharSet::Range>& bytes = by_target[number_routine(rest, digits.subspan(1))];
    const auto add = [&](char32_t byte) { bytes.push_back({byte, byte}); };
    add(digit.hexadecimal ? U"0123456789abcdef"[digit.base + value] : digit.base + value);
    if (digit.hexadecimal) add(U"0123456789ABCDEF"[digit.base + value]);
  }
  for (auto& [target, ranges] : by_target) {
    const CharSet bytes(std::move(ranges));
    for (const auto [low, high] : bytes.ranges()) network_.link(from, byte_edge(low, high, target));
  }
}

}  // namespace quire::grammar
