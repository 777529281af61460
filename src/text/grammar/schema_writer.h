#pragma once

#include <optional>

#include "text/grammar/description.h"
#include "text/grammar/speller.h"

namespace quire::grammar {

/// The routines for the rules of an ArgumentSyntax.
struct ArgumentRoutines {
  NodeId before_name;
  NodeId after_name;
  NodeId after_value;
  NodeId separator;
};

/// Gives a routine that reads values of the schema. `routines` are set if it has `arguments`. Throws Exhausted, or
/// Error(bad_request) for a keyword that is malformed, or that a strict schema cannot have.
NodeId write_schema(const Description::Schema& schema, const std::optional<ArgumentRoutines>& routines,
                    NetworkBuilder& network, Speller& speller, Allowance& allowance);

}  // namespace quire::grammar
