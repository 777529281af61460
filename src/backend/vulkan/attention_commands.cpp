// The part of Compiler for paged layers: heads, latent rows and a tile's patches, which all share their kernels.

#include <algorithm>

#include "backend/vulkan/compiler.h"

namespace quire::vulkan {
namespace {

/// More room for partial results would only make longer waves.
constexpr std::size_t kUsualPartialFloats = std::size_t{16} << 20;

/// As pages.glsl has it.
struct LayerArguments {
  VkDeviceAddress pool;
  VkDeviceAddress sights;
  int pinned_pages;
  int ring_pages;
  int block;
  int offset;
  int kv_heads;
};

struct StoreArguments {
  LayerArguments layer;
  Rows keys;
  Rows values;
};

struct QueryArguments {
  Rows first_part;
  Rows second_part;
  VkDeviceAddress prepared;
  float scale;
};

struct AttendArguments {
  LayerArguments layer;
  Rows chosen;
  VkDeviceAddress trails;
  VkDeviceAddress queries;
  VkDeviceAddress pinned_queries;
  VkDeviceAddress partials;
  int heads;
  int first_wave_row;
  int wave_rows;
};

struct MergeArguments {
  Rows outputs;
  VkDeviceAddress trails;
  VkDeviceAddress partials;
  VkDeviceAddress sinks;
  int first_row;
};

struct ScoreArguments {
  LayerArguments layer;
  Rows head_weights;
  Rows scores;
  VkDeviceAddress queries;
  VkDeviceAddress pinned_queries;
  int first_row;
  int chosen;
};

struct ChoiceArguments {
  Rows scores;
  Rows chosen;
  VkDeviceAddress sights;
  int first_row;
};

}  // namespace

/// Only a latent query has two parts; a head's is given as both.
struct Compiler::Queries {
  ColumnSlice first;
  ColumnSlice second;
  std::optional<ColumnSlice> pinned_second;
  float scale = 1;
  bool windowed = false;  ///< Of patches.
};

class Compiler::PagedLayer {
 public:
  PagedLayer(const Parts& parts, std::optional<int> layer, bool windowed = false) : is_patches_(!layer) {
    const KvLayout& layout = layer ? parts.layout : parts.workspace.patch_layout();
    place_ = layout.layers[layer.value_or(0)];
    group_ = layout.groups[place_.group];
    const AttentionSpan& attention_span = group_.attention_span;
    most_keys_ = std::min({parts.capacity.context, attention_span.window, attention_span.bound.size});
    if (group_.bidirectional) most_keys_ += parts.capacity.rows;
    if (layer) {
      table_ = parts.capacity.page_tables(layout).tables[place_.group];
      return;
    }
    place_.group = patch_group(parts.layout, windowed);
    most_keys_ = parts.capacity.tile_tokens * parts.program.encoder->token_patches;
  }

  bool is_latent() const { return group_.kv_heads == 0; }
  int group() const { return place_.group; }
  int kv_heads() const { return std::max(group_.kv_heads, 1); }
  int dims() const { return is_latent() ? group_.rows.dims() : group_.format.dims(); }
  int value_dims() const { return is_latent() ? group_.rows.value_dims() : dims(); }
  int most_keys() const { return most_keys_; }

  int heads_in(const Queries& queries) const {
    return queries.second.width / (is_latent() ? group_.rows.key_only_dim : group_.format.head_dim);
  }

  /// Those of pages.glsl.
  Pipelines::Constants constants() const {
    const KvFormat& tile = group_.format;
    const RowFormat& row = group_.rows;
    const auto list = [](auto... values) { return Pipelines::Constants{static_cast<std::uint32_t>(values)...}; };
    if (is_latent())
      return list(true, row.bits, dims(), value_dims(), row.kGroupDims, 0, row.scales_offset(), row.row_bytes());
    return list(false, tile.bits, dims(), dims(), tile.group_dims(), tile.values_offset(), tile.scales_offset(),
                tile.tile_bytes());
  }

  LayerArguments in(const Recording& step) const {
    return {is_patches_ ? step.workspace.patches().address() : step.pool.address(),
            step.tables.sights[group()],
            table_.pinned,
            table_.ring,
            place_.block,
            static_cast<int>(place_.offset),
            kv_heads()};
  }

 private:
  bool is_patches_;
  LayerPlace place_;
  KvGroup group_;
  PageTableLayout::Table table_{.pinned = kUnlimited};
  int most_keys_ = 0;
};

Command Compiler::store(std::optional<int> layer, ColumnSlice first, ColumnSlice second) {
  const PagedLayer paged(parts_, layer);
  return [=, kernel = parts_.pipelines.get("store", paged.constants())](const Recording& step) {
    step.run(kernel, StoreArguments{paged.in(step), step.rows(first), step.rows(second)},
             {paged.kv_heads(), step.count(second.buffer), paged.is_latent() ? 1 : 2});
  };
}

Command Compiler::command(const op::StoreKv& kv) {
  return store(kv.layer, kv.keys, kv.values);
}

Command Compiler::command(const op::StoreRow& row) {
  return store(row.layer, row.plain, row.rotary);
}

Command Compiler::command(const op::StorePatches& patches) {
  return store(std::nullopt, patches.keys, patches.values);
}

Command Compiler::prepare_queries(const PagedLayer& layer, const Queries& queries) {
  const int heads = layer.heads_in(queries);
  const std::size_t floats =
      static_cast<std::size_t>(parts_.workspace.most_rows(queries.second.buffer)) * heads * layer.dims();
  parts_.workspace.reserve(Scratch::queries, floats);
  if (queries.pinned_second) parts_.workspace.reserve(Scratch::pinned_queries, floats);
  return [=, kernel = parts_.pipelines.get("queries", layer.constants())](const Recording& step) {
    const auto prepare = [&](const ColumnSlice& second, Scratch to) {
      const QueryArguments arguments{step.rows(layer.is_latent() ? queries.first : second), step.rows(second),
                                     step.at(to), queries.scale};
      step.pipelines.dispatch(step.buffer, kernel, arguments, {heads, step.count(second.buffer)});
    };
    prepare(queries.second, Scratch::queries);
    if (queries.pinned_second) prepare(*queries.pinned_second, Scratch::pinned_queries);
    step.commands.barrier();
  };
}

Command Compiler::attend(std::optional<int> number, const Queries& queries, BufferId out,
                         std::optional<BufferId> chosen, std::optional<VectorId> sinks) {
  const PagedLayer layer(parts_, number, queries.windowed);
  const int heads = layer.heads_in(queries);
  const AttentionShape shape{layer.group(), heads * (layer.value_dims() + 2), chosen ? whole(*chosen).width : 0};
  const auto place = std::ranges::find(shapes_, shape) - shapes_.begin();
  if (place == std::ssize(shapes_)) shapes_.push_back(shape);

  // Pinned and recent keys each start and end inside a segment, and a chosen list is gone through for both.
  const std::size_t segments =
      std::max(layer.most_keys() / kSegmentKeys + 4, 2 * divide_up(shape.chosen, kSegmentKeys));
  const std::size_t for_one_row = segments * shape.partial_floats;
  const std::size_t for_one_wave = std::min(
      {for_one_row * parts_.workspace.most_rows(out), kUsualPartialFloats, parts_.workspace.most_buffer_floats()});
  parts_.workspace.reserve(Scratch::partials, std::max(for_one_row, for_one_wave));

  // The queries of a pass lie in shared memory.
  const int pass_queries = layer.dims() > 640 ? 4 : 8;
  Pipelines::Constants constants = layer.constants();
  constants.push_back(pass_queries);
  return [=, prepare = prepare_queries(layer, queries), kernel = parts_.pipelines.get("attend", constants),
          merge = parts_.pipelines.get("merge", layer.constants()),
          sink_scores = parts_.weights.address(sinks)](const Recording& step) {
    prepare(step);
    if (number) step.stopwatch.start(&StepTiming::attention);
    const Tables::Attention& attention = step.tables.attentions[place];
    for (const Tables::Wave& wave : attention.waves) {
      const int passes = divide_up(wave.most_task_rows * heads / layer.kv_heads(), pass_queries);
      step.run(kernel,
               AttendArguments{layer.in(step), chosen ? step.rows(*chosen) : Rows(), attention.trails,
                               step.at(Scratch::queries), step.at(Scratch::pinned_queries), step.at(Scratch::partials),
                               heads, wave.first_row, wave.rows},
               {wave.tasks, layer.kv_heads(), passes});
      step.run(
          merge,
          MergeArguments{step.rows(out), attention.trails, step.at(Scratch::partials), sink_scores, wave.first_row},
          {heads, wave.rows});
    }
    if (number) step.stopwatch.stop();
  };
}

Command Compiler::command(const op::Attend& heads) {
  return attend(heads.layer, {heads.queries, heads.queries, heads.pinned_queries, heads.scale}, heads.out, {},
                heads.sinks);
}

Command Compiler::command(const op::AttendRows& rows) {
  const RowQueries& queries = rows.queries;
  return attend(rows.layer, {queries.plain, queries.rotary, queries.pinned_rotary, rows.scale}, rows.out, rows.chosen,
                {});
}

Command Compiler::command(const op::AttendPatches& patches) {
  return attend(std::nullopt, {patches.queries, patches.queries, {}, patches.scale, patches.windowed}, patches.out, {},
                {});
}

Command Compiler::command(const op::ChooseRows& choose) {
  const PagedLayer layer(parts_, choose.layer);
  parts_.workspace.reserve(Scratch::partials, layer.most_keys());
  const Queries queries{choose.queries.plain, choose.queries.rotary, choose.queries.pinned_rotary};
  return [choose, layer, prepare = prepare_queries(layer, queries),
          score = parts_.pipelines.get("index_scores", layer.constants()),
          pick = parts_.pipelines.get("index_choice")](const Recording& step) {
    const Rows chosen = step.rows(choose.out);
    const int keys = step.tables.most_keys(layer.group());
    if (keys <= chosen.width) return;
    prepare(step);
    step.stopwatch.start(&StepTiming::attention);
    const Rows scores{step.at(Scratch::partials), keys, keys};
    const LayerArguments pages = layer.in(step);
    const int rows = step.count(choose.out);
    const int at_once = static_cast<int>(step.workspace.floats(Scratch::partials) / keys);
    for (int first = 0; first < rows; first += at_once) {
      const int count = std::min(at_once, rows - first);
      step.run(score,
               ScoreArguments{pages, step.rows(choose.weights), scores, step.at(Scratch::queries),
                              step.at(Scratch::pinned_queries), first, chosen.width},
               {divide_up(keys, kSegmentKeys), count});
      step.run(pick, ChoiceArguments{scores, chosen, pages.sights, first}, {count});
    }
    step.stopwatch.stop();
  };
}

}  // namespace quire::vulkan
