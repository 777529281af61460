#include "backend/vulkan/paged_layer.h"

#include <algorithm>

namespace quire::vulkan {

Queries queries_of(const RowQueries& queries, float scale) {
  return {queries.plain, queries.rotary, queries.pinned_rotary, scale};
}

Attention::Attention(const op::Attend& heads)
    : layer(heads.layer),
      queries{heads.queries, heads.queries, heads.pinned_queries, heads.scale},
      sinks(heads.sinks),
      out(heads.out) {}

Attention::Attention(const op::AttendRows& rows)
    : layer(rows.layer), queries(queries_of(rows.queries, rows.scale)), chosen(rows.chosen), out(rows.out) {}

Attention::Attention(const op::AttendPatches& patches)
    : windowed(patches.windowed), queries{patches.queries, patches.queries, {}, patches.scale}, out(patches.out) {}

PagedLayer::PagedLayer(const Workload& workload, std::optional<int> layer, bool windowed) : is_patches_(!layer) {
  const auto& [program, layout, capacity] = workload;
  if (!layer) {
    const KvLayout patches = patch_layout(*program.encoder);
    place_ = patches.layers.front();
    place_.group = patch_group(layout, windowed);
    group_ = patches.groups.front();
    most_keys_ = capacity.tile_tokens * program.encoder->token_patches;
    return;
  }
  place_ = layout.layers[*layer];
  group_ = layout.groups[place_.group];
  table_ = capacity.page_tables(layout).tables[place_.group];
  most_keys_ = std::min({capacity.context, group_.attention_span.window, group_.attention_span.bound.size});
  if (group_.bidirectional) most_keys_ += capacity.rows;
}

AttentionShape PagedLayer::shape_of(const Attention& attention, const Workload& workload) const {
  return {place_.group, heads_in(attention.queries) * (value_dims() + 2),
          attention.chosen ? workload.width(*attention.chosen) : 0};
}

Pipelines::Constants PagedLayer::constants() const {
  const KvFormat& tile = group_.format;
  const RowFormat& row = group_.rows;
  const auto list = [](auto... values) { return Pipelines::Constants{static_cast<std::uint32_t>(values)...}; };
  if (is_latent()) {
    return list(true, row.bits, dims(), value_dims(), row.kGroupDims, 0, row.scales_offset(), row.row_bytes());
  }
  return list(false, tile.bits, dims(), dims(), tile.group_dims(), tile.values_offset(), tile.scales_offset(),
              tile.tile_bytes());
}

}  // namespace quire::vulkan
