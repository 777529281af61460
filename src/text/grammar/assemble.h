#pragma once

#include <set>
#include <string>

#include "text/grammar/network.h"
#include "text/grammar/rule.h"
#include "text/tokenizer.h"

namespace quire::grammar {

struct Assembly {
  Network network;
  std::set<std::string> unenforced;  ///< The digests of the schemas whose values must be checked as well.
};

/// Throws as GrammarCompiler::compile says.
Assembly assemble(const Rule& rule, const Tokenizer& tokenizer);

}  // namespace quire::grammar
