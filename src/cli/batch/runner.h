#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/server.h"

namespace quire {

/// A line of a file in OpenAI's batch format.
struct BatchRequest {
  int line = 0;
  std::string_view text;
  std::optional<std::string> custom_id;

  /// The `id` of its row. It is a digest of the request, so a later run knows the row for this request's own, wherever
  /// the line has moved and however it is spaced.
  std::string row_id;
};

/// One for each line that is not blank, broken or not. They point into `text`.
std::vector<BatchRequest> read_batch(std::string_view text);

struct BatchHooks {
  std::function<bool(std::size_t index)> is_answered;                              ///< Such a request is passed over.
  std::function<void(std::size_t index, std::string_view row, bool failed)> save;  ///< The row has no line end.
  std::function<bool()> goes_on;  ///< Is asked at least ten times a second.
};

/// Answers requests as the server would, many at once, and saves each row as soon as it ends.
void run_batch(Engine& engine, const Prompter& prompter, ServerOptions options, std::span<const BatchRequest> requests,
               const BatchHooks& hooks);

}  // namespace quire
