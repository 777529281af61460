#pragma once

// Passes over a whole vocabulary, with the results of backend/cpu/logits.cpp. All the threads of a block call one
// that takes PassMemory, and all get its result; it ends with a barrier. Weights are aligned, and padded to whole
// quads.

#include <algorithm>
#include <limits>

#include "backend/cuda/kernels/math.cuh"
#include "backend/cuda/kernels/quads.cuh"

namespace quire::cuda {

inline constexpr int kPassThreads = 512;
inline constexpr int kPassWarps = kPassThreads / kWarpLanes;
inline constexpr int kNoIndex = std::numeric_limits<int>::max();
inline constexpr float kInfiniteLogit = std::numeric_limits<float>::infinity();

/// The shared memory that the passes take turns to use.
struct PassMemory {
  static constexpr int kTile = 4 * kPassThreads;
  static constexpr int kDigitBits = 10;
  static constexpr int kDigits = 1 << kDigitBits;

  /// For each value of a digit of the weights' bits.
  struct Histogram {
    double masses[kDigits];
    int counts[kDigits];
    int middle_sums[kDigits];  ///< Of the weights' second-lowest digits.
    int low_sums[kDigits];
  };

  union {
    double tiles[2][kTile];
    Histogram histogram;
    int bins[kPassThreads];
  };
  std::uint32_t words[kWarpLanes];  ///< One for each warp, or for each 32 digits.

  // What one thread tells the others.
  double amount;
  int index;
  int count;
};

/// Calls `use(fetch(first), first)` for each of this thread's quads. One block must keep several loads of each thread
/// in flight to read at the speed of the cache.
template <typename Fetch, typename Use>
QUIRE_DEVICE void for_each_quad(int count, Fetch fetch, Use use) {
  constexpr int kInFlight = 4;
  for (int first = 4 * thread_index(); first < count; first += kInFlight * PassMemory::kTile) {
    Quad quads[kInFlight] = {};
#pragma unroll
    for (int quad = 0; quad < kInFlight; ++quad) {
      if (const int from = first + quad * PassMemory::kTile; from < count) quads[quad] = fetch(from);
    }
#pragma unroll
    for (int quad = 0; quad < kInFlight; ++quad) {
      if (const int from = first + quad * PassMemory::kTile; from < count) use(quads[quad], from);
    }
  }
}

/// `combine` is commutative and associative, and values take 32 bits.
template <typename Value, typename Combine>
QUIRE_DEVICE Value reduce_warp(Value value, Combine combine) {
#pragma unroll
  for (int half = kWarpLanes / 2; half > 0; half /= 2) value = combine(value, shuffle_xor(value, half));
  return value;
}

QUIRE_DEVICE float largest_in_warp(float value) {
  return reduce_warp(value, [](float left, float right) { return at_least(left, right); });
}

QUIRE_DEVICE float largest_of(const float* values, int count, PassMemory& memory) {
  float largest = -kInfiniteLogit;
  for (int at = thread_index(); at < count; at += kPassThreads) largest = at_least(largest, values[at]);
  largest = largest_in_warp(largest);
  if (lane_index() == 0) memory.words[warp_index()] = bits_of(largest);
  sync_block();
  for (int warp = 0; warp < kPassWarps; ++warp) largest = at_least(largest, float_of(memory.words[warp]));
  sync_block();
  return largest;
}

/// The lowest of the threads' indices.
QUIRE_DEVICE int lowest_index(int index, PassMemory& memory) {
  index = reduce_warp(index, [](int left, int right) { return std::min(left, right); });
  if (lane_index() == 0) memory.words[warp_index()] = index;
  sync_block();
  for (int warp = 0; warp < kPassWarps; ++warp) index = std::min(index, static_cast<int>(memory.words[warp]));
  sync_block();
  return index;
}

QUIRE_DEVICE int find_first(const float* values, int count, float wanted, PassMemory& memory) {
  int first = kNoIndex;
  for (int at = thread_index(); at < count; at += kPassThreads)
    first = std::min(first, values[at] == wanted ? at : first);
  return lowest_index(first, memory);
}

/// The sum of the counts of the threads before this one.
QUIRE_DEVICE int sum_before(int count, PassMemory& memory) {
  int sum = count;
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const int earlier = shuffle_up(sum, distance);
    if (lane_index() >= distance) sum += earlier;
  }
  if (lane_index() == kWarpLanes - 1) memory.words[warp_index()] = sum;
  sync_block();
  for (int warp = 0; warp < warp_index(); ++warp) sum += static_cast<int>(memory.words[warp]);
  sync_block();
  return sum - count;
}

/// A thread's share of some indices, where each has consecutive ones.
struct OwnIndices {
  int begin;
  int end;
};

QUIRE_DEVICE OwnIndices own_indices(int count) {
  const int each = (count + kPassThreads - 1) / kPassThreads;
  return {std::min(count, thread_index() * each), std::min(count, (thread_index() + 1) * each)};
}

/// The indices of the `wanted` largest values, in ascending order. Among equals, the lowest indices are taken.
QUIRE_DEVICE void select_largest(const float* values, int count, int wanted, int* out, PassMemory& memory) {
  const auto key = [&](int at) { return static_cast<std::uint32_t>(sort_key(values[at])) ^ 0x80000000U; };

  // Finds the key of the last one that is taken, from its highest digit down. A digit has a value for each thread.
  constexpr int kBits = 9;
  constexpr std::uint32_t kLargestDigit = kPassThreads - 1;
  static_assert(kPassThreads == 1 << kBits);
  std::uint32_t bar = 0;
  std::uint32_t known = 0;
  for (int shift = 32 - kBits; known != ~0U; shift = std::max(shift - kBits, 0)) {
    memory.bins[thread_index()] = 0;
    sync_block();
    for (int at = thread_index(); at < count; at += kPassThreads) {
      if ((key(at) & known) == bar) atomic_add(&memory.bins[key(at) >> shift & kLargestDigit], 1);
    }
    sync_block();
    const int digit = kPassThreads - 1 - thread_index();
    const int own = memory.bins[digit];
    const int above = sum_before(own, memory);
    if (above < wanted && wanted <= above + own) {
      memory.index = digit;
      memory.count = wanted - above;
    }
    sync_block();
    bar |= static_cast<std::uint32_t>(memory.index) << shift;
    known |= kLargestDigit << shift;
    wanted = memory.count;
  }

  const OwnIndices own = own_indices(count);
  int above = 0;
  int equal = 0;
  for (int at = own.begin; at < own.end; ++at) {
    above += key(at) > bar ? 1 : 0;
    equal += key(at) == bar ? 1 : 0;
  }
  equal = sum_before(equal, memory);
  int place = sum_before(above, memory) + std::min(equal, wanted);
  for (int at = own.begin; at < own.end; ++at) {
    if (key(at) > bar || (key(at) == bar && equal++ < wanted)) out[place++] = at;
  }
  sync_block();
}

QUIRE_DEVICE double add_in_order(const double* values, int count) {
  double total = 0;
  for (int at = 0; at < count; ++at) total += values[at];
  return total;
}

/// The CPU's sum of `count` weights: 16 running sums in double. Nothing can shorten those, so the first warp does
/// nothing else, while the others prepare its next tile. `quad_from(first)` is called once for each quad.
template <typename Weights>
QUIRE_DEVICE double sum_weights(int count, Weights quad_from, PassMemory& memory) {
  constexpr int kTile = 4 * (kPassThreads - kWarpLanes);
  static_assert(kTile % kRunningSums == 0);
  double sum = 0;
  for (int tile = 0; (tile - 1) * kTile < count; ++tile) {
    const int within = 4 * (thread_index() - kWarpLanes);
    if (within >= 0 && tile * kTile + within < count) {
      const Quad weights = quad_from(tile * kTile + within);
#pragma unroll
      for (int at = 0; at < 4; ++at) memory.tiles[tile % 2][within + at] = weights[at];
    } else if (thread_index() < kRunningSums && tile > 0) {
      const double* weights = memory.tiles[(tile - 1) % 2];
      const int end = std::min(count, tile * kTile) - (tile - 1) * kTile;
#pragma unroll 24
      for (int at = thread_index(); at < end; at += kRunningSums) sum += weights[at];
    }
    sync_block();
  }
  if (thread_index() < kRunningSums) memory.tiles[0][thread_index()] = sum;
  sync_block();
  if (thread_index() == 0) memory.amount = add_in_order(memory.tiles[0], kRunningSums);
  sync_block();
  const double total = memory.amount;
  sync_block();
  return total;
}

/// Of the weights above `negligible` whose higher digits are those of `prefix`, sums those with each value of the digit
/// at `shift`, and notes in `memory.words` which sums are not 0. The weights of one sum share their exponent, so it is
/// exact in double whatever its order, and can be made from sums of integers.
QUIRE_DEVICE void weigh_digits(const float* weights, int count, float negligible, std::uint32_t prefix, int shift,
                               PassMemory& memory) {
  constexpr int kBits = PassMemory::kDigitBits;
  constexpr std::uint32_t kLargestDigit = PassMemory::kDigits - 1;
  PassMemory::Histogram& histogram = memory.histogram;
  for (int digit = thread_index(); digit < PassMemory::kDigits; digit += kPassThreads) {
    histogram.counts[digit] = histogram.middle_sums[digit] = histogram.low_sums[digit] = 0;
  }
  sync_block();
  const auto tally = [&](Quad quad, int /*first*/) {
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      const std::uint32_t bits = bits_of(quad[at]);
      if (quad[at] <= negligible || (bits ^ prefix) >> (shift + kBits) != 0) continue;
      const std::uint32_t digit = bits >> shift & kLargestDigit;
      atomic_add(&histogram.counts[digit], 1);
      atomic_add(&histogram.middle_sums[digit], static_cast<int>(bits >> kBits & kLargestDigit));
      atomic_add(&histogram.low_sums[digit], static_cast<int>(bits & kLargestDigit));
    }
  };
  for_each_quad(count, [&](int first) { return load_quad(weights + first); }, tally);
  sync_block();
  for (int digit = thread_index(); digit < PassMemory::kDigits; digit += kPassThreads) {
    const std::uint32_t base = (prefix | static_cast<std::uint32_t>(digit) << shift) >> 2 * kBits << 2 * kBits;
    const double last_place = static_cast<double>(float_of(base + 1)) - float_of(base);
    const double places =
        static_cast<double>(histogram.middle_sums[digit]) * PassMemory::kDigits + histogram.low_sums[digit];
    histogram.masses[digit] = static_cast<double>(histogram.counts[digit]) * float_of(base) + places * last_place;
    const std::uint32_t present = ballot(histogram.counts[digit] > 0);
    if (lane_index() == 0) memory.words[digit / kWarpLanes] = present;
  }
  sync_block();
}

/// For one thread: the digit at which the masses, heaviest first, reach `wanted`, or else the last that has any. Leaves
/// in `wanted` what that digit must still supply.
QUIRE_DEVICE int find_needed_digit(const PassMemory& memory, double& wanted) {
  int needed = 0;
  double passed = 0;
  for (int word = kWarpLanes - 1; word >= 0; --word) {
    for (std::uint32_t present = memory.words[word]; present != 0; present ^= 1U << needed % kWarpLanes) {
      needed = word * kWarpLanes + 31 - count_leading_zeros(present);
      wanted -= passed;
      passed = memory.histogram.masses[needed];
      if (passed >= wanted) return needed;
    }
  }
  return needed;
}

/// Top-p. The fewest weights that hold `share` of their `total` are those that are at least the result, once this has
/// zeroed the surplus ones that equal it. The weights lie in [0, 1].
QUIRE_DEVICE float keep_share(float* weights, int count, double total, double share, PassMemory& memory) {
  // Even all of the weights up to this one would not make up what is left out.
  const auto negligible = static_cast<float>((1 - share) * total / count / 2);
  double wanted = share * total;
  std::uint32_t bits = 0;
  for (int shift = 2 * PassMemory::kDigitBits; shift >= 0; shift -= PassMemory::kDigitBits) {
    weigh_digits(weights, count, negligible, bits, shift, memory);
    if (thread_index() == 0) {
      memory.index = find_needed_digit(memory, wanted);
      memory.count = memory.histogram.counts[memory.index];
      memory.amount = wanted;
    }
    sync_block();
    bits |= static_cast<std::uint32_t>(memory.index) << shift;
  }

  const float lightest = float_of(bits);
  // The CPU keeps the ceiling of this, and at least one.
  const double needed = memory.amount / lightest;
  const int equals = memory.count;
  if (equals > 1 && equals - 1 >= needed) {
    const OwnIndices own = own_indices(count);
    int rank = 0;
    for (int at = own.begin; at < own.end; ++at) rank += weights[at] == lightest ? 1 : 0;
    rank = sum_before(rank, memory);
    for (int at = own.begin; at < own.end; ++at) {
      if (weights[at] != lightest) continue;
      if (rank > 0 && rank >= needed) weights[at] = 0;
      ++rank;
    }
  }
  sync_block();
  return lightest;
}

/// For one thread: takes a warp's weights from `left` one by one, and gives the index of the one that is more than is
/// left, if any. Only that can make `left` negative, so a few are taken at a time, with no branch between them.
QUIRE_DEVICE int take_weights(const double* weights, double& left) {
  constexpr int kAtOnce = 16;
  for (int first = 0; first < 4 * kWarpLanes; first += kAtOnce) {
    double after = left;
#pragma unroll
    for (int at = 0; at < kAtOnce; ++at) after -= weights[first + at];
    if (after < 0) {
      while (left >= weights[first]) left -= weights[first++];
      return first;
    }
    left = after;
  }
  return kNoIndex;
}

/// The index at which the running sum of the weights passes `fraction` of their total. Those below `least` count as 0,
/// and the largest is 1.
QUIRE_DEVICE int pick(const float* weights, int count, float least, double fraction, PassMemory& memory) {
  constexpr int kStretches = 32;
  static_assert(kStretches * kRunningSums == kPassThreads);
  const auto kept = [&](float weight) { return weight < least ? 0 : weight; };
  const int stride = ((count + kStretches - 1) / kStretches + 63) / 64 * 64;

  double* const sums = memory.tiles[0];
  double* const stretches = memory.tiles[1];
  const int begin = thread_index() / kRunningSums * stride;
  const int end = std::min(count, begin + stride);
  double sum = 0;
#pragma unroll 16
  for (int at = begin + thread_index() % kRunningSums; at < end; at += kRunningSums) sum += kept(weights[at]);
  sums[thread_index()] = sum;
  sync_block();
  if (thread_index() % kRunningSums == 0) {
    stretches[thread_index() / kRunningSums] = add_in_order(sums + thread_index(), kRunningSums);
  }
  sync_block();

  double left = 0;  // Only the first thread's counts.
  if (thread_index() == 0) {
    left = fraction * add_in_order(stretches, kStretches);
    int stretch = 0;
    while ((stretch + 1) * stride < count && left >= stretches[stretch]) left -= stretches[stretch++];
    memory.count = stretch * stride;
  }
  sync_block();

  int picked = kNoIndex;
  for (int first = memory.count; first < count && picked == kNoIndex; first += PassMemory::kTile) {
    const int within = 4 * thread_index();
    const Quad quad = first + within < count ? load_quad(weights + first + within) : Quad{};
    bool has_weight = false;
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      memory.tiles[0][within + at] = kept(quad[at]);
      has_weight |= kept(quad[at]) > 0;
    }
    const std::uint32_t lanes_with_weight = ballot(has_weight);
    if (lane_index() == 0) memory.words[warp_index()] = lanes_with_weight;
    sync_block();
    if (thread_index() == 0) {
      for (int warp = 0; warp < kPassWarps && picked == kNoIndex; ++warp) {
        const int offset = warp * 4 * kWarpLanes;
        const int at = memory.words[warp] == 0 ? kNoIndex : take_weights(memory.tiles[0] + offset, left);
        if (at != kNoIndex) picked = first + offset + at;
      }
      memory.index = picked;
    }
    sync_block();
    picked = memory.index;
  }
  sync_block();
  // Rounding may have left a little over.
  return picked != kNoIndex ? picked : find_first(weights, count, 1, memory);
}

}  // namespace quire::cuda
