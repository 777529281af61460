#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "text/grammar/token_grammar.h"

namespace quire::grammar {

/// Does GrammarCompiler::compile_rest, with `compile` for whole rules.
std::shared_ptr<const Grammar> continue_value(
    const Rule& value, std::string_view start, std::string_view start_field,
    const std::function<std::shared_ptr<const TokenGrammar>(const Rule&)>& compile);

}  // namespace quire::grammar
