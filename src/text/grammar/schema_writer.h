#pragma once

#include <optional>

#include "text/grammar/description.h"
#include "text/grammar/notation.h"
#include "text/grammar/speller.h"

namespace quire::grammar {

struct WrittenSchema {
  NodeId routine;
  bool needs_check;  ///< It may read a value that the schema does not allow.
};

/// Gives a routine that reads values of the schema. `routines` are set if it has `arguments`. Throws Exhausted, or
/// Error(bad_request) for a keyword that is malformed, or that a strict schema cannot have.
WrittenSchema write_schema(const Description::Schema& schema, const std::optional<ArgumentRoutines>& routines,
                           NetworkBuilder& network, Speller& speller, Allowance& allowance);

}  // namespace quire::grammar
