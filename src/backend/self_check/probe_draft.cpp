#include "backend/self_check/probe_draft.h"

#include <fmt/format.h>

#include "backend/low_rank.h"
#include "backend/self_check/random_weights.h"
#include "base/error.h"

namespace quire::probing {
namespace {

/// The most rows of a matrix. A K-quant's span, since one product's outputs may be the columns of the next.
constexpr int kMostOutputs = 256;
constexpr int kDistinctMatrices = 3;  ///< Experts and heads take these by turns.
constexpr int kMostChosenRows = 24;   ///< So that the indexer has to choose among a probe's few tokens.

class ProbeDrafter {
 public:
  ProbeDrafter(const ModelShape& model, ProbeProgram& made) : model_(model), made_(made) {}

  ProbeDraft draft(std::vector<Operation> operations) {
    ColumnSlice result;
    for (Operation& operation : operations) result = std::visit([this](auto& one) { return adopt(one); }, operation);
    return {probe_, probe_.name + details_, std::move(operations), result};
  }

 private:
  void name(std::string_view operation) {
    probe_.name += fmt::format("{}{}", probe_.name.empty() ? "" : " + ", operation);
  }

  template <typename... Values>
  void note(Values... values) {
    ((details_ += fmt::format(" {}", static_cast<int>(values))), ...);
  }

  // Each `bind` turns an operand of the model's into one of the probe's.

  enum class Use { read, overwrite };

  ColumnSlice bind(BufferId& id, Use use = Use::read) {
    const int width = model_.program.buffers[id.value()].width;
    const auto [own, is_new] = buffers_.try_emplace(id);
    if (is_new) own->second = use == Use::read ? made_.add_input(width) : made_.add_buffer(width);
    note(width, is_new);
    return made_.whole(id = own->second);
  }

  /// Gives the buffer a new one that is narrow, whatever it had before.
  ColumnSlice bind_narrow(BufferId& id, Use use) {
    const int width = std::min(model_.program.buffers[id.value()].width, kMostOutputs);
    note(width, use);
    BufferId& own = buffers_[id];
    return made_.whole(id = own = use == Use::read ? made_.add_input(width) : made_.add_buffer(width));
  }

  ColumnSlice bind(ColumnSlice& slice, Use use = Use::read) {
    slice.width = std::min(slice.width, bind(slice.buffer, use).width);
    note(slice.offset % 4, slice.width);
    return slice;
  }

  /// A vector keeps its meaning, such as a rate's sign, but no value that would magnify rounding.
  void bind(VectorId& id) {
    std::vector<float>& values = made_.vectors.emplace_back(model_.weights.vector(id));
    float peak = 1;
    for (const float value : values) peak = std::max(peak, std::abs(value));
    for (float& value : values) value /= peak;
    note(values.size());
    id = VectorId(static_cast<int>(made_.vectors.size()) - 1);
  }

  /// Leaves out the columns that the probe does not have, and gives the number of the others.
  int bind_order(VectorId& id, int columns) {
    std::vector<float>& order = made_.vectors.emplace_back(model_.weights.vector(id));
    std::erase_if(order, [&](float column) { return column >= static_cast<float>(columns); });
    note(order.size());
    id = VectorId(static_cast<int>(made_.vectors.size()) - 1);
    return static_cast<int>(order.size());
  }

  void bind(RowQueries& queries) { bind_all(queries.plain, queries.rotary, queries.pinned_rotary); }

  template <typename Operand>
  void bind(std::optional<Operand>& operand) {
    note(operand.has_value());
    if (operand) bind(*operand);
  }

  template <typename... Operands>
  void bind_all(Operands&... operands) {
    (bind(operands), ...);
  }

  /// Gives the names of its formats.
  std::string bind(MatrixId& id, int rows, int columns) {
    const WeightCatalog::Matrix& original = model_.weights.matrix(id);
    id = made_.add_matrix({original.forms, rows, columns, original.has_bias, original.is_expert});
    note(original.has_bias);
    std::vector<std::string_view> formats;
    for (const auto [format, scaling] : original.forms) {
      note(format, scaling.type, scaling.columns);
      formats.push_back(name_of(format));
      probe_.has_float_sums |= !is_coded(format);
      probe_.has_codes |= is_coded(format);
    }
    return fmt::to_string(fmt::join(formats, " and "));
  }

  /// The two stay one matrix if they are.
  std::string bind_pair(MatrixId& gate, MatrixId& up, int rows, int columns) {
    const bool are_one = gate == up;
    std::string formats = bind(gate, rows, columns);
    note(are_one);
    if (are_one) {
      up = gate;
    } else {
      bind(up, rows, columns);
    }
    return formats;
  }

  /// The probes have one layer for each of the model's groups. Gives its description.
  std::string bind_layer(int& layer) {
    layer = model_.layout.layers[layer].group;
    note(layer);
    const KvGroup& group = model_.layout.groups[layer];
    probe_.has_codes |= (group.kv_heads == 0 ? group.rows.bits : group.format.bits) < 16;
    if (group.kv_heads == 0) return fmt::format("{}-bit rows of {}", group.rows.bits, group.rows.dims());
    return fmt::format("{}-bit heads of {}", group.format.bits, group.format.head_dim);
  }

  void bind_state(int& state) {
    const RecurrentPlace& place = model_.layout.recurrent[state];
    state = static_cast<int>(made_.states.size());
    made_.states.push_back({place.pieces, place.piece_bytes});
  }

  /// Random numbers would name no rows, so all probes share the buffer that the indexer fills.
  void bind_chosen(BufferId& id) {
    if (!made_.chosen)
      made_.chosen = made_.add_buffer(std::min(model_.program.buffers[id.value()].width, kMostChosenRows));
    id = *made_.chosen;
  }

  // Each of these makes an operation the probe's, and gives its result.

  ColumnSlice adopt(op::Embed& embed) {
    const ColumnSlice out = bind_narrow(embed.out, Use::overwrite);
    name(fmt::format("Embed ({})", bind(embed.table, kInputRows, out.width)));
    probe_.has_float_sums = probe_.has_codes = false;
    return out;
  }

  ColumnSlice adopt(op::Norm& norm) {
    name("Norm");
    bind_all(norm.in, norm.weight);
    return bind(norm.out, Use::overwrite);
  }

  ColumnSlice adopt(op::LayerNorm& norm) {
    name("LayerNorm");
    bind_all(norm.in, norm.weight, norm.bias);
    return bind(norm.out, Use::overwrite);
  }

  ColumnSlice adopt(op::MatMul& product) {
    const int columns = bind(product.in).width;
    const ColumnSlice out = bind_narrow(product.out, product.accumulate ? Use::read : Use::overwrite);
    name(fmt::format("MatMul ({})", bind(product.weight, out.width, columns)));
    return out;
  }

  ColumnSlice adopt(op::GatedMatMul& product) {
    const int columns = bind(product.in).width;
    const ColumnSlice out = bind_narrow(product.out, Use::overwrite);
    note(product.gating.kind);
    name(fmt::format("GatedMatMul ({})", bind_pair(product.gate, product.up, out.width, columns)));
    return out;
  }

  ColumnSlice adopt(op::LowRank& update) {
    name("LowRank");
    const int inputs = bind(update.in).width;
    update.out = {update.out.buffer, 0, std::min(update.out.width, kMostOutputs)};
    const ColumnSlice out = bind(update.out);
    RandomWeights random;
    std::vector<LowRankUpdate> updates;
    updates.reserve(kProbedRanks.size());
    for (const int rank : kProbedRanks) {
      updates.push_back(
          {rank, score_scale(inputs * rank), random.floats(rank * inputs), random.floats(rank * out.width)});
    }
    update.weights = VectorId(static_cast<int>(made_.vectors.size()));
    made_.vectors.push_back(pack_low_rank(updates, inputs, out.width));
    return out;
  }

  ColumnSlice adopt(op::HeadMatMul& product) {
    const WeightCatalog::Matrix& shape = model_.weights.matrix(product.weights.front());
    std::string formats;
    for (int head = 0; head < std::ssize(product.weights); ++head) {
      if (head < kDistinctMatrices) formats = bind(product.weights[head], shape.rows, shape.columns);
      product.weights[head] = product.weights[head % kDistinctMatrices];
    }
    name(fmt::format("HeadMatMul ({})", formats));
    bind(product.in);
    return bind(product.out, Use::overwrite);
  }

  ColumnSlice adopt(op::Experts& mixture) {
    const int columns = bind(mixture.in).width;
    bind_all(mixture.scores, mixture.routing.scales, mixture.routing.bias);
    const ColumnSlice out = bind_narrow(mixture.out, mixture.accumulate ? Use::read : Use::overwrite);
    mixture.inner = std::min(mixture.inner, kMostOutputs);
    note(mixture.gating.kind, mixture.routing.scoring, mixture.routing.chosen, mixture.experts.size());
    std::string formats;
    for (int index = 0; index < std::ssize(mixture.experts); ++index) {
      op::Experts::Expert& expert = mixture.experts[index];
      if (index < kDistinctMatrices) {
        formats = bind_pair(expert.gate, expert.up, mixture.inner, columns);
        if (expert.in_order) bind_order(*expert.in_order, columns);
        if (expert.inner_order) bind_order(*expert.inner_order, mixture.inner);
        formats += ", then " + bind(expert.down, out.width, mixture.inner);
      }
      expert = mixture.experts[index % kDistinctMatrices];
    }
    name(fmt::format("Experts ({})", formats));
    return out;
  }

  ColumnSlice adopt(op::Gather& gather) {
    name("Gather");
    gather.out.width = bind_order(gather.order, bind(gather.in).width);
    return bind(gather.out, Use::overwrite);
  }

  ColumnSlice adopt(op::Multiply& multiply) {
    name("Multiply");
    note(multiply.activation);
    bind_all(multiply.gate, multiply.values);
    return bind(multiply.out, Use::overwrite);
  }

  ColumnSlice adopt(op::Activate& activate) {
    name("Activate");
    note(activate.activation);
    return bind_narrow(activate.values, Use::read);
  }

  ColumnSlice adopt(op::Scale& scale) {
    name("Scale");
    return bind_narrow(scale.values, Use::read);
  }

  ColumnSlice adopt(op::SoftCap& cap) {
    name("SoftCap");
    return bind_narrow(cap.values, Use::read);
  }

  /// A model's own limits could lie beyond all of a probe's numbers.
  ColumnSlice adopt(op::Clamp& clamp) {
    name("Clamp");
    clamp.least = -0.5F;
    clamp.most = 0.25F;
    clamp.out.width = bind(clamp.in).width;
    return bind(clamp.out, Use::overwrite);
  }

  ColumnSlice adopt(op::Standardize& standardize) {
    name("Standardize");
    bind_all(standardize.means, standardize.scales);
    return bind(standardize.values);
  }

  ColumnSlice adopt(op::Add& sum) {
    name("Add");
    bind(sum.in);
    return bind(sum.out);
  }

  ColumnSlice adopt(op::Rotate& rotate) {
    name("Rotate");
    note(rotate.head_dim, rotate.table);
    const auto [table, is_new] = made_.rotary_tables.try_emplace(rotate.table, made_.rotary_dims.size());
    if (is_new) made_.rotary_dims.push_back(rotate.rotary_dim);
    rotate.table = table->second;
    bind(rotate.in);
    return bind(rotate.out, Use::overwrite);
  }

  ColumnSlice adopt(op::StoreKv& store) {
    name("StoreKv");
    bind_layer(store.layer);
    bind_all(store.keys, store.values);
    return store.keys;
  }

  ColumnSlice adopt(op::Attend& attend) {
    name(fmt::format("Attend ({})", bind_layer(attend.layer)));
    probe_.has_float_sums = true;
    attend.scale = score_scale(model_.layout.groups[attend.layer].format.head_dim);
    bind_all(attend.queries, attend.pinned_queries, attend.sinks);
    return bind(attend.out, Use::overwrite);
  }

  ColumnSlice adopt(op::StoreRow& store) {
    name("StoreRow");
    bind_layer(store.layer);
    bind_all(store.plain, store.rotary);
    return store.rotary;
  }

  ColumnSlice adopt(op::ChooseRows& choose) {
    name("ChooseRows");
    bind_layer(choose.layer);
    bind_all(choose.queries, choose.weights);
    bind_chosen(choose.out);
    return choose.queries.rotary;
  }

  /// What was stored and chosen shows only here.
  ColumnSlice adopt(op::AttendRows& attend) {
    name(fmt::format("StoreRow + {}AttendRows ({})", attend.chosen ? "ChooseRows + " : "", bind_layer(attend.layer)));
    probe_.has_float_sums = true;
    attend.scale = score_scale(model_.layout.groups[attend.layer].rows.dims());
    bind(attend.queries);
    probe_.has_indexer = attend.chosen.has_value();
    if (attend.chosen) bind_chosen(*attend.chosen);
    return bind(attend.out, Use::overwrite);
  }

  ColumnSlice adopt(op::Convolve& convolve) {
    name("Convolve");
    note(convolve.activation);
    bind_state(convolve.state);
    bind_all(convolve.in, convolve.weights, convolve.bias);
    return bind(convolve.out, Use::overwrite);
  }

  ColumnSlice adopt(op::DeltaRule& rule) {
    name("DeltaRule");
    bind_state(rule.state);
    bind_all(rule.queries, rule.keys, rule.values, rule.times, rule.strengths, rule.rates, rule.time_bias);
    return bind(rule.out, Use::overwrite);
  }

  ColumnSlice adopt(op::SelectiveScan& scan) {
    name("SelectiveScan");
    bind_state(scan.state);
    bind_all(scan.queries, scan.keys, scan.values, scan.times, scan.rates, scan.time_bias, scan.skips);
    return bind(scan.out, Use::overwrite);
  }

  template <typename Other>
  ColumnSlice adopt(Other& /*operation*/) {
    panic("every operation has a probe, or needs none");
  }

  const ModelShape& model_;
  ProbeProgram& made_;
  Probe probe_;
  std::string details_;
  std::map<BufferId, BufferId> buffers_;  ///< The probe's, for the model's.
};

}  // namespace

ProbeDraft draft_probe(std::span<const Operation> originals, const ModelShape& model, ProbeProgram& made) {
  return ProbeDrafter(model, made).draft({originals.begin(), originals.end()});
}

}  // namespace quire::probing
