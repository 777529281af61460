#pragma once

#include <memory>

#include "base/constraint.h"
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
  /// strict and not enforceable; and Error(queue_full) while open requests' grammars fill their budget.
  std::shared_ptr<const Constraint> compile(const grammar::Rule& reply) const;

 private:
  class Cache;

  std::shared_ptr<Cache> cache_;
};

}  // namespace quire
