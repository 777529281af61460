// The twin of src/backend/cuda/kernels/device.cuh, which states each function's contract. The compiler includes this
// before a kernel's source, so that the guard keeps the other out.
#ifndef QUIRE_CUDA_DEVICE_CUH
#define QUIRE_CUDA_DEVICE_CUH

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "backend/cuda_emulation/lane.h"

// NOLINTBEGIN: these are CUDA's names.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define QUIRE_DEVICE inline

template <typename T>
struct alignas(2 * sizeof(T)) CudaVector2 {
  T x, y;
};
template <typename T>
struct alignas(4 * sizeof(T)) CudaVector4 {
  T x, y, z, w;
};
using float2 = CudaVector2<float>;
using float4 = CudaVector4<float>;
using int2 = CudaVector2<int>;
using int4 = CudaVector4<int>;
using uint2 = CudaVector2<unsigned>;
using uint4 = CudaVector4<unsigned>;
// NOLINTEND

namespace quire::cuda {

using emulation::Site;

template <typename Arguments>
void launch(void (*kernel)(Arguments), const LaunchShape& shape, Stream stream, const Arguments& arguments,
            Site site = {}) {
  static_assert(std::is_trivially_copyable_v<Arguments> && sizeof(Arguments) <= 4096);
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  const auto call = [](void (*erased)(), const void* bytes) {
    reinterpret_cast<void (*)(Arguments)>(erased)(*static_cast<const Arguments*>(bytes));
  };
  emulation::enqueue_kernel({reinterpret_cast<void (*)()>(kernel), call, &arguments, sizeof(Arguments)}, shape, stream,
                            site);
}

inline int thread_index() {
  return emulation::running.thread;
}
inline int lane_index() {
  return thread_index() & (kWarpLanes - 1);
}
inline int warp_index() {
  return thread_index() / kWarpLanes;
}
inline int block_threads() {
  return emulation::running.shape.threads;
}
inline Grid block_index() {
  return emulation::running.block;
}
inline Grid grid_size() {
  return emulation::running.shape.grid;
}

template <typename T>
T* shared_memory(Site site = {}) {
  static_assert(sizeof(T) <= kMostSharedBytes);
  if (sizeof(T) > emulation::running.shared.bytes) emulation::trap("a launch with too little shared memory", site);
  return reinterpret_cast<T*>(emulation::running.shared.start);  // NOLINT(performance-no-int-to-ptr)
}

template <typename T>
T load(const void* from, Site site = {}) {
  emulation::check_access(from, sizeof(T), alignof(T), emulation::Space::any, site);
  return *static_cast<const T*>(from);
}

template <typename T>
void store(void* to, T value, Site site = {}) {
  emulation::check_access(to, sizeof(T), alignof(T), emulation::Space::any, site);
  *static_cast<T*>(to) = value;
}

template <typename T>
T load_read_only(const void* from, Site site = {}) {
  emulation::check_access(from, sizeof(T), alignof(T), emulation::Space::global, site);
  return *static_cast<const T*>(from);
}

inline void prefetch_to_l2(const void* from, Site site = {}) {
  emulation::check_access(from, 1, 1, emulation::Space::global, site);
}

template <int kBytes = 16>
void copy_async(void* to, const void* from, bool is_inside = true, Site site = {}) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  emulation::check_access(to, kBytes, kBytes, emulation::Space::shared, site);
  if (is_inside) emulation::check_access(from, kBytes, kBytes, emulation::Space::global, site);
  emulation::start_copy(to, is_inside ? from : nullptr, kBytes);
}

inline void commit_copies() {
  emulation::commit_copies();
}

template <int kPending>
void wait_copies() {
  emulation::wait_copies(kPending);
}

template <std::integral T>
T atomic_add(T* to, T value) {
  return __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}
template <std::integral T>
T atomic_min(T* to, T value) {
  return std::exchange(*to, value < *to ? value : *to);
}
template <std::integral T>
T atomic_max(T* to, T value) {
  return std::exchange(*to, value > *to ? value : *to);
}
template <std::integral T>
T atomic_or(T* to, T value) {
  return std::exchange(*to, *to | value);
}

inline void sync_block(Site site = {}) {
  emulation::block_barrier(site);
}
inline void sync_warp(Site site = {}) {
  emulation::converge(emulation::do_nothing, nullptr, site);
}

template <typename T>
T shuffle(T value, int lane, Site site = {}) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4);
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  emulation::ShuffleOperands operands{std::bit_cast<Bits>(value), lane & (kWarpLanes - 1), 0};
  emulation::converge(emulation::do_shuffle, &operands, site);
  return std::bit_cast<T>(static_cast<Bits>(operands.result));
}

template <typename T>
T shuffle_xor(T value, int mask, Site site = {}) {
  return shuffle(value, lane_index() ^ mask, site);
}

template <typename T>
T shuffle_up(T value, int distance, Site site = {}) {
  return shuffle(value, lane_index() - (lane_index() >= distance ? distance : 0), site);
}

template <typename T>
T shuffle_down(T value, int distance, Site site = {}) {
  return shuffle(value, lane_index() + (lane_index() + distance < kWarpLanes ? distance : 0), site);
}

inline std::uint32_t ballot(bool vote, Site site = {}) {
  std::uint32_t votes = vote ? 1 : 0;
  emulation::converge(emulation::do_ballot, &votes, site);
  return votes;
}

template <bool kTransposed = false, int kCount>
void load_matrices(std::uint32_t (&out)[kCount], const void* row, Site site = {}) {
  static_assert(kCount == 1 || kCount == 2 || kCount == 4);
  if (lane_index() < 8 * kCount) emulation::check_access(row, 16, 16, emulation::Space::shared, site);
  emulation::MatrixLoadOperands operands{row, out, kCount, kTransposed};
  emulation::converge(emulation::do_matrix_load, &operands, site);
}

namespace emulation {

template <typename Byte>
inline constexpr Element kByteElement = std::is_signed_v<Byte> ? Element::s8 : Element::u8;

inline void mma(MmaOperands operands, Site site) {
  converge(do_mma, &operands, site);
}

}  // namespace emulation

template <typename A, typename B>
void mma_k32(int (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2], const int (&c)[4], Site site = {}) {
  emulation::mma({a, b, c, d, emulation::kByteElement<A>, emulation::kByteElement<B>, 2}, site);
}

template <typename A, typename B>
void mma_k16(int (&d)[4], const std::uint32_t (&a)[2], std::uint32_t b, const int (&c)[4], Site site = {}) {
  emulation::mma({a, &b, c, d, emulation::kByteElement<A>, emulation::kByteElement<B>, 1}, site);
}

inline void mma_f16(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2], const float (&c)[4],
                    Site site = {}) {
  emulation::mma({a, b, c, d, emulation::Element::f16, emulation::Element::f16, 2}, site);
}

inline void mma_bf16(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2], const float (&c)[4],
                     Site site = {}) {
  emulation::mma({a, b, c, d, emulation::Element::bf16, emulation::Element::bf16, 2}, site);
}

template <typename A, typename B>
int dp4a(std::uint32_t a, std::uint32_t b, int c) {
  const auto product = [&](int shift) { return static_cast<A>(a >> shift) * static_cast<B>(b >> shift); };
  return static_cast<int>(static_cast<std::uint32_t>(c) + (product(0) + product(8) + product(16) + product(24)));
}

inline std::uint32_t permute_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  const auto pick = [&](int place) {
    const std::uint32_t nibble = selector >> 4 * place;
    const std::uint32_t byte = bytes >> 8 * (nibble & 7) & 0xFF;
    return ((nibble & 8) == 0 ? byte : (byte >> 7) * 0xFF) << 8 * place;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

inline int count_ones(std::uint32_t bits) {
  return std::popcount(bits);
}
inline int count_leading_zeros(std::uint32_t bits) {
  return std::countl_zero(bits);
}

inline std::uint32_t bits_of(float value) {
  return std::bit_cast<std::uint32_t>(value);
}
inline float float_of(std::uint32_t bits) {
  return std::bit_cast<float>(bits);
}

inline float fma_rn(float a, float b, float c) {
  return __builtin_fmaf(a, b, c);
}
inline double fma_rn(double a, double b, double c) {
  return __builtin_fma(a, b, c);
}
inline float div_rn(float a, float b) {
  return a / b;
}
inline float sqrt_rn(float value) {
  return __builtin_sqrtf(value);
}
inline double sqrt_rn(double value) {
  return __builtin_sqrt(value);
}
inline float round_even(float value) {
  return __builtin_rintf(value);
}
inline float absolute(float value) {
  return __builtin_fabsf(value);
}

inline int round_to_int(float value) {
  if (__builtin_isnan(value)) return 0;
  if (absolute(value) >= 0x1p31F) return value > 0 ? INT32_MAX : INT32_MIN;
  return static_cast<int>(round_even(value));
}

inline float max_number(float a, float b) {
  if (a == b) return float_of(bits_of(a) & bits_of(b));
  return a > b || __builtin_isnan(b) ? a : b;
}

inline float min_number(float a, float b) {
  return -max_number(-a, -b);
}

inline float fast_exp2(float value) {
  return value < -126 ? 0 : __builtin_exp2f(value);
}

inline float from_f16(std::uint16_t bits) {
  return std::bit_cast<_Float16>(bits);
}
inline float from_bf16(std::uint16_t bits) {
  return float_of(std::uint32_t{bits} << 16);
}

inline std::uint16_t to_f16(float value) {
  return __builtin_isnan(value) ? 0x7FFF : std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
}

inline std::uint16_t to_bf16(float value) {
  return __builtin_isnan(value) ? 0x7FFF : (bits_of(value) + 0x7FFF + (bits_of(value) >> 16 & 1)) >> 16;
}

inline std::uint32_t to_f16_pair(float low, float high) {
  return std::uint32_t{to_f16(high)} << 16 | to_f16(low);
}
inline std::uint32_t to_finite_f16_pair(float low, float high) {
  const auto finite = [](float value) { return value > 65504 ? 65504 : value < -65504 ? -65504 : value; };
  return to_f16_pair(finite(low), finite(high));
}
inline std::uint32_t to_bf16_pair(float low, float high) {
  return std::uint32_t{to_bf16(high)} << 16 | to_bf16(low);
}

}  // namespace quire::cuda

#endif  // QUIRE_CUDA_DEVICE_CUH
