#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>

#include "text/grammar/automaton.h"
#include "text/grammar/network.h"

namespace quire::grammar {

/// How characters become bytes.
enum class Spelling {
  bytes,  ///< Each is a byte already.
  utf8,
  json,            ///< As inside a JSON string. Those beyond ASCII may be escaped or not.
  canonical_json,  ///< Only those that must be are escaped.
  single_quoted,   ///< The same, inside Python's single quotes.
};

/// Writes sets of texts into a network.
class Speller {
 public:
  Speller(NetworkBuilder& network, Allowance& allowance) : network_(network), allowance_(allowance) {}

  /// Gives a node from which one of `texts` is read, before going on at `next`. With a limit on its characters, it uses
  /// the count of the routine that it is in.
  NodeId spell(const Automaton& texts, Spelling spelling, std::optional<int> most, NodeId next);

  /// A byte that holds the next `bits` of a number, plus `base`; or a hexadecimal digit that does.
  struct Digit {
    int bits = 0;
    int base = 0;
    bool hexadecimal = false;
  };

 private:
  void link_characters(NodeId from, const CharSet& characters, Spelling spelling, NodeId to);
  NodeId character_routine(const CharSet& characters, Spelling spelling);
  NodeId escape_routine(const CharSet& characters, Spelling spelling);
  NodeId number_routine(const CharSet& numbers, std::span<const Digit> digits);
  void link_digits(NodeId from, const CharSet& numbers, std::span<const Digit> digits);

  NetworkBuilder& network_;
  Allowance& allowance_;
  std::map<std::pair<Spelling, CharSet>, NodeId> character_routines_;
  std::map<std::pair<const Digit*, CharSet>, NodeId> number_routines_;
};

}  // namespace quire::grammar
