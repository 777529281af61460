#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "executor/program_cuts.h"

namespace quire {

/// A backend that runs the parts of a program one after another, each on its own device with its own layers' pages.
/// Activations cross a cut through the host, and one step is in flight.
///
/// `devices` have no weights yet, and are one more than `cuts`. Weights must be added in the order that gave `program`
/// its ids, and `prepare` takes the layout from `split_layout`.
std::unique_ptr<Backend> make_split_backend(std::vector<std::unique_ptr<Backend>> devices, const Program& program,
                                            std::vector<int> cuts);

/// What the split backend prepares one of its devices for.
Capacity capacity_of_part(Capacity capacity, const KvLayout& layout, int device);

}  // namespace quire
