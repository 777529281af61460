// Prints, as JSON, how many bytes of Qwen3.6-35B-A3B's experts a second this machine can read straight from a file's
// disk, and how many it can repack. Experts that are in no memory arrive no faster than the slower of the two.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include <fcntl.h>
#include <unistd.h>

#include "backend/packing.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/thread_pool.h"

namespace quire {
namespace {

struct ExpertMatrix {
  WeightFormat format;
  int rows;
  int columns;

  std::size_t bytes() const {
    return std::size_t{1} * rows * columns / facts_of(format).columns * facts_of(format).bytes;
  }
};

constexpr std::array<ExpertMatrix, 3> kExpert{
    {{WeightFormat::q4_k, 512, 2048}, {WeightFormat::q4_k, 512, 2048}, {WeightFormat::q5_k, 2048, 512}}};

/// The best of several runs of `work`, which gives the bytes that it has handled.
double best_rate(int runs, const auto& work) {
  double best = 0;
  for (int run = 0; run < runs; ++run) {
    const Duration start = system_clock().elapsed();
    const auto bytes = static_cast<double>(work());
    best = std::max(best, bytes / to_seconds(system_clock().elapsed() - start));
  }
  return best;
}

/// Of matrices at random places, with so many reads under way at once.
double disk_rate(const std::filesystem::path& path, int depth) {
  constexpr int kReads = 8192;  // About as much as the prompt reads whose rate this is the limit of.
  const std::size_t bytes = kExpert.front().bytes();
  const std::size_t places = std::filesystem::file_size(path) / bytes;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_DIRECT));
  if (!file.is_open()) fail(ErrorKind::io, "cannot open {} for direct reads: {}", path.string(), std::strerror(errno));
  if (places == 0) fail(ErrorKind::bad_file, "{} is smaller than an expert", path.string());

  const Mapping buffers = Mapping::anonymous(depth * bytes);
  ThreadPool readers(depth);
  std::minstd_rand random(depth);
  return best_rate(2, [&] {
    std::array<off_t, kReads> offsets{};
    std::ranges::generate(offsets, [&] { return static_cast<off_t>(random() % places * bytes); });
    std::atomic<std::size_t> total = 0;
    readers.run(kReads, [&](int task, int reader) {
      total += std::max<ssize_t>(::pread(file.get(), buffers.data() + reader * bytes, bytes, offsets[task]), 0);
    });
    if (total != kReads * bytes) fail(ErrorKind::io, "a direct read of {} failed", path.string());
    return total.load();
  });
}

/// From memory to memory, of more than the processor's caches hold.
double repacking_rate(int threads) {
  constexpr int kMatrices = 128 * kExpert.size();
  constexpr std::size_t kRoom = 1 << 20;  // For any of the matrices, packed or not.
  const Mapping stored = Mapping::anonymous(kMatrices * kRoom);
  const Mapping packed = Mapping::anonymous(kMatrices * kRoom);
  std::generate_n(stored.as<std::uint64_t>(), stored.size() / sizeof(std::uint64_t), std::mt19937_64());

  ThreadPool pool(threads);
  return best_rate(5, [&] {
    std::atomic<std::size_t> total = 0;
    pool.for_each(kMatrices, 1, [&](int index) {
      const ExpertMatrix& shape = kExpert[index % kExpert.size()];
      const StoredRows rows{.format = shape.format,
                            .data = stored.data() + index * kRoom,
                            .row_stride = static_cast<std::size_t>(shape.columns),
                            .count = shape.rows};
      const MatrixSource source{.parts = {rows}, .columns = shape.columns};
      PackedMatrix matrix = PackedMatrix::shaped_for(source);
      matrix.data = packed.data() + index * kRoom;
      for (int panel = 0; panel < matrix.panels(); ++panel) pack_panel(source, matrix.panel(panel));
      total += shape.bytes();
    });
    return total.load();
  });
}

}  // namespace
}  // namespace quire

int main(int count, char** arguments) {
  try {
    if (count != 3) quire::fail(quire::ErrorKind::bad_setting, "usage: expert_limits FILE THREADS");
    const double disk = std::max(quire::disk_rate(arguments[1], 4), quire::disk_rate(arguments[1], 16));
    const double repacking = quire::repacking_rate(std::max(std::stoi(arguments[2]), 1));
    std::printf(R"({"disk": %g, "repacking": %g})", disk, repacking);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "expert_limits: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
