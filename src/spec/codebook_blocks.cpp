#include "spec/codebook_blocks.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace quire {
namespace {

/// One of GGUF's blocks of 256 columns, and the places that its parts go to.
struct CodebookBlock {
  const std::uint8_t* bytes;
  std::uint16_t* indices;
  std::uint8_t* signs;
  std::uint8_t* factors;
  std::uint32_t& scale;

  template <typename Word>
  unsigned word(int at) const {
    Word value = 0;
    std::memcpy(&value, bytes + at, sizeof value);
    return value;
  }

  /// Field `index` of those that are packed from byte `at` on, from the lowest bit up.
  template <int kBits>
  unsigned field(int at, int index) const {
    return bytes[at + index * kBits / 8] >> index * kBits % 8 & ((1U << kBits) - 1);
  }

  /// Seven signs are stored, and the eighth makes the number of negative ones even.
  static std::uint8_t with_parity(unsigned seven) { return seven | (std::popcount(seven) & 1) << 7; }

  /// The word at `at` has four sets of signs and then the factor, for 32 columns.
  void read_signs_and_factor(int at, int group) const {
    const unsigned bits = word<std::uint32_t>(at);
    for (int set = 0; set < 4; ++set) signs[4 * group + set] = with_parity(bits >> 7 * set & 127);
    factors[group] = bits >> 28;
  }

  void read_nibble_factors(int at, int count) const {
    for (int group = 0; group < count; ++group) factors[group] = field<4>(at, group);
  }

  void read_iq1_s() const {
    for (int group = 0; group < 8; ++group) {
      const unsigned high = word<std::uint16_t>(34 + 2 * group);
      for (int entry = 0; entry < 4; ++entry) {
        indices[4 * group + entry] = bytes[2 + 4 * group + entry] | (high >> 3 * entry & 7) << 8 | high >> 15 << 11;
      }
      factors[group] = high >> 12 & 7;
    }
  }

  /// The scale is spread over the top bits of the four words that hold the factors.
  void read_iq1_m() const {
    for (int entry = 0; entry < 32; ++entry) indices[entry] = bytes[entry] | field<4>(32, entry) << 8;
    scale = 0;
    for (int quarter = 0; quarter < 4; ++quarter) {
      const unsigned bits = word<std::uint16_t>(48 + 2 * quarter);
      for (int group = 0; group < 4; ++group) factors[4 * quarter + group] = bits >> 3 * group & 7;
      scale |= bits >> 12 << 4 * quarter;
    }
  }

  void read_iq2_xxs() const {
    for (int group = 0; group < 8; ++group) {
      std::copy_n(bytes + 2 + 8 * group, 4, indices + 4 * group);
      read_signs_and_factor(6 + 8 * group, group);
    }
  }

  void read_iq2_xs() const {
    for (int entry = 0; entry < 32; ++entry) {
      const unsigned bits = word<std::uint16_t>(2 + 2 * entry);
      indices[entry] = bits & 511;
      signs[entry] = with_parity(bits >> 9);
    }
    read_nibble_factors(66, 16);
  }

  void read_iq2_s() const {
    for (int entry = 0; entry < 32; ++entry) indices[entry] = bytes[2 + entry] | field<2>(66, entry) << 8;
    std::copy_n(bytes + 34, 32, signs);
    read_nibble_factors(74, 16);
  }

  void read_iq3_xxs() const {
    std::copy_n(bytes + 2, 64, indices);
    for (int group = 0; group < 8; ++group) read_signs_and_factor(66 + 4 * group, group);
  }

  void read_iq3_s() const {
    for (int entry = 0; entry < 64; ++entry) indices[entry] = bytes[2 + entry] | field<1>(66, entry) << 8;
    std::copy_n(bytes + 74, 32, signs);
    read_nibble_factors(106, 8);
  }
};

}  // namespace

void read_codebook_block(const std::uint8_t* block, int span, RowCodes& row) {
  const auto part_of = [&](auto& all) { return all.data() + span * (all.size() / row.scales.size()); };
  const CodebookBlock parts{block, part_of(row.indices), part_of(row.signs), part_of(row.factors), row.scales[span]};
  parts.scale = parts.word<std::uint16_t>(0);
  using enum WeightFormat;
  switch (row.format) {
    case iq1_s:
      return parts.read_iq1_s();
    case iq1_m:
      return parts.read_iq1_m();
    case iq2_xxs:
      return parts.read_iq2_xxs();
    case iq2_xs:
      return parts.read_iq2_xs();
    case iq2_s:
      return parts.read_iq2_s();
    case iq3_xxs:
      return parts.read_iq3_xxs();
    default:
      return parts.read_iq3_s();
  }
}

}  // namespace quire
