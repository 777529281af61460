#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "models/model.h"
#include "models/weights.h"

namespace quire {

/// What a family records its forward pass with. It hands weights to the backend, and collects the operations.
///
/// A matrix that was quantised in another order of columns (GPTQ's act-order) is kept in that order, and the recorder
/// has its input gathered to match. A family sees nothing of this, nor of adapters.
class Recorder {
 public:
  /// How far `--quantize` may take a matrix.
  enum class Precision { any, at_least_6_bits, at_least_8_bits, as_stored };

  Recorder(Weights& weights, WeightSink& backend, const LoadOptions& options, Task task = Task::generate)
      : weights_(&weights), backend_(backend), options_(options), task_(task) {
    if (task != Task::generate) loaded_.head.emplace();
  }

  Weights& weights() const { return *weights_; }
  const LoadOptions& options() const { return options_; }
  Task task() const { return task_; }

  /// One matrix of these parts, one under another.
  MatrixId matrix(const std::vector<Projection>& parts, int columns, Precision precision = Precision::any);

  /// The transpose of some rows. A quantised block cannot be turned, so such rows become floats.
  MatrixId transposed(const StoredRows& rows, int columns);

  /// An expert without a gate passes the same object as `gate` and `up`, and has one matrix for both.
  op::Experts::Expert expert(const Projection& gate, const Projection& up, const Projection& down, int hidden);

  VectorId vector(const std::vector<float>& values) { return backend_.add_vector(values); }

  /// The buffer of this name and shape, which all layers share.
  BufferId buffer(const std::string& name, int width, Buffer::Rows rows = Buffer::Rows::tokens);
  ColumnSlice whole(BufferId buffer) const { return {buffer, 0, loaded_.program.buffers[buffer.value()].width}; }

  void add(Operation operation);

  /// The operations so far, as one stage of an encoder.
  std::vector<Operation> take_stage() { return std::exchange(loaded_.program.operations, {}); }

  /// How many sets of features an image's token has: one in place of its embedding, and then one to add after each of
  /// the first layers.
  int feature_sets() const { return feature_sets_; }
  void set_feature_sets(int sets) { feature_sets_ = sets; }

  /// Multiplies `in` by these parts, into the buffer of this name.
  BufferId project(BufferId in, const std::vector<Projection>& parts, const std::string& name,
                   Precision precision = Precision::any);

  /// Rotates each head in place.
  void rotate(ColumnSlice heads, int head_dim, const Rope& rope, RotaryTable::At at = RotaryTable::At::tokens);

  /// Under a bound, a copy of `queries` that is rotated for the pinned keys.
  std::optional<ColumnSlice> rotate_pinned(ColumnSlice queries, int head_dim, const Rope& rope);

  void set_positions(LearnedPositions positions) { loaded_.positions = std::move(positions); }
  void add_to_head(HeadLayer layer) { loaded_.head->push_back(std::move(layer)); }

  /// The products between these two get the adapters' updates. The second throws Error(bad_file) if any is left over.
  void begin_adapting(std::span<const Adapter> adapters, int head_dim);
  void end_adapting();

  // From either on, operations go to the program's draft, which has no bound and takes no image features.
  void begin_mtp(const Program::Mtp& buffers);
  void begin_draft_model(Weights& weights, const Model& model, BufferId logits);

  /// For a draft model: the buffer that its model's logits are in, and its own must go to.
  std::optional<BufferId> shared_logits() const { return shared_logits_; }

  LoadedModel finish(BufferId logits) &&;

 private:
  using Order = std::span<const int>;  ///< As `StoredRows::order`.

  /// Parts that are stored in another order become floats.
  MatrixId matrix_in(Order order, const std::vector<Projection>& parts, int columns, Precision precision,
                     bool is_expert = false);

  /// Rows as floats in `values`, with their columns in `order`.
  StoredRows widened(const StoredRows& rows, int columns, Order order, std::vector<float>& values) const;

  // In act_order.cpp. Each `reorder` records what must precede an operation, and amends or replaces it.
  Order order_of(MatrixId matrix) const;
  VectorId order_vector(Order order, int columns);
  BufferId gathered(BufferId in, Order order);
  void project_apart(BufferId in, const std::vector<Projection>& parts, BufferId out, Precision precision);
  void reorder(Operation& operation);
  Operation reorder(op::GatedMatMul product);
  void reorder(op::HeadMatMul& product);
  void reorder(op::Experts& experts);

  /// Records the two products of a gated one, and gives the operation that joins them.
  op::Multiply split(const op::GatedMatMul& product);

  // In adapting.cpp.

  /// The adapters' updates of one module, and the outputs of a matrix that they go to.
  struct Updates {
    std::string module;
    VectorId weights;
    int offset = 0;
    int width = 0;
  };
  void plan_updates(MatrixId matrix, const std::vector<Projection>& parts, int columns);
  /// Gives false, and records nothing, unless the operation is a product that has updates.
  bool add_adapted(const Operation& operation);

  void append(Operation operation);
  void begin_draft();
  int rotary_table(const RotaryTable& table);

  Weights* weights_;
  WeightSink& backend_;
  LoadOptions options_;
  Task task_;
  LoadedModel loaded_;
  int feature_sets_ = 0;
  bool is_in_draft_ = false;
  std::optional<BufferId> shared_logits_;
  int first_layer_ = 0;  ///< A draft model's layers and recurrent states follow its model's.
  int first_state_ = 0;
  std::map<std::tuple<std::string, int, Buffer::Rows>, BufferId> buffers_;
  std::map<WeightFormat, std::int64_t> weights_by_format_;
  std::map<int, Order> orders_;  ///< By the number of each matrix that has one.
  std::span<const Adapter> adapters_;
  int adapted_head_dim_ = 0;
  std::map<MatrixId, std::vector<Updates>> updates_;
  std::set<std::string> adapted_modules_;
};

}  // namespace quire
