#pragma once

#include <functional>
#include <string_view>

#include "server/server.h"

namespace quire {

struct BatchProgress {
  int total = 0;
  int done = 0;
  int failed = 0;  ///< Of those done.
};

/// Answers each line of a file in OpenAI's batch format as the server would, many at once. `write` gets a row for each
/// line that is not blank, in order, without a line end.
void run_batch(Engine& engine, const Prompter& prompter, ServerOptions options, std::string_view lines,
               const std::function<void(std::string_view row, const BatchProgress& progress)>& write);

}  // namespace quire
