// The part of Compiler for paged layers: heads, latent rows and a tile's patches, which all share their kernels.

#include <algorithm>

#include "backend/vulkan/compiler.h"

namespace quire::vulkan {
namespace {

/// To find and widen one stored element.
constexpr Work kFetchWork = 32;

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
  int heads;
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
  int heads;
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

LayerArguments pages_in(const Recording& step, const PagedLayer& layer) {
  return {layer.is_patches() ? step.workspace.patches().address() : step.pool.address(),
          step.tables.sights[layer.place().group],
          layer.table().pinned,
          layer.table().ring,
          layer.place().block,
          static_cast<int>(layer.place().offset),
          layer.kv_heads()};
}

}  // namespace

Command Compiler::store(std::optional<int> layer, ColumnSlice first, ColumnSlice second) {
  const PagedLayer paged(parts_, layer);
  return [=, kernel = parts_.pipelines.get("store", paged.constants())](const Recording& step) {
    step.run(kernel, StoreArguments{pages_in(step, paged), step.rows(first), step.rows(second)},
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
  return [=, kernel = parts_.pipelines.get("queries", layer.constants())](const Recording& step) {
    const auto prepare = [&](const ColumnSlice& second, Scratch to) {
      const QueryArguments arguments{step.rows(layer.is_latent() ? queries.first : second), step.rows(second),
                                     step.at(to), heads, queries.scale};
      step.dispatch(kernel, arguments, {heads, step.count(second.buffer)});
    };
    prepare(queries.second, Scratch::queries);
    if (queries.pinned_second) prepare(*queries.pinned_second, Scratch::pinned_queries);
    step.commands.barrier();
  };
}

Command Compiler::attend(const Attention& attention) {
  const PagedLayer layer(parts_, attention.layer, attention.windowed);
  const int heads = layer.heads_in(attention.queries);
  const auto place = std::ranges::find(parts_.shapes, layer.shape_of(attention, parts_)) - parts_.shapes.begin();

  // The queries of a pass lie in shared memory.
  const int pass_queries = layer.dims() > 640 ? 4 : 8;
  Pipelines::Constants constants = layer.constants();
  constants.push_back(pass_queries);
  const Work pass_work = (kFetchWork + 2 * pass_queries) * kSegmentKeys * (layer.dims() + layer.value_dims());
  return [=, prepare = prepare_queries(layer, attention.queries), kernel = parts_.pipelines.get("attend", constants),
          merge = parts_.pipelines.get("merge", layer.constants()),
          sink_scores = parts_.weights.address(attention.sinks)](const Recording& step) {
    prepare(step);
    if (attention.layer) step.stopwatch.start(&StepTiming::attention);
    const Tables::Tasks& tasks = step.tables.attentions[place];
    const Rows chosen = attention.chosen ? step.rows(*attention.chosen) : Rows();
    for (const Tables::Wave& wave : tasks.waves) {
      const int passes = divide_up(wave.most_task_rows * heads / layer.kv_heads(), pass_queries);
      step.run(kernel,
               AttendArguments{pages_in(step, layer), chosen, tasks.trails, step.at(Scratch::queries),
                               step.at(Scratch::pinned_queries), step.at(Scratch::partials), heads, wave.first_row,
                               wave.rows},
               {wave.tasks, layer.kv_heads(), passes, pass_work});
      step.run(merge,
               MergeArguments{step.rows(attention.out), tasks.trails, step.at(Scratch::partials), sink_scores, heads,
                              wave.first_row},
               {.x = heads, .y = wave.rows, .each = kFetchWork * layer.dims() * (wave.most_segments + 1)});
    }
    if (attention.layer) step.stopwatch.stop();
  };
}

Command Compiler::command(const op::Attend& heads) {
  return attend(Attention(heads));
}

Command Compiler::command(const op::AttendRows& rows) {
  return attend(Attention(rows));
}

Command Compiler::command(const op::AttendPatches& patches) {
  return attend(Attention(patches));
}

Command Compiler::command(const op::ChooseRows& choose) {
  const PagedLayer layer(parts_, choose.layer);
  const Work score_work = kFetchWork / 4 * kSegmentKeys * layer.dims() * choose.weights.width;
  return [choose, layer, score_work, prepare = prepare_queries(layer, queries_of(choose.queries)),
          score = parts_.pipelines.get("index_scores", layer.constants()),
          pick = parts_.pipelines.get("index_choice")](const Recording& step) {
    const Rows chosen = step.rows(choose.out);
    const int keys = step.tables.most_keys(layer.place().group);
    if (keys <= chosen.width) return;
    prepare(step);
    step.stopwatch.start(&StepTiming::attention);
    const Rows scores{step.at(Scratch::partials), keys, keys};
    const LayerArguments pages = pages_in(step, layer);
    const int rows = step.count(choose.out);
    const int at_once = static_cast<int>(step.workspace.floats(Scratch::partials) / keys);
    for (int first = 0; first < rows; first += at_once) {
      const int count = std::min(at_once, rows - first);
      step.run(score,
               ScoreArguments{pages, step.rows(choose.weights), scores, step.at(Scratch::queries),
                              step.at(Scratch::pinned_queries), first, chosen.width},
               {.x = divide_up(keys, kSegmentKeys), .y = count, .each = score_work});
      step.run(pick, ChoiceArguments{scores, chosen, pages.sights, first},
               {.x = count, .each = 16 * kFetchWork * keys});
    }
    step.stopwatch.stop();
  };
}

}  // namespace quire::vulkan
