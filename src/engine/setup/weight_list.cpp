#include "engine/setup/weight_list.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <set>

#include <linux/magic.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "base/index.h"
#include "engine/setup/stored_model.h"

namespace quire {
namespace {

/// Tensors are hashed in pieces, so that all threads can share the work. Stored keys depend on this size.
constexpr std::size_t kHashedPieceBytes = std::size_t{256} << 10;
constexpr std::size_t kPieceBufferBytes = kHashedPieceBytes + MappedFile::kAlignment;

/// From each file, as a last defence against a file system that reports false times.
constexpr std::size_t kSampledPages = 4;

constexpr std::chrono::milliseconds kLongestClockTick{100};

/// There, writing through a mapping may leave a file's times as they are.
bool may_lie_in_memory(const MappedFile& file) {
  struct statfs system{};
  return ::statfs(file.path().c_str(), &system) != 0 || system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
}

/// At most `bytes` of `range`, from `offset` on.
std::span<const std::byte> read_part(const MappedFile& file, std::span<const std::byte> range, std::size_t offset,
                                     std::size_t bytes, std::byte* buffer) {
  const std::span<const std::byte> part = range.subspan(offset, std::min(bytes, range.size() - offset));
  return {file.read(part, buffer), part.size()};
}

}  // namespace

bool stamp_shows_writes_from(const FileStamp& stamp, std::chrono::system_clock::time_point time) {
  const std::chrono::nanoseconds changed(stamp.changed_ns);
  const bool is_whole_second = changed == std::chrono::floor<std::chrono::seconds>(changed);
  return !is_whole_second && changed + kLongestClockTick < time.time_since_epoch();
}

WeightList::WeightList(const StoredModel& stored, const std::vector<std::string>& names)
    : config_(stored.model().config), revision_(stored.model().revision), files_(stored.tensors().files()) {
  const TensorSource::Conventions conventions = stored.tensors().conventions();
  conventions_ = {conventions.norms_hold_offset, conventions.decay_is_negated_exp, conventions.value_heads_tiled,
                  conventions.rotary_pairs_adjacent};
  std::set<const MappedFile*> used;
  for (const std::string& name : names) {
    Tensor& tensor = tensors_.emplace_back(Tensor{name, stored.tensors().get(name, {}).tensor});
    if (tensor.stored.bytes.empty()) continue;
    tensor.file = file_holding(files_, tensor.stored.bytes);
    check(tensor.file != nullptr, "a tensor lies in none of its model's files");
    used.insert(tensor.file);
  }
  std::erase_if(files_, [&](const auto& file) { return !used.contains(file.get()); });
}

WeightList WeightList::of_model(const StoredModel& stored) {
  const StoredModel& named = stored.without_projector() != nullptr ? *stored.without_projector() : stored;
  return {named, named.tensors().names()};
}

std::optional<WeightList> WeightList::of_encoder(const StoredModel& stored) {
  if (stored.without_projector() == nullptr) return std::nullopt;
  std::vector<std::string> names = stored.tensors().names();
  std::erase_if(names, [&](const std::string& name) { return stored.without_projector()->tensors().contains(name); });
  return WeightList(stored, names);
}

std::size_t WeightList::bytes() const {
  std::size_t bytes = 0;
  for (const Tensor& tensor : tensors_) bytes += tensor.stored.bytes.size();
  return bytes;
}

TaggedHasher WeightList::start_hasher() const {
  TaggedHasher hasher;
  hasher.add("config", config_);
  if (revision_ != 0) hasher.add("revision", std::array{revision_});
  hasher.add("conventions", conventions_);
  return hasher;
}

Digest WeightList::digest(ThreadPool& threads, const std::function<void(std::size_t)>& on_read) const {
  const Mapping buffers = Mapping::anonymous(threads.size() * kPieceBufferBytes);
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  TaggedHasher hasher = start_hasher();
  for (const Tensor& tensor : tensors_) {
    const StoredTensor& stored = tensor.stored;
    std::vector<Digest> pieces(divide_up(stored.bytes.size(), kHashedPieceBytes));
    threads.run(static_cast<int>(pieces.size()), [&](int piece, int thread) {
      if (has_failed) return;
      try {
        const std::span<const std::byte> bytes =
            read_part(*tensor.file, stored.bytes, piece * kHashedPieceBytes, kHashedPieceBytes,
                      buffers.data() + thread * kPieceBufferBytes);
        pieces[piece] = TaggedHasher().add("bytes", bytes).finish();
        on_read(bytes.size());
      } catch (...) {
        if (!has_failed.exchange(true)) failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
    hasher.add("tensor", tensor.name).add("type", stored.type).add("shape", stored.shape).add("pieces", pieces);
  }
  return hasher.finish();
}

Digest WeightList::fingerprint() const {
  TaggedHasher hasher = start_hasher();
  for (const auto& [name, stored, file] : tensors_) {
    hasher.add("tensor", name).add("type", stored.type).add("shape", stored.shape);
    if (file == nullptr) continue;
    const auto offset = static_cast<std::uint64_t>(stored.bytes.data() - file->mapping().data());
    hasher.add("place",
               std::array<std::uint64_t, 4>{file->stamp().device, file->stamp().inode, offset, stored.bytes.size()});
  }
  // These reads also show that the files are still what the weights were loaded from.
  const Mapping buffer = Mapping::anonymous(2 * MappedFile::kAlignment);
  for (const auto& file : files_) {
    hasher.add("stamp", std::array{file->stamp()});
    const std::span<const std::byte> all(file->mapping().data(), file->mapping().size());
    for (std::size_t sample = 1; sample <= kSampledPages; ++sample) {
      const std::size_t offset = all.size() / (kSampledPages + 1) * sample;
      hasher.add("sample", read_part(*file, all, offset, MappedFile::kAlignment, buffer.data()));
    }
  }
  return hasher.finish();
}

bool WeightList::shows_writes_from(std::chrono::system_clock::time_point time) const {
  return std::ranges::all_of(files_, [&](const auto& file) {
    return stamp_shows_writes_from(file->stamp(), time) && !may_lie_in_memory(*file);
  });
}

}  // namespace quire
