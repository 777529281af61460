#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

/// The values of `reasoning_effort` that a chat template knows.
struct Efforts {
  /// A small chat with thinking on, at an effort or with none given. Empty if the template refuses it.
  using Render = std::function<std::string(std::optional<std::string_view> effort)>;

  /// `source` is the template's.
  static Efforts find(const Render& render, std::string_view source);

  /// The known level that is nearest to a request's, which is from `minimal` to `max`; of two, the higher.
  std::optional<std::string_view> nearest(std::string_view effort) const;

  std::vector<std::string_view> levels{"low", "medium", "high"};  ///< Ascending.

  /// Where the effort is also the switch for thinking: what stands for off, and what for on if the default is off.
  std::optional<std::string_view> off;
  std::optional<std::string_view> on;
};

}  // namespace quire
