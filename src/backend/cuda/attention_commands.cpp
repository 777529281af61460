#include "backend/cuda/attention_commands.h"

#include <algorithm>

#include "backend/cuda/kernels/store_kv.h"

namespace quire::cuda {
namespace {

/// Three times as many as it holds at once, so that those which finish last leave it idle only briefly.
constexpr int kAttentionBlocksPerMultiprocessor = 6;

/// For partial results, or an indexer's scores. What does not fit is done by fewer blocks, or in more launches.
std::size_t attention_scratch_bytes(const DeviceFacts& device) {
  return (std::size_t{512} << 10) * device.multiprocessors;
}

bool covers_exactly(const ColumnSlice& slice, const ColumnSlice& first, int further_columns = 0) {
  return slice.buffer == first.buffer && slice.offset == first.offset && slice.width == first.width + further_columns;
}

bool share_columns(const ColumnSlice& one, const ColumnSlice& other) {
  return one.buffer == other.buffer && one.offset < other.offset + other.width && other.offset < one.offset + one.width;
}

}  // namespace

/// A layer of the pool or else the encoder's tile, and scratch memory for the queries against it.
class AttentionCompiler::Layer {
 public:
  /// `queries` has each head's whole query, or its rotary part.
  Layer(CompileContext& context, std::optional<int> number, const ColumnSlice& queries, Numerics numerics,
        std::optional<BufferId> chosen = {})
      : pool_(number ? &context.pool : &context.workspace.patches()), number_(number), chosen_(chosen) {
    const KvGroup& group = pool_->group(number.value_or(0));
    const AttentionSpan& span = group.attention_span;
    const bool is_latent = group.kv_heads == 0;
    const bool is_native = numerics == Numerics::native;
    const int dims = is_latent ? group.rows.dims() : group.format.dims();
    const int heads = queries.width / (is_latent ? group.rows.key_only_dim : group.format.head_dim);
    const int latent_rows = !is_latent ? 0 : chosen ? context.whole(*chosen).width : kUnlimited;
    shape = {
        .segmentation = {span, is_latent || is_native ? kShortSegment : kLongSegment, latent_rows, group.bidirectional},
        .tile = group.format,
        .row = group.rows,
        .kv_heads = std::max(group.kv_heads, 1),
        .block_queries = is_native ? native_block_queries(dims) : portable_block_queries(dims),
        .queries = {.heads = heads, .dims = dims, .element_bytes = is_native ? 2 : 4}};

    const Capacity& capacity = context.capacity;
    const std::size_t held = std::min<std::size_t>(capacity.context, capacity.pool_blocks * kPageTokens);
    const int ahead = group.bidirectional ? capacity.rows : 0;
    most_keys = number ? std::min({static_cast<int>(held), span.window, span.bound.size}) + ahead
                       : capacity.tile_tokens * context.program.encoder->token_patches;
    most_rows = context.workspace.most_rows(queries.buffer);
    const std::size_t bytes = static_cast<std::size_t>(most_rows) * heads * dims * shape.queries.element_bytes;
    recent_ = context.workspace.borrow(bytes);
    pinned_ = span.bound.limited() ? context.workspace.borrow(bytes) : recent_;
  }

  bool is_tile() const { return !number_; }
  const BatchArrays& batch(const Recording& step) const { return is_tile() ? step.arrays.patches : step.arrays.batch; }

  AttentionInputs inputs(const Recording& step) const {
    AttentionInputs inputs = shape;
    inputs.pages = pool_->pages(number_.value_or(0));
    inputs.queries.recent = step.at<std::byte>(recent_);
    inputs.queries.pinned = step.at<std::byte>(pinned_);
    inputs.segmentation.horizons = batch(step).horizons.data;
    if (shape.segmentation.span.bound.most_kept > 0) {
      inputs.segmentation.rows = batch(step).rows.data;
      inputs.segmentation.entries = batch(step).entries.data;
    }
    if (is_tile()) inputs.segmentation.tile_patches = step.arrays.tile_patches;
    if (is_windowed) inputs.segmentation.windows = step.arrays.windows.data;
    if (chosen_) inputs.chosen = step.rows(*chosen_);
    return inputs;
  }

  /// There are none without a bound.
  Rows pinned_rows(const Recording& step, const ColumnSlice& queries) const {
    return shape.segmentation.span.bound.limited() ? step.rows(queries) : Rows{};
  }

  void prepare(const Recording& step, const RowQueries& queries, float scale) const {
    prepare_row_queries(
        step.stream, {shape.row, step.rows(queries.plain), step.rows(queries.rotary),
                      pinned_rows(step, queries.pinned_rotary.value_or(queries.rotary)), scale, inputs(step).queries});
  }

  AttentionInputs shape;  ///< Without the addresses.
  int most_keys = 0;      ///< That one row sees.
  int most_rows = 0;
  bool is_windowed = false;  ///< Of a tile.

 private:
  const PagedPool* pool_;
  std::optional<int> number_;
  std::optional<BufferId> chosen_;
  Scratch recent_;
  Scratch pinned_;
};

/// What is done to a layer's heads just before it attends, in this order. The first three work in place.
struct AttentionCompiler::HeadSteps {
  HeadNorm query_norm;
  HeadNorm key_norm;
  std::optional<op::Rotate> rotate;
  std::optional<op::StoreKv> store;
};

std::optional<Fused> AttentionCompiler::fuse() {
  int count = 0;
  const auto take = [&]<typename Kind>(const Kind*& found) { count += (found = context_.peek<Kind>(count)) ? 1 : 0; };
  const op::Norm* query_norm = nullptr;
  const op::Norm* key_norm = nullptr;
  const op::Rotate* rotate = nullptr;
  const op::StoreKv* store = nullptr;
  const op::Attend* attend = nullptr;
  take(query_norm);
  take(key_norm);
  take(rotate);
  take(store);
  take(attend);
  if (!attend || (store && store->layer != attend->layer)) return std::nullopt;

  const int head_dim = context_.pool.group(attend->layer).format.head_dim;
  const auto fits = [&](const op::Norm& norm, const ColumnSlice& heads) {
    return covers_exactly(norm.in, heads) && covers_exactly(norm.out, heads) &&
           std::ssize(context_.weights.vector(norm.weight)) == head_dim;
  };
  if (query_norm && !(rotate && fits(*query_norm, attend->queries))) return std::nullopt;
  if (key_norm && !(store && fits(*key_norm, store->keys))) return std::nullopt;

  HeadSteps steps;
  if (rotate) {
    // It must turn the queries, the keys that follow them, and nothing else that the launch reads.
    const ColumnSlice& all = rotate->out;
    const ColumnSlice keys{all.buffer, all.offset + attend->queries.width, all.width - attend->queries.width};
    if (rotate->head_dim != head_dim || !covers_exactly(rotate->in, all) ||
        !covers_exactly(all, attend->queries, store ? store->keys.width : 0) ||
        (store && (!covers_exactly(store->keys, keys) || share_columns(all, store->values))) ||
        (attend->pinned_queries && share_columns(all, *attend->pinned_queries))) {
      return std::nullopt;
    }
    steps.rotate = *rotate;
  }
  if (query_norm) steps.query_norm = {context_.weights.vector(query_norm->weight).data(), query_norm->epsilon};
  if (key_norm) steps.key_norm = {context_.weights.vector(key_norm->weight).data(), key_norm->epsilon};
  if (store) steps.store = *store;
  return Fused{attend_heads(Layer(context_, attend->layer, attend->queries, context_.numerics), *attend, steps), count};
}

Command AttentionCompiler::compile(const op::StoreKv& store) const {
  return [store, &pool = context_.pool](const Recording& step) {
    place_heads(step.stream, {step.arrays.batch.rows, pool.pages(store.layer), pool.group(store.layer).format,
                              step.rows(store.keys), step.rows(store.values)});
  };
}

Command AttentionCompiler::compile(const op::StorePatches& store) const {
  return [store, &pool = context_.workspace.patches()](const Recording& step) {
    place_heads(step.stream, {step.arrays.patches.rows, pool.pages(0), pool.group(0).format, step.rows(store.keys),
                              step.rows(store.values)});
  };
}

Command AttentionCompiler::compile(const op::AttendPatches& attend) {
  Layer layer(context_, std::nullopt, attend.queries, context_.numerics);
  layer.is_windowed = attend.windowed;
  return attend_heads(layer, {.queries = attend.queries, .scale = attend.scale, .out = attend.out}, {});
}

Command AttentionCompiler::compile(const op::StoreRow& store) const {
  return [store, &pool = context_.pool](const Recording& step) {
    store_latent_rows(step.stream, {step.arrays.batch.rows, pool.pages(store.layer), pool.group(store.layer).rows,
                                    step.rows(store.plain), step.rows(store.rotary)});
  };
}

Command AttentionCompiler::compile(const op::ChooseRows& choose) const {
  const Layer layer(context_, choose.layer, choose.queries.rotary, Numerics::portable);
  if (layer.most_keys <= context_.whole(choose.out).width) return {};
  const int stride = padded_width(layer.most_keys);
  const std::size_t fitting = attention_scratch_bytes(context_.device) / sizeof(float) / stride;
  constexpr int kMostGridRows = 65535;
  const int at_once = std::clamp(static_cast<int>(fitting), 1, std::min(layer.most_rows, kMostGridRows));
  const Scratch scores = context_.workspace.borrow(sizeof(float) * at_once * stride);
  const int blocks = kAttentionBlocksPerMultiprocessor * context_.device.multiprocessors;
  return [=](const Recording& step) {
    layer.prepare(step, choose.queries, 1);
    const DeviceArray<RowInfo>& rows = step.arrays.batch.rows;
    for (int first = 0; first < rows.count; first += at_once) {
      const int count = std::min(at_once, rows.count - first);
      const int row_blocks = std::min(divide_up(blocks, count), divide_up(layer.most_keys, kShortSegment));
      choose_rows(step.stream, {layer.inputs(step), rows, first, row_blocks, step.rows(choose.weights),
                                Rows{step.at<float>(scores), count, layer.most_keys, stride}, step.rows(choose.out)});
    }
  };
}

Command AttentionCompiler::compile(const op::AttendRows& attend) {
  const Layer layer(context_, attend.layer, attend.queries.rotary, context_.numerics, attend.chosen);
  return [attend, layer, rest = attend_prepared(layer, std::nullopt, attend.out)](const Recording& step) {
    layer.prepare(step, attend.queries, attend.scale);
    rest(step);
  };
}

Command AttentionCompiler::attend_heads(const Layer& layer, const op::Attend& attend, const HeadSteps& steps) {
  return [attend, steps, layer, rest = attend_prepared(layer, attend.sinks, attend.out)](const Recording& step) {
    const AttentionInputs inputs = layer.inputs(step);
    HeadArguments heads{.rows = layer.batch(step).rows,
                        .pages = inputs.pages,
                        .format = inputs.tile,
                        .queries = step.rows(attend.queries),
                        .pinned_queries = layer.pinned_rows(step, attend.pinned_queries.value_or(attend.queries)),
                        .scale = attend.scale,
                        .prepared = inputs.queries,
                        .query_norm = steps.query_norm,
                        .key_norm = steps.key_norm};
    if (steps.rotate) heads.rotation = {step.arrays.rotations[steps.rotate->table], steps.rotate->rotary_dim};
    if (steps.store) {
      heads.keys = step.rows(steps.store->keys);
      heads.values = step.rows(steps.store->values);
    }
    place_heads(step.stream, heads);
    rest(step);
  };
}

Command AttentionCompiler::attend_prepared(const Layer& layer, std::optional<VectorId> sinks, BufferId out) {
  Workspace& workspace = context_.workspace;
  const AttentionInputs& shape = layer.shape;
  const Records layout{nullptr, shape.queries.heads, shape.is_latent() ? shape.row.value_dims() : shape.queries.dims};
  const std::size_t record_bytes = sizeof(float) * layout.heads * layout.head_floats();
  // Pinned and recent keys may each start and end inside a segment.
  const std::size_t most_segments = layer.most_keys / shape.segmentation.segment_keys + 4;
  const Plan plan{
      shape.segmentation, shape.is_latent() ? 1 : std::max(shape.block_queries / shape.sharing(), 1),
      divide_up(kAttentionBlocksPerMultiprocessor * context_.device.multiprocessors, shape.kv_heads * shape.passes()),
      static_cast<int>(
          std::min(attention_scratch_bytes(context_.device) / record_bytes, layer.most_rows * most_segments))};
  const Scratch records = workspace.borrow(record_bytes * (layer.most_rows + plan.partial_records));

  const auto earlier = layer.is_tile() ? plans_.end() : std::ranges::find(plans_, plan, &PlanMemory::plan);
  const bool makes_plan = earlier == plans_.end();
  // A tile's plan serves one step's one stage, so it need not last.
  const auto take = [&](std::size_t bytes) {
    return layer.is_tile() ? workspace.borrow(bytes) : workspace.reserve(bytes);
  };
  const PlanMemory memory = !makes_plan ? *earlier
                                        : PlanMemory{plan, take(sizeof(Piece) * (layer.most_rows + plan.wanted_pieces)),
                                                     take(sizeof(Trail) * layer.most_rows)};
  if (makes_plan && !layer.is_tile()) plans_.push_back(memory);

  const float* sink_scores = sinks ? context_.weights.vector(*sinks).data() : nullptr;
  const auto attend = context_.numerics == Numerics::native ? attend_natively : attend_portably;
  return [=](const Recording& step) {
    const BatchArrays& batch = layer.batch(step);
    const AttentionInputs inputs = layer.inputs(step);
    const int most_tasks = batch.entries.count + (batch.rows.count - batch.entries.count) / plan.task_rows;
    const int count =
        most_tasks + static_cast<int>(std::min<std::size_t>(plan.wanted_pieces, most_tasks * most_segments));
    auto* pieces = step.at<Piece>(memory.pieces);
    auto* trails = step.at<Trail>(memory.trails);
    const Records results{step.at<float>(records), layout.heads, layout.dims};
    if (makes_plan) {
      plan_attention(step.stream, {batch, inputs.segmentation, plan.task_rows, plan.wanted_pieces, plan.partial_records,
                                   pieces, count, trails});
    }
    attend(step.stream, {inputs, {pieces, count}, sink_scores, results});
    finish_attention(step.stream, {trails, results, inputs.bits() != 16, step.rows(out)});
  };
}

}  // namespace quire::cuda
