#include "backend/vulkan/workspace_plan.h"

#include <algorithm>

#include "backend/packing.h"

namespace quire::vulkan {
namespace {

/// More room for partial results would only make longer waves.
constexpr std::size_t kUsualPartialFloats = std::size_t{16} << 20;

/// Of a CodedBlock in coded.glsl.
constexpr std::size_t kCodedBlockWords = 12;

/// Makes room for the scratch of each operation that it is shown.
class ScratchPlanner {
 public:
  ScratchPlanner(const Workload& workload, std::size_t most_buffer_bytes, WorkspacePlan& plan)
      : workload_(workload), most_buffer_floats_(most_buffer_bytes / sizeof(float)), plan_(plan) {}

  void add_all(const std::vector<Operation>& operations) {
    for (const Operation& operation : operations) std::visit([this](const auto& one) { add(one); }, operation);
  }

 private:
  void reserve(Scratch kind, std::size_t words) {
    std::size_t& bytes = plan_.scratch_bytes[static_cast<int>(kind)];
    bytes = std::max(bytes, words * sizeof(float));
  }

  void reserve_quantized(std::size_t rows, int columns) {
    reserve(Scratch::quantized, rows * divide_up(columns, kBlockColumns) * kCodedBlockWords);
  }

  void reserve_queries(const PagedLayer& layer, const Queries& queries) {
    const std::size_t floats = workload_.most_rows(queries.second.buffer) * layer.heads_in(queries) * layer.dims();
    reserve(Scratch::queries, floats);
    if (queries.pinned_second) reserve(Scratch::pinned_queries, floats);
  }

  void reserve_attention(const Attention& attention) {
    const PagedLayer layer(workload_, attention.layer, attention.windowed);
    const AttentionShape shape = layer.shape_of(attention, workload_);
    if (std::ranges::count(plan_.shapes, shape) == 0) plan_.shapes.push_back(shape);
    reserve_queries(layer, attention.queries);

    // Pinned and recent keys each start and end inside a segment, and a chosen list is gone through for both.
    const std::size_t segments =
        std::max(layer.most_keys() / kSegmentKeys + 4, 2 * divide_up(shape.chosen, kSegmentKeys));
    const std::size_t for_one_row = segments * shape.partial_floats;
    const std::size_t for_all_rows = for_one_row * workload_.most_rows(attention.out);
    reserve(Scratch::partials,
            std::max(for_one_row, std::min({for_all_rows, kUsualPartialFloats, most_buffer_floats_})));
  }

  void add(const op::MatMul& product) { reserve_quantized(rows(product.out), workload_.width(product.in)); }
  void add(const op::GatedMatMul& product) { reserve_quantized(rows(product.out), workload_.width(product.in)); }

  void add(const op::HeadMatMul& product) {
    const int heads = static_cast<int>(product.weights.size());
    reserve_quantized(rows(product.out) * heads, product.in.width / heads);
  }

  void add(const op::Experts& experts) {
    const std::size_t visits = rows(experts.out) * experts.routing.chosen;
    for (const Scratch kind : {Scratch::experts, Scratch::expert_weights, Scratch::visits}) reserve(kind, visits);
    reserve(Scratch::tiles, 3 * visits);
    reserve(Scratch::expert_inner, visits * padded_width(experts.inner));
    reserve(Scratch::expert_results, visits * padded_width(workload_.width(experts.out)));

    const op::Experts::Expert& first = experts.experts.front();
    const int columns = workload_.width(experts.in);
    reserve_quantized(first.in_order ? visits : rows(experts.out), columns);
    reserve_quantized(visits, experts.inner);
    if (first.in_order) reserve(Scratch::expert_reordered, visits * padded_width(columns));
    if (first.inner_order) reserve(Scratch::expert_reordered, visits * padded_width(experts.inner));
  }

  void add(const op::Attend& heads) { reserve_attention(Attention(heads)); }
  void add(const op::AttendRows& latent) { reserve_attention(Attention(latent)); }
  void add(const op::AttendPatches& patches) { reserve_attention(Attention(patches)); }

  void add(const op::ChooseRows& choose) {
    const PagedLayer layer(workload_, choose.layer);
    reserve_queries(layer, queries_of(choose.queries));
    reserve(Scratch::partials, layer.most_keys());
  }

  void add(const op::DeltaRule& rule) { reserve(Scratch::gates, rows(rule.out) * 2 * rule.times.width); }
  void add(const op::SelectiveScan& scan) { reserve(Scratch::gates, rows(scan.out) * 2 * scan.times.width); }

  template <typename Other>
  void add(const Other& /*operation*/) {}

  std::size_t rows(BufferId buffer) const { return workload_.most_rows(buffer); }

  const Workload& workload_;
  std::size_t most_buffer_floats_;
  WorkspacePlan& plan_;
};

}  // namespace

WorkspacePlan WorkspacePlan::of(const Workload& workload, std::size_t most_buffer_bytes) {
  const std::optional<EncoderProgram>& encoder = workload.program.encoder;
  WorkspacePlan plan;
  for (int number = 0; number < std::ssize(workload.program.buffers); ++number) {
    const BufferId id(number);
    const std::size_t rows = encoder && encoder->pixels == id ? 0 : workload.most_rows(id);
    plan.buffer_bytes.push_back(sizeof(float) * rows * padded_width(workload.width(id)));
  }
  ScratchPlanner scratch(workload, most_buffer_bytes, plan);
  scratch.add_all(workload.program.operations);
  scratch.add_all(workload.program.draft);
  if (!encoder) return plan;
  for (const std::vector<Operation>& stage : encoder->stages) scratch.add_all(stage);
  if (!encoder->attends()) return plan;
  const std::size_t pages = pages_before(TokenIndex(workload.capacity.tile_tokens * encoder->token_patches));
  plan.patches = {.blocks = pages, .block_bytes = patch_layout(*encoder).block_bytes, .words = pages};
  return plan;
}

std::size_t WorkspacePlan::bytes() const {
  std::size_t total = Arena::kLeastSpareBytes + patches.bytes();
  for (const std::size_t buffer : buffer_bytes) total += Arena::room_for(buffer);
  for (const std::size_t kind : scratch_bytes) total += Arena::room_for(kind);
  return total;
}

}  // namespace quire::vulkan
