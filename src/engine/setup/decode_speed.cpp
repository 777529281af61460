#include "engine/setup/decode_speed.h"

#include <algorithm>
#include <cstring>

#include "base/clock.h"
#include "base/error.h"

namespace quire {
namespace {

template <typename Read>
double rate_of(std::size_t bytes, const Read& read) {
  const Duration start = system_clock().elapsed();
  read();
  return static_cast<double>(bytes) / to_seconds(std::max(system_clock().elapsed() - start, Duration(1)));
}

/// Reads as much as a token does, so that the processor's caches count as they will; but no more than exceeds them.
double measure_host_bandwidth(std::size_t token_bytes, ThreadPool& threads) {
  constexpr std::size_t kPieceBytes = std::size_t{256} << 10;
  const std::size_t most = (std::size_t{32} << 20) * std::min(threads.size(), 8);
  const auto pieces = static_cast<int>(std::clamp(token_bytes, 4 * kPieceBytes, most) / kPieceBytes);
  const Mapping memory = Mapping::anonymous(pieces * kPieceBytes);
  const auto start_of = [&](int piece) { return memory.data() + piece * kPieceBytes; };
  threads.for_each(pieces, 1, [&](int piece) { std::memset(start_of(piece), 1, kPieceBytes); });
  const ThreadPool::Turn turn(threads);
  const auto read_all = [&] {
    threads.for_each(pieces, 1, [&](int piece) {
      check(std::memchr(start_of(piece), 0, kPieceBytes) == nullptr, "memory holds what was written to it");
    });
  };
  return std::max(rate_of(memory.size(), read_all), rate_of(memory.size(), read_all));
}

/// The file is opened again, so that the model's own descriptor keeps its use of the page cache.
std::optional<double> measure_disk_bandwidth(const MappedFiles& files) {
  constexpr std::size_t kReadBytes = std::size_t{4} << 20;
  constexpr std::size_t kReads = 4;
  if (files.empty()) return std::nullopt;
  const MappedFile file(std::ranges::max(files, {}, [](const auto& one) { return one->stamp().size; })->path());
  file.bypass_page_cache();
  const std::span<const std::byte> all(file.mapping().data(), file.mapping().size());
  const std::size_t stride = all.size() / kReads;
  const std::size_t each = std::min(stride, kReadBytes);
  const Mapping buffer = Mapping::anonymous(each + 2 * MappedFile::kAlignment);
  double best = 0;
  for (std::size_t read = 0; read < kReads; ++read) {
    best = std::max(best, rate_of(each, [&] { file.read(all.subspan(read * stride, each), buffer.data()); }));
  }
  return best;
}

}  // namespace

std::optional<double> DecodeSpeed::tokens_per_second() const {
  double seconds = 0;
  for (const Read& read : reads) {
    if (!read.bytes_per_second) return std::nullopt;
    seconds += static_cast<double>(read.bytes) / *read.bytes_per_second;
  }
  return seconds > 0 ? std::optional(1 / seconds) : std::nullopt;
}

DecodeSpeed DecodeSpeed::measure(const Placement& placement, const MappedFiles& files, ThreadPool& threads) {
  DecodeSpeed speed;
  for (const Placement::Part& part : placement.parts) {
    const std::size_t bytes = part.token_reads.gpu;
    if (bytes == 0) continue;
    // The backend may have taken the memory for its dense weights already.
    const std::size_t unused = part.most_gpu_bytes - part.weights.gpu + part.gpu_expert_bytes.value_or(0);
    speed.reads.push_back({name_of(part.device), bytes, measure_bandwidth(part.device, std::min(bytes, unused))});
  }
  const BytesByPlace reads = placement.token_reads();
  if (reads.host > 0) speed.reads.push_back({"memory", reads.host, measure_host_bandwidth(reads.host, threads)});
  if (reads.file > 0) speed.reads.push_back({"disk", reads.file, measure_disk_bandwidth(files)});
  return speed;
}

}  // namespace quire
