#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "backend/cpu/expert_visits.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/weights/expert_slots.h"
#include "backend/cpu/weights/matrix_stream.h"
#include "backend/host_weight_limits.h"
#include "spec/weight_usage.h"

namespace quire::cpu {

/// A model's weights on the host: in memory as far as there is room, and otherwise in their files. One thread uses it
/// at a time. Whatever reads a file throws Error(io) if that fails, and leaves this object sound.
class HostWeights {
 public:
  HostWeights(ThreadPool& threads, const HostWeightLimits& limits) : threads_(threads), limits_(limits) {}

  /// Both throw Error(bad_setting) if what must be copied at once is far beyond the limit.
  MatrixId add_matrix(const MatrixSource& source);
  VectorId add_vector(const std::vector<float>& values);

  /// Of all weights, wherever they are.
  std::size_t bytes() const { return bytes_; }

  /// Decides what has room, from how the program uses each matrix.
  void prepare(const Program& program);

  const PackedMatrix& matrix(MatrixId id) const { return where_.matrices[id.value()]; }
  bool is_in_memory(MatrixId id) const { return matrix(id).data != nullptr; }
  const std::vector<std::span<const float>>& vectors() const { return vectors_; }

  // For matrices that are not in memory.

  /// For all of `first`, and of a `second` that has the same panels.
  MatrixStream::Request request(MatrixId first, std::optional<MatrixId> second, int tag) const;
  MatrixStream& stream() { return *stream_; }

  /// Once the stream has run such a request.
  void note_read(MatrixId id);

  // For any matrices.

  /// Writes each of `rows` to the row of `out` that has its place among them.
  void read_rows(MatrixId id, std::span<const int> rows, const Rows& out);

  /// Writes the matrices' panels, one matrix after another.
  void copy_panels(std::span<const MatrixId> ids, std::byte* to);

  /// Runs `products`, which multiply these experts. Meanwhile they stay where they are, or go to the slots that they
  /// have earned.
  void with_experts(const op::Experts& layer, std::span<const ExpertVisits> visits,
                    const std::function<void()>& products);

  /// Comes after each step, even one that failed.
  void end_step();

  /// As a Backend's.
  bool load_more();

  /// As of the last step or `load_more`, but the bytes read show a slow step's progress. Any thread may ask.
  WeightUsage usage() const;

 private:
  void require_room_at_once() const;
  void give_home(MatrixId id);
  void open_stream(bool has_room_for_all);
  void stream_rows(MatrixId id, std::span<const int> rows, const Rows& out);
  std::size_t loading_bytes() const;
  void load_slice();
  void publish();

  ThreadPool& threads_;
  HostWeightLimits limits_;
  WeightArena arena_;
  std::size_t bytes_ = 0;
  MatrixHomes where_;
  std::vector<std::span<const float>> vectors_;

  // These go once all weights are in memory, which closes the files.
  std::vector<std::unique_ptr<FileMatrix>> in_files_;  ///< [matrices], null for those that were copied at once.
  std::set<std::shared_ptr<const MappedFile>> files_;  ///< Of the model and of any draft model.
  std::optional<ExpertSlots> slots_;
  std::optional<MatrixStream> stream_;

  std::deque<MatrixId> unloaded_;  ///< Dense matrices that have homes. Steps may have read some since.
  int loaded_panels_ = 0;          ///< Of the first of them.
  bool keeps_reads_ = true;
  bool has_warned_ = false;

  WeightUsage counts_;
  mutable std::mutex mutex_;
  WeightUsage published_;
};

}  // namespace quire::cpu
