#include "backend/cpu/kernels.h"

#include "backend/cpu/simd/targets.h"

#if HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

namespace quire::cpu {

// Declares one target's kernels, which simd/ defines, and gathers them.
// clang-format off
#define QUIRE_EACH_KERNEL(X)                                                            \
  X(repack) X(quantize) X(multiply) X(add_low_rank)                                     \
  X(normalize) X(layer_norm) X(activate) X(soft_cap) X(rotate) X(add_scaled) X(softmax) \
  X(store_kv) X(prepare_query) X(attend_segment) X(merge_partial) X(finish_query)       \
  X(store_row) X(prepare_row_queries) X(index_rows) X(attend_rows) X(finish_row)        \
  X(convolve) X(delta_decays) X(delta_rule) X(selective_scan)
// clang-format on
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name being declared.
#define QUIRE_DECLARE(kernel) std::remove_pointer_t<decltype(Kernels::kernel)> kernel;
#define QUIRE_GATHER(kernel) , .kernel = (kernel)
#define QUIRE_KERNEL_SET(target, label)                                       \
  namespace target {                                                          \
  QUIRE_EACH_KERNEL(QUIRE_DECLARE)                                            \
  constexpr Kernels kKernels{.name = (label)QUIRE_EACH_KERNEL(QUIRE_GATHER)}; \
  }

using Multiply = std::remove_pointer_t<decltype(Kernels::multiply)>;

/// For a processor that differs only in its integer dot products.
constexpr Kernels with_products(Kernels kernels, std::string_view name, Multiply* multiply) {
  kernels.name = name;
  kernels.multiply = multiply;
  return kernels;
}

#if HWY_TARGETS & HWY_AVX3
QUIRE_KERNEL_SET(N_AVX3, "avx512")
namespace N_AVX3 {
Multiply multiply_without_vnni;
QUIRE_DECLARE(round_to_bf16)
constexpr Kernels kWithoutVnni = with_products(kKernels, "avx512bw", multiply_without_vnni);
constexpr Kernels kWithBf16 = [] {
  Kernels kernels = kKernels;
  kernels.round_to_bf16 = round_to_bf16;
  return kernels;
}();
}  // namespace N_AVX3
#endif
#if HWY_TARGETS & HWY_AVX2
QUIRE_KERNEL_SET(N_AVX2, "avx2")
namespace N_AVX2 {
Multiply multiply_with_vnni;
constexpr Kernels kWithVnni = with_products(kKernels, "avxvnni", multiply_with_vnni);
}  // namespace N_AVX2
#endif
#if HWY_TARGETS & HWY_NEON
QUIRE_KERNEL_SET(N_NEON, "neon")
namespace N_NEON {
Multiply multiply_with_i8mm;
constexpr Kernels kWithI8mm = with_products(kKernels, "i8mm", multiply_with_i8mm);
}  // namespace N_NEON
#endif
QUIRE_KERNEL_SET(N_SCALAR, "portable")

// Highway's own dispatch does not know the dot-product extensions, so the processor is asked directly.
std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> sets;
#if HWY_TARGETS & HWY_AVX3
  if (__builtin_cpu_supports("x86-64-v4")) {
    if (__builtin_cpu_supports("avx512vnni")) {
      sets.push_back(__builtin_cpu_supports("avx512bf16") ? &N_AVX3::kWithBf16 : &N_AVX3::kKernels);
    }
    sets.push_back(&N_AVX3::kWithoutVnni);
  }
#endif
#if HWY_TARGETS & HWY_AVX2
  if (__builtin_cpu_supports("x86-64-v3")) {
    if (__builtin_cpu_supports("avxvnni")) sets.push_back(&N_AVX2::kWithVnni);
    sets.push_back(&N_AVX2::kKernels);
  }
#endif
#if HWY_TARGETS & HWY_NEON
  if ((::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    if ((::getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) sets.push_back(&N_NEON::kWithI8mm);
    sets.push_back(&N_NEON::kKernels);
  }
#endif
  sets.push_back(&N_SCALAR::kKernels);
  return sets;
}

}  // namespace quire::cpu
