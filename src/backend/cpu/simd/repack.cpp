// Repacks 32 rows at once. Their words are transposed, so that a vector's lanes hold different rows, as in a panel.

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/repack.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

/// How far ahead each row is prefetched. The processor does not follow 32 streams by itself.
constexpr int kRowAheadBytes = 256;

constexpr hn::ScalableTag<std::uint32_t> kWords;
using Words = hn::Vec<decltype(kWords)>;
using PanelWord = std::uint32_t[kPanelRows];

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void transpose_window(const std::byte* from, std::ptrdiff_t /*row_bytes*/, int row, PanelWord* out) {
  for (int word = 0; word < RepackPlan::kWindowWords; ++word) std::memcpy(&out[word][row], from + word * 4, 4);
}

#else

/// A window of every fourth row.
template <int kBytes = kLanes * 4>
HWY_INLINE auto load_windows(const std::byte* from, std::ptrdiff_t row_bytes) {
  const hn::FixedTag<std::uint8_t, kBytes> bytes;
  if constexpr (kBytes == RepackPlan::kWindowBytes) {
    return hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(from));
  } else {
    return hn::Combine(bytes, load_windows<kBytes / 2>(from + kBytes / 8 * row_bytes, row_bytes),
                       load_windows<kBytes / 2>(from, row_bytes));
  }
}

/// For a vector of rows. The window of the first, which is `row`, lies at `from`.
HWY_INLINE void transpose_window(const std::byte* from, std::ptrdiff_t row_bytes, int row, PanelWord* out) {
  const Words a = hn::BitCast(kWords, load_windows(from, row_bytes));
  const Words b = hn::BitCast(kWords, load_windows(from + row_bytes, row_bytes));
  const Words c = hn::BitCast(kWords, load_windows(from + 2 * row_bytes, row_bytes));
  const Words d = hn::BitCast(kWords, load_windows(from + 3 * row_bytes, row_bytes));
  const auto put = [&](Words even_rows, Words odd_rows, int word) HWY_ATTR {
    hn::Store(hn::InterleaveLower(kWords, even_rows, odd_rows), kWords, out[word] + row);
    hn::Store(hn::InterleaveUpper(kWords, even_rows, odd_rows), kWords, out[word + 1] + row);
  };
  put(hn::InterleaveLower(kWords, a, c), hn::InterleaveLower(kWords, b, d), 0);
  put(hn::InterleaveUpper(kWords, a, c), hn::InterleaveUpper(kWords, b, d), 2);
}

#endif

/// One field of every row, in registers.
class PanelField {
 public:
  HWY_INLINE explicit PanelField(std::uint32_t constant) {
    for (Words& vector : vectors_) vector = hn::Set(kWords, constant);
  }

  template <bool kLeft>
  HWY_INLINE void add(const RepackPlan::Term& term, const PanelWord* words) {
    const Words mask = hn::Set(kWords, term.mask);
    const Words distance = hn::Set(kWords, term.distance);
#pragma GCC unroll 8
    for (int at = 0; at < kVectors; ++at) {
      const Words bits = hn::And(hn::Load(kWords, words[term.word] + at * kLanes), mask);
      vectors_[at] = hn::Xor(vectors_[at], kLeft ? hn::Shl(bits, distance) : hn::Shr(bits, distance));
    }
  }

  template <typename Element>
  HWY_INLINE void store(std::byte* out) const {
    const hn::Rebind<Element, decltype(kWords)> elements;
#pragma GCC unroll 8
    for (int at = 0; at < kVectors; ++at) {
      Element* to = reinterpret_cast<Element*>(out) + at * kLanes;
      if constexpr (sizeof(Element) == 4) {
        hn::StoreU(vectors_[at], elements, to);
      } else {
        hn::StoreU(hn::TruncateTo(elements, vectors_[at]), elements, to);
      }
    }
  }

 private:
  static constexpr int kVectors = kPanelRows / kLanes;

  Words vectors_[kVectors];
};

/// Gives the end of what it wrote.
HWY_INLINE std::byte* put_fields(const RepackPlan& plan, const PanelWord* words, std::byte* out) {
  const RepackPlan::Term* term = plan.terms.data();
  for (const RepackPlan::Field field : plan.fields) {
    PanelField sum(field.constant);
    for (int count = 0; count < field.right_terms; ++count) sum.add<false>(*term++, words);
    for (int count = 0; count < field.left_terms; ++count) sum.add<true>(*term++, words);
    if (field.bytes == 4) {
      sum.store<std::uint32_t>(out);
    } else if (field.bytes == 2) {
      sum.store<std::uint16_t>(out);
    } else {
      sum.store<std::uint8_t>(out);
    }
    out += kPanelRows * field.bytes;
  }
  return out;
}

}  // namespace

void repack(const RepackJob& job) {
  const RepackPlan& plan = *job.plan;
  const std::ptrdiff_t row_bytes = job.row_bytes;
  const std::ptrdiff_t end = std::ptrdiff_t{job.blocks} * plan.stored_bytes;
  HWY_ALIGN PanelWord words[RepackPlan::kMostWindows * RepackPlan::kWindowWords];
  std::byte* out = job.out;
  std::ptrdiff_t prefetched = 0;
  for (int block = 0; block < job.blocks; ++block) {
    const std::ptrdiff_t start = std::ptrdiff_t{block} * plan.stored_bytes;
    for (; prefetched < std::min(end, start + kRowAheadBytes); prefetched += kLineBytes) {
      for (int row = 0; row < kPanelRows; ++row) prefetch(job.first_row + row * row_bytes + prefetched);
    }
    // The next panel usually follows, and a disk has left it in no cache.
    const std::byte* later = job.first_row + kPanelRows * (row_bytes + start);
    for (int at = 0; at < kPanelRows * plan.stored_bytes; at += kLineBytes) prefetch(later + at);
    // With few rows at a time, their lines stay in the L1 cache even if they all fall in one set.
#pragma GCC unroll 1
    for (int row = 0; row < kPanelRows; row += kLanes) {
      const std::byte* from = job.first_row + row * row_bytes + start;
      PanelWord* to = words;
      for (const int window : plan.windows) {
        transpose_window(from + window, row_bytes, row, to);
        to += RepackPlan::kWindowWords;
      }
    }
    if (block % job.span_blocks == 0) out += job.header_bytes;
    out = put_fields(plan, words, out);
  }
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
