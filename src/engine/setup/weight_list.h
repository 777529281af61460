#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/mapped_file.h"
#include "base/thread_pool.h"
#include "spec/tensor.h"

namespace quire {

class StoredModel;

/// Whether a write at `time` or later would give a file another stamp. One in the same tick of the file system's clock
/// as the last write would not. Nor are whole seconds trusted: read-only images give all files one made-up time.
bool stamp_shows_writes_from(const FileStamp& stamp, std::chrono::system_clock::time_point time);

/// All that enters the digest of some weights: the config, the revision and the tensors. It keeps their files open, so
/// it may outlive the StoredModel, and it never touches their mappings. A file that is cut or changed is an Error(io).
class WeightList {
 public:
  /// Most projectors are left out.
  static WeightList of_model(const StoredModel& stored);

  /// Of a projector that `of_model` leaves out.
  static std::optional<WeightList> of_encoder(const StoredModel& stored);

  std::size_t bytes() const;

  /// Reads every tensor, through a buffer of 260 KiB for each thread. The threads tell `on_read` the size of each
  /// piece, and it may throw to end the work.
  Digest digest(ThreadPool& threads, const std::function<void(std::size_t)>& on_read = [](std::size_t) {}) const;

  /// Stands for the digest on this machine, and is quick to take: of the files it covers only their stamps and a few
  /// pages.
  Digest fingerprint() const;

  /// Whether a write at `time` or later is sure to change the fingerprint.
  bool shows_writes_from(std::chrono::system_clock::time_point time) const;

 private:
  struct Tensor {
    std::string name;
    StoredTensor stored;
    const MappedFile* file = nullptr;  ///< Null if it has no bytes.
  };

  WeightList(const StoredModel& stored, const std::vector<std::string>& names);

  /// With all that comes before the tensors.
  TaggedHasher start_hasher() const;

  std::string config_;
  int revision_ = 0;
  std::array<bool, 4> conventions_{};
  std::vector<Tensor> tensors_;
  MappedFiles files_;
};

}  // namespace quire
