#pragma once

#include <string_view>

#include "text/grammar/automaton.h"
#include "text/grammar/pattern_syntax.h"

namespace quire::grammar {

/// Which texts count where validators disagree: see CharClass.
enum class Matching { surely, possibly };

/// The texts that have a match of `pattern` somewhere. Throws UnsupportedPattern or Exhausted.
Automaton compile_pattern(std::string_view pattern, Matching matching, Allowance& allowance);

}  // namespace quire::grammar
