#pragma once

#include <vector>

#include "backend/vulkan/recording.h"
#include "backend/vulkan/weights.h"

namespace quire::vulkan {

struct ElementWork;

/// Turns operations into commands, once, and builds their kernels. The arguments of a kernel are a struct beside its
/// command, with the members that the shader declares, in that order.
class Compiler {
 public:
  struct Parts : Workload {
    const std::vector<AttentionShape>& shapes;
    Weights& weights;
    Pipelines& pipelines;
  };

  explicit Compiler(const Parts& parts) : parts_(parts) {}

  std::vector<Command> compile(const std::vector<Operation>& operations);

  /// Copies the encoder's features to the pages that a batch names.
  Command compile_saves();

  /// What one token reads of the matrices that have been compiled.
  std::size_t token_weight_bytes() const { return token_weight_bytes_; }

 private:
  class Product;

  // In row_commands.cpp.
  Command elements(ColumnSlice inputs, ColumnSlice outputs, const ElementWork& work,
                   std::optional<ColumnSlice> others = {});
  Command norm(ColumnSlice in, ColumnSlice out, VectorId weight, std::optional<VectorId> bias, float epsilon);
  Command table_rows(MatrixId table, BufferId out, std::optional<float> scale);
  Command features(int set, std::optional<BufferId> out, bool accumulate);
  Command command(const op::Embed& embed);
  Command command(const op::AddBlend& add);
  Command command(const op::Norm& rms);
  Command command(const op::LayerNorm& layer);
  Command command(const op::LowRank& update);
  Command command(const op::Gather& gather);
  Command command(const op::Multiply& multiply);
  Command command(const op::Activate& activate);
  Command command(const op::Scale& scale);
  Command command(const op::SoftCap& cap);
  Command command(const op::Clamp& clamp);
  Command command(const op::Standardize& standardize);
  Command command(const op::Add& add);
  Command command(const op::Rotate& rotate);
  Command command(const op::MergePatches& merge);
  Command command(const op::PoolPatches& pool);
  Command command(const op::TakeFeatures& take);
  Command command(const op::SelectOutputs& select);

  // In product_commands.cpp.
  Command command(const op::MatMul& product);
  Command command(const op::GatedMatMul& product);
  Command command(const op::HeadMatMul& product);
  Command command(const op::Experts& experts);

  // In attention_commands.cpp. A layer's number is none for a tile's patches.
  Command store(std::optional<int> layer, ColumnSlice first, ColumnSlice second);
  Command prepare_queries(const PagedLayer& layer, const Queries& queries);
  Command attend(const Attention& attention);
  Command command(const op::StoreKv& kv);
  Command command(const op::StoreRow& row);
  Command command(const op::StorePatches& patches);
  Command command(const op::Attend& heads);
  Command command(const op::AttendRows& rows);
  Command command(const op::AttendPatches& patches);
  Command command(const op::ChooseRows& choose);

  // In state_commands.cpp.
  Command command(const op::Convolve& convolve);
  Command command(const op::DeltaRule& rule);
  Command command(const op::SelectiveScan& scan);

  ColumnSlice whole(BufferId buffer) const { return {buffer, 0, parts_.width(buffer)}; }

  Parts parts_;
  std::size_t token_weight_bytes_ = 0;
};

}  // namespace quire::vulkan
