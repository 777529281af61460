// All that kernels use of the GPU. Tests compile the kernels for the CPU, with a twin of this header that comes first
// and defines its guard: tests/backend/cuda_emulation/device_twin.h. What is added here is added there.
//
// Of CUDA's own words, kernels use only __global__, __device__, __forceinline__, __launch_bounds__, __grid_constant__,
// __restrict__, and the vectors of two or four floats, ints or unsigned ints. Plain `*`, `+`, `-` and `/` round once
// each, as on the CPU.
#ifndef QUIRE_CUDA_DEVICE_CUH
#define QUIRE_CUDA_DEVICE_CUH

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "backend/cuda/kernels/launch.h"

#define QUIRE_DEVICE __device__ __forceinline__

namespace quire::cuda {

/// A failure shows in `runtime::take_launch_status`.
template <typename Arguments>
void launch(void (*kernel)(Arguments), const LaunchShape& shape, Stream stream, const Arguments& arguments) {
  static_assert(std::is_trivially_copyable_v<Arguments> && sizeof(Arguments) <= 4096);
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  if (shape.shared_bytes > 48 << 10) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes);
  }
  void* pointers[] = {const_cast<Arguments*>(&arguments)};
  cudaLaunchKernel(kernel, dim3(shape.grid.x, shape.grid.y, shape.grid.z), dim3(shape.threads), pointers,
                   shape.shared_bytes, reinterpret_cast<cudaStream_t>(stream));
}

// Where a thread is. Blocks have one dimension.

QUIRE_DEVICE int thread_index() {
  return threadIdx.x;
}
QUIRE_DEVICE int lane_index() {
  return threadIdx.x % kWarpLanes;
}
QUIRE_DEVICE int warp_index() {
  return threadIdx.x / kWarpLanes;
}
QUIRE_DEVICE int block_threads() {
  return blockDim.x;
}
QUIRE_DEVICE Grid block_index() {
  return {int(blockIdx.x), int(blockIdx.y), int(blockIdx.z)};
}
QUIRE_DEVICE Grid grid_size() {
  return {int(gridDim.x), int(gridDim.y), int(gridDim.z)};
}

// Memory.

/// The start of the launch's `shared_bytes`, which hold anything at first. There is no other shared memory.
template <typename T>
QUIRE_DEVICE T* shared_memory() {
  static_assert(sizeof(T) <= kMostSharedBytes);
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

/// One access to global or shared memory, at an address that is aligned as T is.
template <typename T>
QUIRE_DEVICE T load(const void* from) {
  return *static_cast<const T*>(from);
}
template <typename T>
QUIRE_DEVICE void store(void* to, T value) {
  *static_cast<T*>(to) = value;
}

/// For global memory that nothing writes while the kernel runs. T is a number or one of the vectors.
template <typename T>
QUIRE_DEVICE T load_read_only(const void* from) {
  return __ldg(static_cast<const T*>(from));
}

/// Asks L2 for the global memory around an address, and does not wait.
QUIRE_DEVICE void prefetch_to_l2(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

QUIRE_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory; or, unless `is_inside`, to write zeros.
template <int kBytes = 16>
QUIRE_DEVICE void copy_async(void* to, const void* from, bool is_inside = true) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  const std::size_t global = __cvta_generic_to_global(from);
  const int read = is_inside ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(global), "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), "l"(global), "n"(kBytes),
                 "r"(read)
                 : "memory");
  }
}

/// Makes a group of this thread's copies since the last. It may be empty.
QUIRE_DEVICE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all of this thread's groups but the latest `kPending`. Other threads see them only after a barrier.
template <int kPending>
QUIRE_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Each gives the old value. T is an integer of 32 bits, or unsigned long long.
template <std::integral T>
QUIRE_DEVICE T atomic_add(T* to, T value) {
  return atomicAdd(to, value);
}
template <std::integral T>
QUIRE_DEVICE T atomic_min(T* to, T value) {
  return atomicMin(to, value);
}
template <std::integral T>
QUIRE_DEVICE T atomic_max(T* to, T value) {
  return atomicMax(to, value);
}
template <std::integral T>
QUIRE_DEVICE T atomic_or(T* to, T value) {
  return atomicOr(to, value);
}

// Every thread of the block comes to the same barrier, and every lane of the warp to the same call of the others.

QUIRE_DEVICE void sync_block() {
  __syncthreads();
}
QUIRE_DEVICE void sync_warp() {
  __syncwarp();
}

/// T is a number of 32 or 64 bits. `shuffle_up` and `shuffle_down` give a lane its own value where there is no other.
template <typename T>
QUIRE_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0U, value, lane);
}
template <typename T>
QUIRE_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}
template <typename T>
QUIRE_DEVICE T shuffle_up(T value, int distance) {
  return __shfl_up_sync(~0U, value, distance);
}
template <typename T>
QUIRE_DEVICE T shuffle_down(T value, int distance) {
  return __shfl_down_sync(~0U, value, distance);
}

QUIRE_DEVICE std::uint32_t ballot(bool vote) {
  return __ballot_sync(~0U, vote);
}

// Tensor cores. With g = lane / 4 and t = lane % 4, and each register holding consecutive k from its low bits up:
//
//   a[i] has row g + 8 * (i % 2), and the t-th quarter of the (i / 2)-th 16 bytes of that row;
//   b[i] has column g, and the t-th quarter of the i-th 16 bytes of that column;
//   c[i] and d[i] are row g + 8 * (i / 2), column 2 * t + i % 2.

/// Loads 1, 2 or 4 matrices of 8 rows of 16 bytes from shared memory. Lane 8 * i + r names row r of matrix i, aligned
/// to 16. `out[i]` gets the t-th quarter of row g; or if transposed, 16-bit column g of rows 2 * t and 2 * t + 1.
template <bool kTransposed = false, int kCount>
QUIRE_DEVICE void load_matrices(std::uint32_t (&out)[kCount], const void* row) {
  static_assert(kCount == 1 || kCount == 2 || kCount == 4);
  const std::uint32_t address = shared_address(row);
#define QUIRE_LDMATRIX(kind)                                                                                    \
  if constexpr (kCount == 1) {                                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" kind " {%0}, [%1];" : "=r"(out[0]) : "r"(address) : "memory"); \
  } else if constexpr (kCount == 2) {                                                                           \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" kind " {%0, %1}, [%2];"                                        \
                 : "=r"(out[0]), "=r"(out[1])                                                                   \
                 : "r"(address)                                                                                 \
                 : "memory");                                                                                   \
  } else {                                                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" kind " {%0, %1, %2, %3}, [%4];"                                \
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])                                       \
                 : "r"(address)                                                                                 \
                 : "memory");                                                                                   \
  }
  if constexpr (kTransposed) {
    QUIRE_LDMATRIX(".trans.shared.b16")
  } else {
    QUIRE_LDMATRIX(".shared.b16")
  }
#undef QUIRE_LDMATRIX
}

// PTX has the operands' types in an instruction's name.
#define QUIRE_BY_SIGNS(INSTRUCTION)                           \
  static_assert(sizeof(A) == 1 && sizeof(B) == 1);            \
  if constexpr (std::is_signed_v<A> && std::is_signed_v<B>) { \
    INSTRUCTION(".s8.s8", ".s32.s32");                        \
  } else if constexpr (std::is_signed_v<A>) {                 \
    INSTRUCTION(".s8.u8", ".s32.u32");                        \
  } else if constexpr (std::is_signed_v<B>) {                 \
    INSTRUCTION(".u8.s8", ".u32.s32");                        \
  } else {                                                    \
    INSTRUCTION(".u8.u8", ".u32.u32");                        \
  }

#define QUIRE_MMA(name, sum)                                                                                        \
  asm volatile("mma.sync.aligned." name " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"      \
               : "=" sum(d[0]), "=" sum(d[1]), "=" sum(d[2]), "=" sum(d[3])                                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), sum(c[0]), sum(c[1]), sum(c[2]), \
                 sum(c[3]))

/// d = a * b + c, for 16 rows and 8 columns. A and B are std::int8_t or std::uint8_t. `d` may be `c`.
template <typename A, typename B>
QUIRE_DEVICE void mma_k32(int (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2], const int (&c)[4]) {
#define QUIRE_MMA_K32(bytes, words) QUIRE_MMA("m16n8k32.row.col.s32" bytes ".s32", "r")
  QUIRE_BY_SIGNS(QUIRE_MMA_K32)
#undef QUIRE_MMA_K32
}

template <typename A, typename B>
QUIRE_DEVICE void mma_k16(int (&d)[4], const std::uint32_t (&a)[2], std::uint32_t b, const int (&c)[4]){
#define QUIRE_MMA_K16(bytes, words)                                        \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.s32" bytes               \
               ".s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};" \
               : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])            \
               : "r"(a[0]), "r"(a[1]), "r"(b), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]))
    QUIRE_BY_SIGNS(QUIRE_MMA_K16)
#undef QUIRE_MMA_K16
}

/// The same for 16 halves or bfloat16s. How the sum is rounded depends on the kind of GPU.
QUIRE_DEVICE
    void mma_f16(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2], const float (&c)[4]) {
  QUIRE_MMA("m16n8k16.row.col.f32.f16.f16.f32", "f");
}

QUIRE_DEVICE void mma_bf16(float (&d)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                           const float (&c)[4]) {
  QUIRE_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "f");
}

// Integers.

/// c + the dot product of four bytes of type A with four of type B.
template <typename A, typename B>
QUIRE_DEVICE int dp4a(std::uint32_t a, std::uint32_t b, int c) {
  int d = 0;
#define QUIRE_DP4A(bytes, words) asm("dp4a" words " %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c))
  QUIRE_BY_SIGNS(QUIRE_DP4A)
#undef QUIRE_DP4A
  return d;
}

#undef QUIRE_MMA
#undef QUIRE_BY_SIGNS

/// PTX's `prmt`. Each of the selector's low four nibbles picks one of the bytes 0 to 7 of `low` and `high`; if its bit
/// 3 is set, it gives that byte's sign in all eight bits.
QUIRE_DEVICE std::uint32_t permute_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  std::uint32_t result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

QUIRE_DEVICE int count_ones(std::uint32_t bits) {
  return __popc(bits);
}
QUIRE_DEVICE int count_leading_zeros(std::uint32_t bits) {
  return __clz(static_cast<int>(bits));
}

// Floats. All round to the nearest, and ties to even.

QUIRE_DEVICE std::uint32_t bits_of(float value) {
  return __float_as_uint(value);
}
QUIRE_DEVICE float float_of(std::uint32_t bits) {
  return __uint_as_float(bits);
}

QUIRE_DEVICE float fma_rn(float a, float b, float c) {
  return __fmaf_rn(a, b, c);
}
QUIRE_DEVICE double fma_rn(double a, double b, double c) {
  return __fma_rn(a, b, c);
}
QUIRE_DEVICE float div_rn(float a, float b) {
  return __fdiv_rn(a, b);
}
QUIRE_DEVICE float sqrt_rn(float value) {
  return __fsqrt_rn(value);
}
QUIRE_DEVICE double sqrt_rn(double value) {
  return __dsqrt_rn(value);
}
QUIRE_DEVICE float round_even(float value) {
  return rintf(value);
}
QUIRE_DEVICE float absolute(float value) {
  return fabsf(value);
}

/// Saturates, and gives 0 for NaN.
QUIRE_DEVICE int round_to_int(float value) {
  return __float2int_rn(value);
}

/// Of a number and NaN, both give the number. -0 is less than 0.
QUIRE_DEVICE float max_number(float a, float b) {
  return fmaxf(a, b);
}
QUIRE_DEVICE float min_number(float a, float b) {
  return fminf(a, b);
}

/// To two units in the last place, and 0 in place of a subnormal. Only for kernels that do not promise the CPU's bits.
QUIRE_DEVICE float fast_exp2(float value) {
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

QUIRE_DEVICE float from_f16(std::uint16_t bits) {
  float result = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

QUIRE_DEVICE float from_bf16(std::uint16_t bits) {
  return float_of(std::uint32_t{bits} << 16);
}

/// What is too large becomes infinite.
QUIRE_DEVICE std::uint32_t to_f16_pair(float low, float high) {
  std::uint32_t result = 0;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

/// What is too large becomes the largest half.
QUIRE_DEVICE std::uint32_t to_finite_f16_pair(float low, float high) {
  std::uint32_t result = 0;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

QUIRE_DEVICE std::uint32_t to_bf16_pair(float low, float high) {
  std::uint32_t result = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

QUIRE_DEVICE std::uint16_t to_f16(float value) {
  return static_cast<std::uint16_t>(to_f16_pair(value, 0));
}
QUIRE_DEVICE std::uint16_t to_bf16(float value) {
  return static_cast<std::uint16_t>(to_bf16_pair(value, 0));
}

}  // namespace quire::cuda

#endif  // QUIRE_CUDA_DEVICE_CUH
