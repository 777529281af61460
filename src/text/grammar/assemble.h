#pragma once

#include "text/grammar/network.h"
#include "text/grammar/rule.h"
#include "text/tokenizer.h"

namespace quire::grammar {

/// The network of a rule. Throws Error(bad_request), as GrammarCompiler::compile says.
Network assemble(const Rule& rule, const Tokenizer& tokenizer);

}  // namespace quire::grammar
