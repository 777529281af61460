#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "spec/tensor.h"

namespace quire {

/// A model's tensors, by the names that `transformers` or MLX give them. GGUF's types go by their own names, such as
/// "Q4_K". The bytes outlive the load.
class TensorSource {
 public:
  /// What a converter has done to the values, beyond renaming them.
  struct Conventions {
    bool norms_hold_offset = false;      ///< Weights that `transformers` adds 1 to are stored with it added.
    bool decay_is_negated_exp = false;   ///< A delta net's `A_log` holds -exp(A_log).
    bool value_heads_tiled = false;      ///< A delta net's value head `h` belongs to key head `h % key heads`.
    bool rotary_pairs_adjacent = false;  ///< In `q_proj` and `k_proj`, a head's rows `2i` and `2i + 1` turn together.
  };

  virtual ~TensorSource() = default;

  virtual std::vector<std::string> names() const = 0;
  virtual bool contains(const std::string& name) const = 0;

  /// Throws Error(bad_file) if there is no such tensor. The caller checks its type and shape; a source that has only
  /// a config to go by gives back `expected`, without bytes.
  virtual FileTensor get(const std::string& name, const StoredTensor& expected) const = 0;

  virtual Conventions conventions() const { return {}; }

  /// The files in whose mappings the tensors lie, as far as they lie in any.
  virtual MappedFiles files() const { return {}; }

  /// Drops what has been read so far from resident memory.
  virtual void drop_resident() const {}
};

/// Keeps what is read from a source from piling up in resident memory. A drop takes time in proportion to all that was
/// read before it, so the drops get further apart, and their total time stays linear.
class ResidentPages {
 public:
  explicit ResidentPages(const TensorSource& source) : source_(source) {}
  ResidentPages(const ResidentPages&) = delete;
  ResidentPages& operator=(const ResidentPages&) = delete;
  ~ResidentPages() { source_.drop_resident(); }

  void note_read(std::size_t bytes) {
    read_ += bytes;
    if (read_ - dropped_ < std::max(kFewestBytes, dropped_ / 64)) return;
    dropped_ = read_;
    source_.drop_resident();
  }

 private:
  static constexpr std::size_t kFewestBytes = std::size_t{4} << 20;

  const TensorSource& source_;
  std::size_t read_ = 0;
  std::size_t dropped_ = 0;
};

/// Stands in for the tensors of a model of which there is only a config. Its matrices have no data, so they are for a
/// backend that only counts.
class AssumedTensors final : public TensorSource {
 public:
  std::vector<std::string> names() const override { return {}; }
  bool contains(const std::string& /*name*/) const override { return false; }
  FileTensor get(const std::string& /*name*/, const StoredTensor& expected) const override { return {expected, ""}; }
};

}  // namespace quire
