#pragma once

#include <optional>

#include "backend/capacity.h"
#include "backend/vulkan/pipelines.h"

namespace quire::vulkan {

/// After the layout's groups come two that stand for a tile's patches: seeing all of it, and seeing their windows.
inline int patch_group(const KvLayout& layout, bool windowed) {
  return static_cast<int>(layout.groups.size()) + (windowed ? 1 : 0);
}

/// Of a tile's patches, as a sequence with one layer.
inline KvLayout patch_layout(const EncoderProgram& encoder) {
  return KvLayout::plan({&encoder.attention, 1}, 16, {});
}

/// A program, and the most that steps will ask of it.
struct Workload {
  const Program& program;
  const KvLayout& layout;
  Capacity capacity;

  int width(BufferId buffer) const { return program.buffers[buffer.value()].width; }
  std::size_t most_rows(BufferId buffer) const { return capacity.most_rows(program, program.buffers[buffer.value()]); }
};

/// What decides how an attention is cut into tasks. Layers of one shape share the work of cutting.
struct AttentionShape {
  int group = 0;           ///< Of the layout, or a `patch_group`.
  int partial_floats = 0;  ///< For one row and one segment.
  int chosen = 0;          ///< By an indexer; or 0.

  bool operator==(const AttentionShape&) const = default;
};

/// Only a latent query has two parts; a head's is given as both.
struct Queries {
  ColumnSlice first;
  ColumnSlice second;
  std::optional<ColumnSlice> pinned_second;
  float scale = 1;
};

/// What the three operations of attention have in common.
struct Attention {
  explicit Attention(const op::Attend& heads);
  explicit Attention(const op::AttendRows& rows);
  explicit Attention(const op::AttendPatches& patches);

  std::optional<int> layer;  ///< None for a tile's patches.
  bool windowed = false;     ///< Of patches.
  Queries queries;
  std::optional<BufferId> chosen;
  std::optional<VectorId> sinks;
  BufferId out;
};

Queries queries_of(const RowQueries& queries, float scale = 1);

/// Heads, latent rows or a tile's patches, which all share their kernels.
class PagedLayer {
 public:
  /// The layer is none for a tile's patches.
  PagedLayer(const Workload& workload, std::optional<int> layer, bool windowed = false);

  bool is_patches() const { return is_patches_; }
  bool is_latent() const { return group_.kv_heads == 0; }
  const LayerPlace& place() const { return place_; }
  const PageTableLayout::Table& table() const { return table_; }
  int kv_heads() const { return std::max(group_.kv_heads, 1); }
  int dims() const { return is_latent() ? group_.rows.dims() : group_.format.dims(); }
  int value_dims() const { return is_latent() ? group_.rows.value_dims() : dims(); }
  int most_keys() const { return most_keys_; }

  int heads_in(const Queries& queries) const {
    return queries.second.width / (is_latent() ? group_.rows.key_only_dim : group_.format.head_dim);
  }

  AttentionShape shape_of(const Attention& attention, const Workload& workload) const;

  /// Those of pages.glsl.
  Pipelines::Constants constants() const;

 private:
  bool is_patches_;
  LayerPlace place_;
  KvGroup group_;
  PageTableLayout::Table table_{.pinned = kUnlimited};
  int most_keys_ = 0;
};

}  // namespace quire::vulkan
