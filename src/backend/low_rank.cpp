#include "backend/low_rank.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/half.h"
#include "spec/step.h"

namespace quire {
namespace {

/// A matrix's largest value comes just below 2 to this power, which leaves 24 octaves of normal numbers below it.
constexpr int kTopExponent = 11;

/// Appends `rank` padded rows, and gives the power of two by which they are too large.
int append_halves(std::span<const float> values, int rank, int width, std::vector<std::uint16_t>& halves) {
  float peak = 0;
  for (const float value : values) peak = std::max(peak, std::abs(value));
  int exponent = 0;
  std::frexp(peak, &exponent);
  const std::size_t first = halves.size();
  halves.resize(first + static_cast<std::size_t>(rank) * padded_width(width));
  for (std::size_t at = 0; at < values.size(); ++at) {
    halves[first + at / width * padded_width(width) + at % width] =
        to_f16(std::ldexp(values[at], kTopExponent - exponent));
  }
  return kTopExponent - exponent;
}

}  // namespace

std::vector<float> pack_low_rank(std::span<const LowRankUpdate> updates, int inputs, int outputs) {
  std::vector<LowRankHeader> headers;
  std::vector<std::uint16_t> halves(updates.size() * sizeof(LowRankHeader) / sizeof(std::uint16_t));
  for (const LowRankUpdate& update : updates) {
    LowRankHeader header{round_up(update.rank, kRankStep), static_cast<std::int32_t>(halves.size() / 2)};
    const int of_a = append_halves(update.a, header.rank, inputs, halves);
    const int of_b = append_halves(update.b, header.rank, outputs, halves);
    header.scale = std::ldexp(update.scale, -of_a - of_b);
    headers.push_back(header);
    if (halves.size() > std::numeric_limits<std::int32_t>::max()) {
      fail(ErrorKind::bad_setting, "the adapters have more than 4 GiB for one matrix; give fewer with --lora");
    }
  }
  std::memcpy(halves.data(), headers.data(), std::span(headers).size_bytes());
  std::vector<float> words(halves.size() / 2);
  std::memcpy(words.data(), halves.data(), std::span(halves).size_bytes());
  return words;
}

}  // namespace quire
