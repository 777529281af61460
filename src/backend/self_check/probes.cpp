#include "backend/self_check/probes.h"

#include <ranges>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "backend/self_check/probe_draft.h"

namespace quire::probing {
namespace {

constexpr int kFirstProbeColumns = 64;
constexpr int kMostResultColumns = 1024;

// So short that a probe's few tokens pass them.
constexpr int kLongestWindow = 40;
constexpr KvBound kShortBound{50, 4, 25};

/// For the probe of an encoder that has no heads of its own.
constexpr LayerState kSmallHead{1, 16};

bool is_row_pass(const Operation& operation) {
  return is_any<op::Norm, op::LayerNorm, op::Rotate>(operation);
}

/// Whether a backend may fuse it with what follows, or what follows needs it.
bool leads_in(const Operation& operation) {
  return is_row_pass(operation) || is_any<op::GatedMatMul, op::StoreKv>(operation);
}

/// These are checked through attention, the encoder's probe and the gathering of results.
bool needs_no_probe(const Operation& operation) {
  return is_any<op::StoreKv, op::AddBlend, op::StorePatches, op::AttendPatches, op::MergePatches, op::PoolPatches,
                op::TakeFeatures, op::SelectOutputs>(operation);
}

class ProbeBuilder {
 public:
  explicit ProbeBuilder(const ModelShape& model)
      : model_(model), results_(made_.add_buffer(0)), ones_(made_.add_buffer(1)) {
    made_.add(op::Embed{kOnesTable, 1, ones_});
    keep_result({"the check's own inputs (Embed, Multiply, SelectOutputs)"},
                made_.whole(made_.add_input(kFirstProbeColumns)));
  }

  void add_probes(std::span<const Operation> operations) {
    for (std::size_t last = 0; last < operations.size(); ++last) {
      if (needs_no_probe(operations[last])) continue;
      std::size_t first = last;
      while (!is_row_pass(operations[last]) && first > 0 && leads_in(operations[first - 1])) --first;
      add_probe(operations.subspan(first, last + 1 - first));
      if (const auto* mixture = std::get_if<op::Experts>(&operations[last])) add_crowded_probe(*mixture);
    }
  }

  /// Two stages, in which the pixels serve as queries, keys and values, over the tile and within windows.
  void add_encoder_probe(const EncoderProgram& encoder) {
    const LayerState& attention = encoder.attends() ? encoder.attention : kSmallHead;
    const bool pools = std::ranges::any_of(std::views::join(encoder.stages), is_any<op::PoolPatches>);
    const LayerState heads{std::min(attention.kv_heads, 2), attention.head_dim};
    const int width = heads.kv_heads * heads.head_dim;
    const BufferId pixels = made_.add_buffer(width, Buffer::Rows::patches);
    const BufferId hidden = made_.add_buffer(width, Buffer::Rows::tile_patches);
    const BufferId attended = made_.add_buffer(width, Buffer::Rows::patches);
    const BufferId nearby = made_.add_buffer(width, Buffer::Rows::patches);
    const BufferId features = made_.add_buffer(pools ? width : kTokenPatches * width, Buffer::Rows::tile_merged);
    made_.program.encoder = {
        .token_patches = kTokenPatches,
        .piece_tokens = kTileTokens,
        .attention = heads,
        .pixels = pixels,
        .stages = {{op::Multiply{made_.whole(pixels), Activation::none, made_.whole(pixels), made_.whole(hidden)},
                    op::AddBlend{made_.input_table(width), hidden},
                    op::StorePatches{made_.whole(hidden), made_.whole(pixels)}},
                   {op::AttendPatches{made_.whole(hidden), score_scale(heads.head_dim), attended},
                    op::AttendPatches{made_.whole(hidden), score_scale(heads.head_dim), nearby, true},
                    op::Add{nearby, attended},
                    pools ? Operation(op::PoolPatches{attended, features}) : op::MergePatches{attended, features}}},
        .features = {features}};
    const BufferId out = made_.add_input(made_.whole(features).width);
    made_.add(op::TakeFeatures{0, out});
    keep_result({fmt::format("AddBlend + StorePatches + AttendPatches (heads of {}) + {} + TakeFeatures",
                             heads.head_dim, pools ? "PoolPatches" : "MergePatches"),
                 true},
                made_.whole(out));
  }

  ProbeProgram finish() && {
    made_.program.logits = made_.add_buffer(made_.whole(results_).width, Buffer::Rows::outputs);
    made_.add(op::SelectOutputs{results_, made_.program.logits});
    std::vector<LayerState> layers;
    int bits = 16;
    KvBound bound;
    for (const KvGroup& group : model_.layout.groups) {
      const bool is_latent = group.kv_heads == 0;
      const int window = group.attention_span.window;
      layers.push_back({group.kv_heads, is_latent ? group.rows.value_dim : group.format.head_dim,
                        window == kUnlimited ? window : std::min(window, kLongestWindow), group.rows.key_only_dim,
                        group.bidirectional});
      bits = is_latent ? group.rows.bits : group.format.bits;
      if (group.attention_span.bound.limited()) bound = kShortBound;
    }
    made_.layout = KvLayout::plan(layers, bits, bound, made_.states);
    return std::move(made_);
  }

 private:
  /// With so few experts, each gets as many tokens as it would from a long prompt.
  void add_crowded_probe(op::Experts mixture) {
    const std::size_t few = 3 * static_cast<std::size_t>(mixture.routing.chosen);
    if (mixture.experts.size() <= 2 * few) return;
    mixture.experts.resize(few);
    mixture.routing.groups = mixture.routing.chosen_groups = 1;
    add_probe(std::array{Operation(std::move(mixture))});
  }

  /// Most probes repeat one of an earlier layer, and are taken back.
  void add_probe(std::span<const Operation> originals) {
    Program& program = made_.program;
    const auto [buffers, operations, matrices, vectors, states] =
        std::tuple(program.buffers.size(), program.operations.size(), made_.matrices.size(), made_.vectors.size(),
                   made_.states.size());
    ProbeDraft draft = draft_probe(originals, model_, made_);
    if (seen_.insert(draft.signature).second) {
      std::ranges::move(draft.operations, std::back_inserter(program.operations));
      return keep_result(draft.probe, draft.result);
    }
    program.buffers.resize(buffers);
    program.operations.resize(operations);
    made_.matrices.resize(matrices);
    made_.vectors.resize(vectors);
    made_.states.resize(states);
  }

  void keep_result(Probe probe, ColumnSlice result) {
    int& used = made_.program.buffers[results_.value()].width;
    probe.columns = std::min(result.width, kMostResultColumns);
    probe.first_column = std::exchange(used, used + probe.columns);
    made_.add(op::Multiply{made_.whole(ones_),
                           Activation::none,
                           {result.buffer, result.offset + result.width - probe.columns, probe.columns},
                           {results_, probe.first_column, probe.columns}});
    made_.probes.push_back(std::move(probe));
  }

  const ModelShape& model_;
  ProbeProgram made_;
  BufferId results_;
  BufferId ones_;
  std::set<std::string> seen_;
};

}  // namespace

ProbeProgram plan_probes(const ModelShape& model) {
  ProbeBuilder builder(model);
  builder.add_probes(model.program.operations);
  builder.add_probes(model.program.draft);
  if (const std::optional<EncoderProgram>& encoder = model.program.encoder) {
    for (const std::vector<Operation>& stage : encoder->stages) builder.add_probes(stage);
    builder.add_encoder_probe(*encoder);
  }
  return std::move(builder).finish();
}

}  // namespace quire::probing
