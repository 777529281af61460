#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace quire {

/// Why a request computed more than what follows an earlier one. docs/guides/prefix-caching.md defines the reasons.
struct CacheMiss {
  enum class Reason { is_new, changed, evicted, checkpoint, disabled };
  enum class Part { system, tools, messages, settings };

  static constexpr std::array<std::string_view, 5> kReasons{"new", "changed", "evicted", "checkpoint", "disabled"};

  std::string_view reason_name() const { return kReasons.at(static_cast<std::size_t>(reason)); }

  Reason reason = Reason::is_new;
  int missed_tokens = 0;

  // With `changed`.
  Part part = Part::messages;
  std::string param;          ///< The request's field, or empty if only the template wrote something else.
  std::optional<int> offset;  ///< In characters of that field.
};

}  // namespace quire
