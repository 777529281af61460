#include "backend/cpu/kernels.h"

#include "backend/cpu/simd/targets.h"

#if HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

namespace quire::cpu {

// Declares one target's kernels, which simd/ defines, and gathers them.
#define QUIRE_KERNEL_SET(target, label)                                                                  \
  namespace target {                                                                                     \
  std::remove_pointer_t<decltype(Kernels::quantize)> quantize;                                           \
  std::remove_pointer_t<decltype(Kernels::multiply)> multiply;                                           \
  std::remove_pointer_t<decltype(Kernels::normalize)> normalize;                                         \
  std::remove_pointer_t<decltype(Kernels::rotate)> rotate;                                               \
  std::remove_pointer_t<decltype(Kernels::add_scaled)> add_scaled;                                       \
  std::remove_pointer_t<decltype(Kernels::softmax)> softmax;                                             \
  std::remove_pointer_t<decltype(Kernels::store_kv)> store_kv;                                           \
  std::remove_pointer_t<decltype(Kernels::prepare_query)> prepare_query;                                 \
  std::remove_pointer_t<decltype(Kernels::attend_segment)> attend_segment;                               \
  std::remove_pointer_t<decltype(Kernels::merge_partial)> merge_partial;                                 \
  constexpr Kernels kKernels{label,   quantize, multiply,      normalize,      rotate,       add_scaled, \
                             softmax, store_kv, prepare_query, attend_segment, merge_partial};           \
  }

#if HWY_TARGETS & HWY_AVX3
QUIRE_KERNEL_SET(N_AVX3, "avx512")
#endif
#if HWY_TARGETS & HWY_AVX2
QUIRE_KERNEL_SET(N_AVX2, "avx2")
#endif
#if HWY_TARGETS & HWY_NEON
QUIRE_KERNEL_SET(N_NEON, "neon")
#endif
QUIRE_KERNEL_SET(N_SCALAR, "portable")

// Highway's own dispatch does not know the two dot-product extensions, so the processor is asked directly.
std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> sets;
#if HWY_TARGETS & HWY_AVX3
  if (__builtin_cpu_supports("x86-64-v4") && __builtin_cpu_supports("avx512vnni")) sets.push_back(&N_AVX3::kKernels);
#endif
#if HWY_TARGETS & HWY_AVX2
  if (__builtin_cpu_supports("x86-64-v3")) sets.push_back(&N_AVX2::kKernels);
#endif
#if HWY_TARGETS & HWY_NEON
  if ((::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) sets.push_back(&N_NEON::kKernels);
#endif
  sets.push_back(&N_SCALAR::kKernels);
  return sets;
}

}  // namespace quire::cpu
