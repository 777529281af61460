#pragma once

#include <memory>
#include <string>
#include <vector>

#include "spec/constraint.h"
#include "text/tokenizer.h"

namespace quire {

/// A limit on a reply's first stretch of thinking. The texts may spell special tokens.
struct ThinkingBudget {
  int tokens = 0;       ///< How many the model may think for, after the opening.
  std::string opening;  ///< What starts thinking, at the reply's start or after white space. Empty if the prompt has.
  std::string closing;  ///< What the model ends its thinking with.
  std::string forced;   ///< What is written for it once the budget is spent. It holds `closing`.
  std::vector<std::string> other_endings;  ///< What ends its thinking too, though it is never forced.
};

/// Adds the budget to `grammar`, which may be null. A grammar has the last word: what it rules out is not forced.
std::shared_ptr<const Constraint> limit_thinking(Tokenizer tokenizer, ThinkingBudget budget,
                                                 std::shared_ptr<const Constraint> grammar);

}  // namespace quire
