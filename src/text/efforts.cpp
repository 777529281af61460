#include "text/efforts.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include <fmt/core.h>

namespace quire {
namespace {

constexpr auto kEffortLevels = std::to_array<std::string_view>({"minimal", "low", "medium", "high", "xhigh", "max"});
constexpr auto kEffortsForOff = std::to_array<std::string_view>({"none", "no_think", "off"});

std::ptrdiff_t rank_of(std::string_view effort) {
  return std::ranges::find(kEffortLevels, effort) - kEffortLevels.begin();
}

bool quotes(std::string_view source, std::string_view word) {
  return source.find(fmt::format("'{}'", word)) != std::string_view::npos ||
         source.find(fmt::format("\"{}\"", word)) != std::string_view::npos;
}

/// The level that a template means where it takes any word that it does not test for. It may name that level, as
/// GLM's does `max`. Otherwise it is the usual one.
std::optional<std::string_view> level_of_other_words(const std::vector<std::string_view>& untested,
                                                     std::string_view source) {
  const auto named = std::ranges::find_if(untested, [source](std::string_view word) { return quotes(source, word); });
  return named != untested.end() ? *named : Efforts{untested}.nearest("medium");
}

}  // namespace

Efforts Efforts::find(const Render& render, std::string_view source) {
  const std::string by_default = render(std::nullopt);
  const std::string unknown = render("probe_a");
  if (by_default.empty() || unknown != render("probe_b")) return {};

  // A word is known if the template takes it, and treats it otherwise than one that it cannot know.
  const auto knows = [&](std::string_view word) {
    const std::string text = render(word);
    return !text.empty() && text != unknown;
  };
  Efforts efforts;
  std::vector<std::string_view> known;
  std::vector<std::string_view> untested;
  for (const std::string_view level : kEffortLevels) {
    if (knows(level)) {
      known.push_back(level);
    } else if (!render(level).empty()) {
      untested.push_back(level);
    }
  }
  if (!known.empty() || untested.empty()) {
    if (const auto other = level_of_other_words(untested, source)) known.push_back(*other);
    std::ranges::sort(known, {}, rank_of);
    efforts.levels = std::move(known);
  }
  if (const auto* off = std::ranges::find_if(kEffortsForOff, knows); off != kEffortsForOff.end()) {
    efforts.off = *off;
    if (render(*off) == by_default) efforts.on = efforts.nearest("medium");
  }
  return efforts;
}

std::optional<std::string_view> Efforts::nearest(std::string_view effort) const {
  if (levels.empty()) return std::nullopt;
  const auto distance = [effort](std::string_view level) { return std::abs(rank_of(level) - rank_of(effort)); };
  return std::ranges::min(levels | std::views::reverse, {}, distance);
}

}  // namespace quire
