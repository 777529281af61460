#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "text/grammar/schema_shapes.h"

namespace quire::grammar {

/// Makes sure that each of the first `least` items of an array whose items differ finds a value left, whatever came
/// before. `firsts` are the schemas of its first positions, and `others` those of the rest.
///
/// Gives, for as many positions as need it, the values that they must leave to later ones: in `[string, "x"]` the first
/// may not be "x". Nothing if there are too few values. Those that it makes are kept in `constants`. Throws Exhausted.
std::optional<std::vector<std::vector<const Json*>>> reserve_items(const std::vector<Schemas>& firsts,
                                                                   const Schemas& others, int least,
                                                                   ShapeReader& reader, std::deque<Json>& constants,
                                                                   Allowance& allowance);

}  // namespace quire::grammar
