#include "backend/cpu/cpu_backend.h"

#include <memory>

#include "backend/cpu/attention.h"
#include "backend/cpu/experts.h"
#include "backend/cpu/head_products.h"
#include "backend/cpu/latent_attention.h"
#include "backend/cpu/recurrence.h"
#include "base/error.h"
#include "base/memory.h"

namespace quire {
namespace cpu {
namespace {

/// Weights lie end to end in a few large mappings, which huge pages can cover.
class WeightArena {
 public:
  std::byte* allocate(std::size_t bytes) {
    bytes = round_up(bytes, std::size_t{64});
    if (chunks_.empty() || used_ + bytes > chunks_.back().size()) {
      chunks_.push_back(Mapping::anonymous(std::max(bytes, kChunkBytes)));
      used_ = 0;
    }
    total_ += bytes;
    return chunks_.back().data() + std::exchange(used_, used_ + bytes);
  }

  /// A copy of `values`, followed by zeros up to a whole panel.
  const float* keep(const std::vector<float>& values) {
    auto* kept = reinterpret_cast<float*>(allocate(padded_width(static_cast<int>(values.size())) * sizeof(float)));
    std::ranges::copy(values, kept);
    return kept;
  }

  std::size_t bytes() const { return total_; }

 private:
  static constexpr std::size_t kChunkBytes = std::size_t{512} << 20;

  std::vector<Mapping> chunks_;
  std::size_t used_ = 0;
  std::size_t total_ = 0;
};

/// The pool, and what works on it.
struct Cache {
  Pool pool;
  Attention attention;
  LatentAttention latent;
  Recurrence recurrence;

  Cache(const Kernels& kernels, ThreadPool& threads, KvLayout layout, std::size_t blocks)
      : pool(std::move(layout), blocks),
        attention(kernels, threads, pool),
        latent(kernels, threads, pool),
        recurrence(kernels, threads, pool) {}
};

/// Runs a step on the submitting thread and the pool's workers, so a step has retired by the time `submit` returns.
class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, const Kernels& kernels)
      : threads_(threads),
        kernels_(kernels),
        products_(kernels, threads_, matrices_),
        experts_(kernels, threads_, products_),
        heads_(threads_, products_) {}

  std::string describe() const override {
    return fmt::format("cpu ({}, {} thread{})", kernels_.name, threads_.size(), threads_.size() == 1 ? "" : "s");
  }

  MatrixId add_matrix(const MatrixSource& source) override {
    PackedMatrix& packed = matrices_.emplace_back(PackedMatrix::shaped_for(source));
    packed.data = arena_.allocate(packed.bytes());
    if (!source.bias.empty()) packed.bias = arena_.keep(source.bias);
    threads_.for_each(packed.panels(), 1, [&](int panel) { pack_panel(source, packed, panel); });
    return MatrixId(static_cast<int>(matrices_.size()) - 1);
  }

  VectorId add_vector(const std::vector<float>& values) override {
    vectors_.emplace_back(arena_.keep(values), values.size());
    return VectorId(static_cast<int>(vectors_.size()) - 1);
  }

  std::size_t weight_bytes() const override { return arena_.bytes(); }

  void prepare(Program program, KvLayout layout, const Capacity& capacity) override {
    program_ = std::move(program);
    cache_ = std::make_unique<Cache>(kernels_, threads_, std::move(layout), capacity.pool_blocks);
    for (const Buffer& buffer : program_.buffers) {
      const bool in_step = BufferId(static_cast<int>(buffers_.size())) == program_.logits;
      buffers_.push_back(Mapping::anonymous(in_step ? 0 : sizeof(float) * capacity.rows * padded_width(buffer.width)));
    }
  }

  Fence submit(const Step& step) override {
    const Duration start = system_clock().elapsed();
    Timing& timing = timings_.emplace_back(Timing{.fence = timings_.empty() ? Fence(0) : timings_.back().fence + 1});
    step_ = &step;
    attention_time_ = {};
    cache_->pool.copy_blocks(step.batch, threads_);
    for (const Operation& operation : program_.operations) {
      std::visit([this](const auto& one) { run(one); }, operation);
    }
    timing.measured = {system_clock().elapsed() - start, attention_time_};
    return timing.fence;
  }

  StepTiming wait(Fence fence) override {
    const auto timing = std::ranges::find(timings_, fence, &Timing::fence);
    check(timing != timings_.end(), "a fence is waited for once");
    const StepTiming measured = timing->measured;
    timings_.erase(timing);
    return measured;
  }

 private:
  struct Timing {
    Fence fence;
    StepTiming measured;
  };

  Rows rows(BufferId id) const {
    const Buffer& buffer = program_.buffers[id.value()];
    const Batch& batch = step_->batch;
    return {.data = id == program_.logits ? step_->logits : buffers_[id.value()].as<float>(),
            .count = buffer.rows == Buffer::Rows::tokens ? batch.rows() : static_cast<int>(batch.output_rows.size()),
            .width = buffer.width,
            .stride = static_cast<std::size_t>(padded_width(buffer.width))};
  }

  Rows rows(const View& view) const {
    const Rows whole = rows(view.buffer);
    return {whole.data + view.offset, whole.count, view.width, whole.stride};
  }

  const float* floats(std::optional<VectorId> id) const { return id ? vectors_[id->value()].data() : nullptr; }

  LatentAttention::Queries rows(const RowQueries& queries, float scale) const {
    return {rows(queries.plain), rows(queries.rotary), rows(queries.pinned_rotary.value_or(queries.rotary)), scale};
  }

  /// For the work that grows with the number of keys.
  template <typename Body>
  void time_as_attention(const Body& body) {
    const Duration start = system_clock().elapsed();
    body();
    attention_time_ += system_clock().elapsed() - start;
  }

  template <typename Body>
  void for_each_row(const Rows& out, const Body& body) {
    threads_.for_each(out.count, out.grain(), [&](int row) { body(row, out[row]); });
  }

  void run(const op::Embed& embed) {
    const PackedMatrix& table = matrices_[embed.table.value()];
    for_each_row(rows(embed.out), [&](int row, float* out) {
      unpack_row(table, step_->batch.tokens[row], out);
      for (int column = 0; column < table.columns; ++column) out[column] *= embed.scale;
    });
  }

  void run(const op::Norm& norm) {
    const Rows in = rows(norm.in);
    const std::span<const float> weight = vectors_[norm.weight.value()];
    const int width = static_cast<int>(weight.size());
    for_each_row(rows(norm.out), [&](int row, float* out) {
      for (int at = 0; at < in.width; at += width) {
        kernels_.normalize(in[row] + at, weight.data(), width, norm.epsilon, out + at);
      }
    });
  }

  void run(const op::MatMul& product) {
    const Rows in = rows(product.in);
    const Products::Job job{.matrix = product.weight, .count = in.count};
    products_.multiply({&job, 1}, in, rows(product.out), {.accumulate = product.accumulate});
  }

  void run(const op::GatedMatMul& product) {
    const Rows in = rows(product.in);
    const Products::Job job{.matrix = product.up, .gate = product.gate, .count = in.count};
    products_.multiply({&job, 1}, in, rows(product.out), {.gating = product.gating});
  }

  void run(const op::Experts& experts) {
    experts_.run(experts,
                 {rows(experts.in), rows(experts.scores), floats(experts.routing.bias), floats(experts.routing.scales)},
                 rows(experts.out));
  }

  void run(const op::LayerNorm& norm) {
    const Rows in = rows(norm.in);
    for_each_row(rows(norm.out), [&](int row, float* out) {
      kernels_.layer_norm(in[row], floats(norm.weight), floats(norm.bias), in.width, norm.epsilon, out);
    });
  }

  void run(const op::HeadMatMul& product) { heads_.run(product.weights, rows(product.in), rows(product.out)); }

  void run(const op::Multiply& multiply) {
    const Rows gate = rows(multiply.gate);
    const Rows values = rows(multiply.values);
    for_each_row(rows(multiply.out), [&](int row, float* out) {
      if (gate.width == values.width)
        return kernels_.activate(gate[row], multiply.activation, values[row], gate.width, out);
      float factor = 0;
      kernels_.activate(gate[row], multiply.activation, nullptr, 1, &factor);
      for (int column = 0; column < values.width; ++column) out[column] = values[row][column] * factor;
    });
  }

  void run(const op::Scale& scale) {
    const Rows all = rows(scale.values);
    for_each_row(all, [&](int /*row*/, float* values) {
      for (int column = 0; column < all.width; ++column) values[column] *= scale.factor;
    });
  }

  void run(const op::SoftCap& cap) {
    const Rows all = rows(cap.values);
    for_each_row(all, [&](int /*row*/, float* values) { kernels_.soft_cap(values, cap.cap, all.width); });
  }

  void run(const op::Add& add) {
    const Rows in = rows(add.in);
    for_each_row(rows(add.out), [&](int row, float* out) { kernels_.add_scaled(in[row], 1, in.width, out); });
  }

  void run(const op::Rotate& rotate) {
    const Rows in = rows(rotate.in);
    const std::vector<float>& table = step_->rotations[rotate.table];
    for_each_row(rows(rotate.out), [&](int row, float* out) {
      for (int at = 0; at < in.width; at += rotate.head_dim) {
        if (out != in[row]) std::copy_n(in[row] + at, rotate.head_dim, out + at);
        kernels_.rotate(in[row] + at, table.data() + row * rotate.rotary_dim, rotate.rotary_dim, out + at);
      }
    });
  }

  void run(const op::StoreKv& store) {
    cache_->attention.store(step_->batch, store.layer, rows(store.keys), rows(store.values));
  }

  void run(const op::Attend& attend) {
    const Attention::Inputs inputs{.queries = rows(attend.queries),
                                   .pinned_queries = rows(attend.pinned_queries.value_or(attend.queries)),
                                   .scale = attend.scale,
                                   .sinks = floats(attend.sinks)};
    time_as_attention([&] { cache_->attention.attend(step_->batch, attend.layer, inputs, rows(attend.out)); });
  }

  void run(const op::StoreRow& store) {
    cache_->latent.store(step_->batch, store.layer, rows(store.plain), rows(store.rotary));
  }

  void run(const op::ChooseRows& choose) {
    time_as_attention([&] {
      cache_->latent.choose(step_->batch, choose.layer, rows(choose.queries, 1), rows(choose.weights),
                            rows(choose.out));
    });
  }

  void run(const op::AttendRows& attend) {
    const std::optional<Rows> chosen = attend.chosen ? std::optional(rows(*attend.chosen)) : std::nullopt;
    time_as_attention([&] {
      cache_->latent.attend(step_->batch, attend.layer, rows(attend.queries, attend.scale), chosen, rows(attend.out));
    });
  }

  void run(const op::Convolve& convolve) {
    cache_->recurrence.convolve(step_->batch, convolve, rows(convolve.in), vectors_[convolve.weights.value()],
                                floats(convolve.bias), rows(convolve.out));
  }

  void run(const op::DeltaRule& rule) {
    cache_->recurrence.delta_rule(step_->batch, rule,
                                  {rows(rule.queries), rows(rule.keys), rows(rule.values), rows(rule.times),
                                   rows(rule.strengths), floats(rule.rates), floats(rule.time_bias)},
                                  rows(rule.out));
  }

  void run(const op::SelectOutputs& select) {
    const Rows in = rows(select.in);
    for_each_row(rows(select.out),
                 [&](int row, float* out) { std::copy_n(in[step_->batch.output_rows[row]], in.width, out); });
  }

  ThreadPool threads_;
  const Kernels& kernels_;
  WeightArena arena_;
  std::vector<PackedMatrix> matrices_;
  std::vector<std::span<const float>> vectors_;
  Products products_;
  Experts experts_;
  HeadProducts heads_;
  std::unique_ptr<Cache> cache_;
  Program program_;
  std::vector<Mapping> buffers_;

  const Step* step_ = nullptr;  ///< The one being run.
  Duration attention_time_{};
  std::vector<Timing> timings_;  ///< Of steps that have not been waited for.
};

}  // namespace
}  // namespace cpu

std::size_t cpu_matrix_bytes(const MatrixSource& source) {
  const cpu::PackedMatrix matrix = cpu::PackedMatrix::shaped_for(source);
  return round_up(matrix.bytes(), std::size_t{64}) +
         (source.bias.empty() ? 0 : sizeof(float) * padded_width(matrix.rows));
}

std::unique_ptr<Backend> make_cpu_backend(int threads, std::string_view kernels) {
  std::string names;
  for (const cpu::Kernels* set : cpu::supported_kernels()) {
    if (kernels.empty() || set->name == kernels) return std::make_unique<cpu::CpuBackend>(threads, *set);
    names += fmt::format("{}{}", names.empty() ? "" : ", ", set->name);
  }
  fail(ErrorKind::bad_setting, "this processor cannot run the '{}' kernels; it has {}", kernels, names);
}

}  // namespace quire
