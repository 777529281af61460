#pragma once

#include <memory>
#include <string_view>

#include "text/grammar/grammar.h"
#include "text/grammar/rule.h"
#include "text/tokenizer.h"

namespace quire {

/// Turns rules into constraints on one tokenizer's tokens, and keeps the last used. Any thread may use it. It costs
/// nothing until the first rule comes, and its constraints may outlive it.
class GrammarCompiler {
 public:
  explicit GrammarCompiler(Tokenizer tokenizer);

  /// May take some tenths of a second, so it is not for the engine's thread or the I/O thread. Throws
  /// Error(bad_request), naming the field, for a schema that is malformed, too complex, impossible to satisfy, or
  /// strict and not enforceable; and Error(queue_full) while open requests' grammars fill their budget. It may be
  /// Interrupted. No thread waits for another's compilation.
  std::shared_ptr<const grammar::Grammar> compile(const grammar::Rule& reply) const;

  /// The rest of a value that starts with `start`, in which any of JSON's white space may stand. `value` is straight
  /// from `json_value` or `json_object`, and not canonical. Throws as `compile` does, and Error(bad_request) for the
  /// field `start_field` if the start leads to no valid value.
  std::shared_ptr<const grammar::Grammar> compile_rest(const grammar::Rule& value, std::string_view start,
                                                       std::string_view start_field) const;

 private:
  class Cache;

  std::shared_ptr<Cache> cache_;
};

}  // namespace quire
