// Prints, as JSON, what this processor can do at most on some threads: bytes read a second, and multiplications a
// second with nothing to load or scale. The benchmark compiles it for the machine at hand.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include <sys/mman.h>

namespace {

#if defined(__AVX512BW__)
constexpr int kVectorBytes = 64;
#elif defined(__x86_64__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

using Vector = std::int32_t __attribute__((vector_size(kVectorBytes)));

// Each adds one vector of products to a sum, by the shortest sequence that is exact.
#if defined(__x86_64__)
void add_floats(Vector& sum, Vector operand) {
  asm volatile("vfmadd231ps %1, %1, %0" : "+x"(sum) : "x"(operand));
}
#else
void add_floats(Vector& sum, Vector operand) {
  asm volatile("fmla %0.4s, %1.4s, %1.4s" : "+w"(sum) : "w"(operand));
}
#endif

#if defined(__x86_64__) && !defined(__AVX512VNNI__) && !(defined(__AVXVNNI__) && !defined(__AVX512BW__))
void add_bytes(Vector& sum, Vector operand) {
  Vector products;
#if defined(__AVX512BW__)
#define QUIRE_MOVE_SIGNS "vpsubb %2, %2, %1%{%%k1%}%{z%}"
#else
#define QUIRE_MOVE_SIGNS "vpsignb %2, %2, %1"
#endif
  asm volatile(QUIRE_MOVE_SIGNS "; vpmaddubsw %1, %2, %1; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0"
               : "+x"(sum), "=&x"(products)
               : "x"(operand));
}

void add_nibbles(Vector& sum, Vector operand) {
  Vector products;
  asm volatile("vpmaddubsw %2, %2, %1; vpaddw %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(operand));
}
#else
void add_bytes(Vector& sum, Vector operand) {
#if defined(__AVX512VNNI__)
  asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(operand));
#elif defined(__x86_64__)
  asm volatile("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(operand));
#else
  asm volatile("sdot %0.4s, %1.16b, %1.16b" : "+w"(sum) : "w"(operand));
#endif
}

void add_nibbles(Vector& sum, Vector operand) {
  add_bytes(sum, operand);
}
#endif

/// The best of several runs of `work(thread)`, which does `units` on each thread.
template <typename Work>
double best_rate(int threads, double units, const Work& work) {
  double best = 0;
  for (int run = 0; run < 12; ++run) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) workers.emplace_back(work, thread);
    workers.clear();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, threads * units / seconds.count());
  }
  return best;
}

template <void (*kAdd)(Vector&, Vector)>
double multiplications(int threads, int per_vector) {
  constexpr int kSums = 12;
  constexpr int kTurns = 4'000'000;
  return best_rate(threads, 1.0 * kTurns * kSums * per_vector, [](int /*thread*/) {
    Vector sums[kSums] = {};
    for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 12
      for (Vector& sum : sums) kAdd(sum, Vector{});
    }
  });
}

double bytes_read(int threads) {
  constexpr std::size_t kBytes = std::size_t{1} << 30;
  constexpr std::size_t kAhead = 8192 / kVectorBytes;
  auto* memory = static_cast<Vector*>(std::aligned_alloc(1 << 21, kBytes));
  ::madvise(memory, kBytes, MADV_HUGEPAGE);
  std::memset(memory, 1, kBytes);
  const std::size_t share = kBytes / kVectorBytes / threads;
  const double rate = best_rate(threads, static_cast<double>(share * kVectorBytes), [=](int thread) {
    Vector sum{};
    for (std::size_t at = thread * share; at < (thread + 1) * share; ++at) {
      __builtin_prefetch(memory + at + kAhead, 0, 2);
      __builtin_prefetch(memory + at + kAhead / 2, 0, 3);
      sum ^= memory[at];
    }
    memory[thread * share] = sum;
  });
  std::free(memory);
  return rate;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::max(std::stoi(argv[1]), 1) : 1;
  std::printf(R"({"read": %g, "floats": %g, "bytes": %g, "nibbles": %g})", bytes_read(threads),
              multiplications<add_floats>(threads, kVectorBytes / 4), multiplications<add_bytes>(threads, kVectorBytes),
              multiplications<add_nibbles>(threads, kVectorBytes));
}
