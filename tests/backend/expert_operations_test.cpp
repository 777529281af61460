// Products that are their own gates, and experts that take their columns in orders of their own, on every backend.

#include "backend/rig.h"

namespace quire::testing {
namespace {

constexpr int kExpertTokens = 19;
constexpr int kExpertColumns = 70;
constexpr int kExpertInner = 45;

Floats squared_relu_of(const Table& up, const Floats& in) {
  Floats hidden;
  for (const Floats& row : up) hidden.push_back(std::pow(std::max(dot(row, in), 0.0), 2));
  return hidden;
}

/// The same weights, for an input whose columns come in `order`.
Table for_inputs_in(const Floats& order, Table rows) {
  for (Floats& row : rows) {
    const Floats before = row;
    std::ranges::transform(order, row.begin(), [&](float column) { return before[static_cast<int>(column)]; });
  }
  return rows;
}

TEST_P(Operations, AMatrixThatIsItsOwnGateGivesTheSquareOfItsRelu) {
  const Table in = random_table(kExpertTokens, kExpertColumns, 1);
  const Table up = random_table(kExpertInner, kExpertColumns, 2, 0.3F);
  Rig rig(GetParam());
  const MatrixId matrix = rig.matrix(up);
  const BufferId out = rig.buffer(kExpertInner);
  rig.add(op::GatedMatMul{rig.input(in), matrix, matrix, {Gating::Kind::relu}, out});
  rig.prepare(out);
  expect_near(rig.run_exactly(kExpertTokens), 1e-4 + tensor_core_error(GetParam(), 32),
              [&](int row, int column) { return squared_relu_of(up, in[row])[column]; });
}

/// Both experts score the same, so a row's result is the mean of theirs.
TEST_P(Operations, ExpertsWithoutGatesMayTakeTheirColumnsInAnyOrder) {
  const Table in = random_table(kExpertTokens, kExpertColumns, 1);
  const std::array ups{random_table(kExpertInner, kExpertColumns, 2, 0.3F),
                       random_table(kExpertInner, kExpertColumns, 3, 0.3F)};
  const std::array downs{random_table(20, kExpertInner, 4, 0.3F), random_table(20, kExpertInner, 5, 0.3F)};
  for (const auto& [orders_in, orders_inner] : {std::pair{false, false}, {true, false}, {false, true}, {true, true}}) {
    SCOPED_TRACE(::testing::Message() << orders_in << orders_inner);
    Rig rig(GetParam());
    op::Experts experts{.in = rig.input(in),
                        .scores = rig.input(Table(kExpertTokens, Floats(2))),
                        .routing = {2},
                        .inner = kExpertInner,
                        .gating = {Gating::Kind::relu},
                        .out = rig.buffer(20)};
    for (unsigned number = 0; number < 2; ++number) {
      const auto add_matrix = [&](const Table& rows, bool is_ordered, std::optional<VectorId>& kept) {
        if (!is_ordered) return rig.matrix(rows);
        const Floats order = random_order(rows.front().size(), number);
        kept = rig.backend->add_vector(order);
        return rig.matrix(for_inputs_in(order, rows));
      };
      op::Experts::Expert& expert = experts.experts.emplace_back();
      expert.gate = expert.up = add_matrix(ups[number], orders_in, expert.in_order);
      expert.down = add_matrix(downs[number], orders_inner, expert.inner_order);
    }
    rig.add(experts);
    rig.prepare(experts.out);
    expect_near(rig.run_exactly(kExpertTokens), 1e-4 + tensor_core_error(GetParam(), 64), [&](int row, int column) {
      const auto of = [&](int expert) { return dot(downs[expert][column], squared_relu_of(ups[expert], in[row])); };
      return (of(0) + of(1)) / 2;
    });
  }
}

}  // namespace
}  // namespace quire::testing
