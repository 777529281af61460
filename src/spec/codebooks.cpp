#include "spec/codebooks.h"

#include <algorithm>
#include <array>

#include "spec/codebook_tables.h"

namespace quire {
namespace {

template <std::size_t kSize>
constexpr std::array<std::uint32_t, kSize> entries_of(std::array<std::uint32_t, kSize> grid) {
  for (std::uint32_t& point : grid) {
    std::uint32_t entry = 0;
    for (int column = 0; column < 8; ++column) entry |= (point >> 3 * column & 7) << codebook_shift(column);
    point = entry;
  }
  return grid;
}

template <const auto& kGrid>
constexpr auto kEntries = entries_of(kGrid);

/// IQ1 moves a whole point of its grid up or down by an eighth. The points that are moved down follow the others.
constexpr auto kIq1Entries = [] {
  std::array<std::uint32_t, 2 * kIq1Grid.size()> entries{};
  auto* const down = std::ranges::copy(kEntries<kIq1Grid>, entries.data()).out;
  std::ranges::transform(kEntries<kIq1Grid>, down, [](std::uint32_t entry) { return entry | 0x44444444; });
  return entries;
}();

}  // namespace

std::span<const std::uint32_t> codebook_of(WeightFormat format) {
  using enum WeightFormat;
  switch (format) {
    case iq1_s:
    case iq1_m:
      return kIq1Entries;
    case iq2_xxs:
      return kEntries<kIq2XxsGrid>;
    case iq2_xs:
      return kEntries<kIq2XsGrid>;
    case iq2_s:
      return kEntries<kIq2SGrid>;
    case iq3_xxs:
      return kEntries<kIq3XxsGrid>;
    case iq3_s:
      return kEntries<kIq3SGrid>;
    default:
      return {};
  }
}

}  // namespace quire
