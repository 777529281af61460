#include "executor/operands.h"

namespace quire {
namespace {

class OperandLister {
 public:
  Operands found;

  void operator()(op::Embed& one) { list(one.out, one.table); }
  void operator()(op::Norm& one) { list(one.out, one.in, one.weight); }
  void operator()(op::LayerNorm& one) { list(one.out, one.in, one.weight, one.bias); }
  void operator()(op::MatMul& one) { list(one.out, one.in, one.weight, Keeps{one.accumulate}); }
  void operator()(op::GatedMatMul& one) { list(one.out, one.in, one.gate, one.up); }
  void operator()(op::LowRank& one) { list(one.out, one.in, one.weights, Keeps{}); }
  void operator()(op::HeadMatMul& one) { list(one.out, one.in, one.weights); }
  void operator()(op::Gather& one) { list(one.out, one.in, one.order); }
  void operator()(op::Multiply& one) { list(one.out, one.gate, one.values); }
  void operator()(op::Activate& one) { list(one.values, Keeps{}); }
  void operator()(op::Scale& one) { list(one.values, Keeps{}); }
  void operator()(op::SoftCap& one) { list(one.values, Keeps{}); }
  void operator()(op::Clamp& one) { list(one.out, one.in); }
  void operator()(op::Standardize& one) { list(one.values, one.means, one.scales, Keeps{}); }
  void operator()(op::Add& one) { list(one.out, one.in, Keeps{}); }
  void operator()(op::Rotate& one) { list(one.out, one.in); }
  void operator()(op::StoreKv& one) { add_all(KvLayer{one.layer}, one.keys, one.values); }
  void operator()(op::Attend& one) { list(one.out, KvLayer{one.layer}, one.queries, one.pinned_queries, one.sinks); }
  void operator()(op::StoreRow& one) { add_all(KvLayer{one.layer}, one.plain, one.rotary); }
  void operator()(op::ChooseRows& one) { list(one.out, KvLayer{one.layer}, one.queries, one.weights); }
  void operator()(op::AttendRows& one) { list(one.out, KvLayer{one.layer}, one.queries, one.chosen); }
  void operator()(op::Convolve& one) { list(one.out, State{one.state}, one.in, one.weights, one.bias); }
  void operator()(op::AddBlend& one) { list(one.out, one.table, Keeps{}); }
  void operator()(op::StorePatches& one) { add_all(one.keys, one.values); }
  void operator()(op::AttendPatches& one) { list(one.out, one.queries); }
  void operator()(op::MergePatches& one) { list(one.out, one.in); }
  void operator()(op::PoolPatches& one) { list(one.out, one.in); }
  void operator()(op::TakeFeatures& one) { list(one.out, Keeps{}); }
  void operator()(op::SelectOutputs& one) { list(one.out, one.in); }

  void operator()(op::DeltaRule& one) {
    list(one.out, State{one.state}, one.queries, one.keys, one.values, one.times, one.strengths, one.rates,
         one.time_bias);
  }

  void operator()(op::SelectiveScan& one) {
    list(one.out, State{one.state}, one.queries, one.keys, one.values, one.times, one.rates, one.time_bias, one.skips);
  }

  void operator()(op::Experts& one) {
    list(one.out, one.in, one.scores, one.routing.scales, one.routing.bias, one.experts, Keeps{one.accumulate});
  }

 private:
  struct Keeps {
    bool values = true;
  };
  struct KvLayer {
    int number;
  };
  struct State {
    int number;
  };

  static Operands::Columns columns(BufferId& buffer) { return {&buffer}; }
  static Operands::Columns columns(ColumnSlice& slice) { return {&slice.buffer, slice.offset, slice.width}; }

  void list(auto& written, auto&&... others) {
    found.writes = columns(written);
    add_all(others...);
  }

  void add_all(auto&&... operands) { (add(operands), ...); }

  void add(BufferId& buffer) { found.reads.push_back(columns(buffer)); }
  void add(ColumnSlice& slice) { found.reads.push_back(columns(slice)); }
  void add(MatrixId& matrix) { found.matrices.push_back(&matrix); }
  void add(VectorId& vector) { found.vectors.push_back(&vector); }
  void add(Keeps keeps) { found.keeps_values = keeps.values; }
  void add(KvLayer layer) { found.layer = layer.number; }
  void add(State state) { found.state = state.number; }
  void add(RowQueries& queries) { add_all(queries.plain, queries.rotary, queries.pinned_rotary); }
  void add(op::Experts::Expert& one) { add_all(one.gate, one.up, one.down, one.in_order, one.inner_order); }

  template <typename Operand>
  void add(std::optional<Operand>& operand) {
    if (operand) add(*operand);
  }

  template <typename Operand>
  void add(std::vector<Operand>& operands) {
    for (Operand& operand : operands) add(operand);
  }
};

}  // namespace

Operands operands_of(Operation& operation) {
  OperandLister lister;
  std::visit(lister, operation);
  return std::move(lister.found);
}

}  // namespace quire
