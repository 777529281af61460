#include "backend/cpu/cpu_backend.h"

#include <memory>
#include <ranges>

#include <fmt/format.h>

#include "backend/cpu/adapters.h"
#include "backend/cpu/attention.h"
#include "backend/cpu/buffers.h"
#include "backend/cpu/encoder_tile.h"
#include "backend/cpu/experts.h"
#include "backend/cpu/head_products.h"
#include "backend/cpu/latent_attention.h"
#include "backend/cpu/pass_tail.h"
#include "backend/cpu/recurrence.h"
#include "backend/cpu/row_operations.h"
#include "backend/cpu/sampler.h"
#include "base/error.h"

namespace quire {
namespace cpu {
namespace {

/// The pool, and what works on it.
struct Cache {
  Pool pool;
  Attention attention;
  LatentAttention latent;
  Recurrence recurrence;

  Cache(const Kernels& kernels, ThreadPool& threads, KvLayout layout, const Capacity& capacity)
      : pool(std::move(layout), capacity),
        attention(kernels, threads, pool),
        latent(kernels, threads, pool),
        recurrence(kernels, threads, pool) {}
};

/// Works on the calling thread and the pool's workers, so each part of a step is done when its call returns.
class CpuBackend final : public Backend {
 public:
  CpuBackend(ThreadPool& threads, const Kernels& kernels, const HostWeightLimits& limits, Numerics numerics)
      : threads_(threads),
        kernels_(kernels),
        uses_bf16_(numerics == Numerics::native && kernels.round_to_bf16 != nullptr),
        weights_(threads, limits),
        products_(kernels, threads_, weights_),
        experts_(kernels, threads_, weights_, products_),
        heads_(threads_, products_) {}

  std::string describe() const override {
    return fmt::format("cpu ({}, {} thread{}{})", kernels_.name, threads_.size(), threads_.size() == 1 ? "" : "s",
                       uses_bf16_ ? ", native numerics" : "");
  }

  std::string numerics() const override {
    return fmt::format("{}{}", kPortableNumerics, uses_bf16_ ? " avx512 bf16" : "");
  }

  MatrixId add_matrix(const MatrixSource& source) override { return weights_.add_matrix(source); }
  VectorId add_vector(const std::vector<float>& values) override { return weights_.add_vector(values); }
  std::size_t weight_bytes() const override { return weights_.bytes(); }
  WeightUsage weight_usage() const override { return weights_.usage(); }
  bool load_more() override { return weights_.load_more(); }

  int steps_in_flight() const override { return 1; }

  void prepare(Program program, KvLayout layout, const Capacity& capacity, SuppressedTokens suppressed) override {
    program_ = std::move(program);
    tail_ = PassTail(program_.operations);
    draft_tail_ = PassTail(program_.draft);
    if (uses_bf16_ && !program_.has_indexer()) products_.use_bf16();
    weights_.prepare(program_);
    cache_ = std::make_unique<Cache>(kernels_, threads_, std::move(layout), capacity);
    buffers_ = std::make_unique<Buffers>(program_, capacity);
    sampler_.emplace(threads_, buffers_->whole(program_.logits).width, capacity, std::move(suppressed));
    if (!program_.encoder) return;
    std::vector<Rows> features;
    for (const BufferId set : program_.encoder->features) features.push_back(buffers_->whole(set));
    encoder_tile_ =
        std::make_unique<EncoderTile>(kernels_, threads_, cache_->pool, *program_.encoder, std::move(features));
  }

  void forward(const Step& step) override {
    const Duration start = system_clock().elapsed();
    const Batch& batch = step.batch;
    step_ = &step;
    timing_ = {};
    failure_.clear();
    cache_->pool.edit_tables(batch.edits);
    if (batch.piece) run(program_.encoder->stages[batch.piece->stage]);
    if (!batch.saves.empty()) encoder_tile_->save_features(batch);
    if (batch.piece) timing_.encoder = system_clock().elapsed() - start;
    cache_->pool.copy_blocks(batch, threads_);
    adapters_.group_rows(step.batch);
    for (const auto& [buffer, floats] : step.received) std::ranges::copy(floats, rows(buffer).data);
    if (batch.rows() > 0) batch.is_draft ? run_pass(program_.draft, draft_tail_) : run_pass(program_.operations, tail_);
    for (const auto& [buffer, floats] : step.passed_on) std::copy_n(rows(buffer).data, floats.size(), floats.data());
    logits_ = rows(program_.logits);
    weights_.end_step();
    timing_.total = system_clock().elapsed() - start;
  }

  void load_sampler(SequenceSlot slot, const SamplerState& state) override { sampler_->load(slot, state); }

  void sample(const SampleBatch& batch) override {
    check(!result_, "a step is sampled after the one before it has been waited for");
    result_ =
        failure_.empty() ? StepResult{sampler_->sample(batch, logits_), timing_} : StepResult{{}, timing_, failure_};
  }

  std::optional<StepResult> wait(Duration /*longest*/) override {
    check(result_.has_value(), "a step is waited for once, after it has been sampled");
    return std::exchange(result_, std::nullopt);
  }

  std::vector<float> read_logits() override { return {logits_[0], logits_[logits_.count]}; }

  bool read_blocks(std::span<const BlockBytes> blocks, char* to) override {
    for (const auto& [block, bytes] : blocks)
      std::memcpy(std::exchange(to, to + bytes), cache_->pool.block(block), bytes);
    return true;
  }

  bool write_blocks(std::span<const BlockBytes> blocks, const char* from) override {
    for (const auto& [block, bytes] : blocks) {
      std::memcpy(cache_->pool.block(block), std::exchange(from, from + bytes), bytes);
    }
    return true;
  }

 private:
  Rows rows(BufferId id) const { return buffers_->of_step(*step_, id); }
  Rows rows(const ColumnSlice& slice) const { return buffers_->of_step(*step_, slice); }

  const float* floats(std::optional<VectorId> id) const {
    return id ? weights_.vectors()[id->value()].data() : nullptr;
  }

  LatentAttention::Queries rows(const RowQueries& queries, float scale) const {
    return {rows(queries.plain), rows(queries.rotary), rows(queries.pinned_rotary.value_or(queries.rotary)), scale};
  }

  /// For the work that grows with the number of keys.
  template <typename Body>
  void time_as_attention(const Body& body) {
    const Duration start = system_clock().elapsed();
    body();
    timing_.attention += system_clock().elapsed() - start;
  }

  const EncoderPiece& piece() const {
    const std::optional<EncoderPiece>& piece = step_->batch.piece;
    if (!piece) panic("only the encoder works on patches");
    return *piece;
  }

  void run_pass(std::span<const Operation> operations, const PassTail& tail) {
    const Batch& batch = step_->batch;
    const auto has_all_rows = [&](BufferId id) { return program_.buffers[id.value()].rows == Buffer::Rows::tokens; };
    const bool needs_all = batch.output_rows.size() == batch.tokens.size() || has_all_rows(program_.logits) ||
                           std::ranges::any_of(step_->passed_on, has_all_rows, &HostRows::buffer);
    if (needs_all) return run(operations);
    if (batch.output_rows.empty()) return run(operations.first(tail.after_state));
    run(operations.first(tail.after_tokens));
    buffers_->keep_only_outputs(batch);
    run(operations.subspan(tail.after_tokens));
    buffers_->restore_rows();
  }

  void run(std::span<const Operation> operations) {
    try {
      while (failure_.empty() && !operations.empty()) operations = operations.subspan(run_next(operations));
    } catch (const Error& error) {
      failure_ = error.what();
    }
  }

  /// Runs a chain of row operations, with the product that follows it; or else one operation. Gives how many ran.
  std::size_t run_next(std::span<const Operation> operations) {
    if (std::holds_alternative<op::LowRank>(operations.front())) return run_updates(operations);
    const RowOperations row_operations(kernels_, *buffers_, weights_.vectors(), cache_->attention, *step_);
    const RowOperations::Chain chain = row_operations.chain(operations);
    const std::size_t length = chain.operations.size();
    if (length == 0) {
      std::visit([this](const auto& one) { run(one); }, operations.front());
      return 1;
    }
    const auto make_row = [&](int row) { row_operations.run(chain, row); };
    const auto joins = [&](const auto* product) {
      if (product == nullptr || rows(product->in).count != chain.rows) return false;
      run(*product, {.make_row = std::cref(make_row), .made_columns = chain.columns});
      return true;
    };
    const Operation* next = length < operations.size() ? &operations[length] : nullptr;
    if (joins(std::get_if<op::MatMul>(next)) || joins(std::get_if<op::GatedMatMul>(next))) return length + 1;
    threads_.for_each(chain.rows, Rows::grain_for(chain.columns), make_row);
    return length;
  }

  /// Runs the updates by adapters that `operations` starts with, and gives their number.
  std::size_t run_updates(std::span<const Operation> operations) {
    updates_.clear();
    for (const Operation& operation : operations) {
      const auto* update = std::get_if<op::LowRank>(&operation);
      if (update == nullptr) break;
      updates_.push_back({weights_.vectors()[update->weights.value()], rows(update->in), rows(update->out)});
    }
    adapters_.run(updates_);
    return updates_.size();
  }

  void run(const op::LowRank& /*update*/) { panic("updates run together"); }

  template <RowOperation Kind>
  void run(const Kind& /*operation*/) {
    panic("a row operation runs in a chain");
  }

  void run(const op::Embed& embed) {
    const Rows out = rows(embed.out);
    tokens_ = step_->batch.tokens;
    for (int row = 0; row < out.count; ++row) {
      if (tokens_[row] == kLastSampled) tokens_[row] = sampler_->last_token(RowToken(step_->batch, row).entry.slot);
    }
    weights_.read_rows(embed.table, tokens_, out);
    if (embed.scale == 1) return;
    threads_.for_each(out.count, out.grain(), [&](int row) {
      for (float& value : std::span(out[row], out.width)) value *= embed.scale;
    });
  }

  void run(const op::MatMul& product, Products::Options options = {}) {
    options.accumulate = product.accumulate;
    const Rows in = rows(product.in);
    const Products::Job job{.matrix = product.weight, .count = in.count};
    products_.multiply({&job, 1}, in, rows(product.out), options);
  }

  void run(const op::GatedMatMul& product, Products::Options options = {}) {
    options.gating = product.gating;
    const Rows in = rows(product.in);
    const Products::Job job{.matrix = product.up, .gate = product.gate, .count = in.count};
    products_.multiply({&job, 1}, in, rows(product.out), options);
  }

  void run(const op::Experts& experts) {
    experts_.run(experts,
                 {rows(experts.in), rows(experts.scores), floats(experts.routing.bias), floats(experts.routing.scales)},
                 rows(experts.out));
  }

  void run(const op::HeadMatMul& product) { heads_.run(product.weights, rows(product.in), rows(product.out)); }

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
    cache_->recurrence.convolve(step_->batch, convolve, rows(convolve.in), weights_.vectors()[convolve.weights.value()],
                                floats(convolve.bias), rows(convolve.out));
  }

  void run(const op::DeltaRule& rule) {
    cache_->recurrence.delta_rule(step_->batch, rule,
                                  {rows(rule.queries), rows(rule.keys), rows(rule.values), rows(rule.times),
                                   rows(rule.strengths), floats(rule.rates), floats(rule.time_bias)},
                                  rows(rule.out));
  }

  void run(const op::SelectiveScan& scan) {
    cache_->recurrence.selective_scan(step_->batch, scan,
                                      {rows(scan.queries), rows(scan.keys), rows(scan.values), rows(scan.times),
                                       floats(scan.rates), floats(scan.time_bias), floats(scan.skips)},
                                      rows(scan.out));
  }

  void run(const op::AddBlend& add) {
    const Rows out = rows(add.out);
    const Rows table_rows = Rows::in(blended_, threads_.size(), out.width);
    threads_.run(out.count, [&](int row, int thread) {
      const RowBlend& blend = step_->blends[row];
      for (std::size_t tap = 0; tap < blend.rows.size(); ++tap) {
        if (blend.weights[tap] == 0) continue;
        unpack_row(weights_.matrix(add.table), blend.rows[tap], table_rows[thread]);
        kernels_.add_scaled(table_rows[thread], blend.weights[tap], out.width, out[row]);
      }
    });
  }

  void run(const op::StorePatches& store) { encoder_tile_->store(piece(), rows(store.keys), rows(store.values)); }

  void run(const op::AttendPatches& attend) {
    const std::span<const TokenRange> windows = attend.windowed ? step_->windows : std::span<const TokenRange>();
    encoder_tile_->attend(piece(), rows(attend.queries), attend.scale, windows, rows(attend.out));
  }

  void run(const op::TakeFeatures& take) { encoder_tile_->take_features(step_->batch, take, rows(take.out)); }

  ThreadPool& threads_;
  const Kernels& kernels_;
  bool uses_bf16_;
  HostWeights weights_;
  Products products_;
  Experts experts_;
  HeadProducts heads_;
  Adapters adapters_{kernels_, threads_};
  std::vector<Adapters::Update> updates_;
  std::unique_ptr<Cache> cache_;
  Program program_;
  PassTail tail_;
  PassTail draft_tail_;
  std::unique_ptr<Buffers> buffers_;
  std::unique_ptr<EncoderTile> encoder_tile_;
  std::optional<Sampler> sampler_;
  std::vector<float> blended_;
  std::vector<TokenId> tokens_;

  const Step* step_ = nullptr;  ///< The one being run.
  Rows logits_;                 ///< Of the latest forward pass, as are the next two.
  StepTiming timing_;
  std::string failure_;
  std::optional<StepResult> result_;  ///< Until it has been waited for.
};

}  // namespace
}  // namespace cpu

std::size_t cpu_matrix_bytes(const MatrixSource& source) {
  const PackedMatrix matrix = PackedMatrix::shaped_for(source);
  return cpu::WeightArena::room_for(matrix.bytes()) +
         (source.bias.empty() ? 0 : sizeof(float) * padded_width(matrix.rows));
}

std::unique_ptr<Backend> make_cpu_backend(ThreadPool& threads, std::string_view kernels, const HostWeightLimits& limits,
                                          Numerics numerics) {
  const std::vector<const cpu::Kernels*> sets = cpu::supported_kernels();
  for (const cpu::Kernels* set : sets) {
    if (kernels.empty() || set->name == kernels)
      return std::make_unique<cpu::CpuBackend>(threads, *set, limits, numerics);
  }
  fail(ErrorKind::bad_setting, "this processor cannot run the '{}' kernels; it has {}", kernels,
       fmt::join(std::views::transform(sets, &cpu::Kernels::name), ", "));
}

}  // namespace quire
