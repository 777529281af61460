// The sampler's tokens and scores equal the CPU's, bit for bit.

#include "backend/random_sequences.h"

namespace quire::testing {
namespace {

using Sequence = SamplingRig::Sequence;

class TwoSamplers {
 public:
  TwoSamplers(const Table& table, int rows, const SuppressedTokens& suppressed = {})
      : cpu("cpu", table, suppressed, rows), cuda("cuda", table, suppressed, rows) {}

  /// Compares the rows that count, and gives the token of each sequence's last.
  std::vector<TokenId> expect_same(const std::vector<Sequence>& sequences, std::span<const std::uint64_t> masks = {}) {
    const auto fields = [](const SampledRow& row) {
      return std::tuple(row.is_finite, row.token, row.logit, row.highest, row.total, top_of(row));
    };
    const auto expected = cpu.sample(sequences, masks);
    const auto found = cuda.sample(sequences, masks);
    std::vector<TokenId> tokens(sequences.size());
    for (std::size_t at = 0; at < sequences.size(); ++at) {
      for (std::size_t row = 0; row < expected[at].size(); ++row) {
        EXPECT_EQ(fields(found[at][row]), fields(expected[at][row])) << "sequence " << at << ", row " << row;
        tokens[at] = expected[at][row].token;
        if (!expected[at][row].is_finite || tokens[at] != sequences[at].rows[row].next) break;
      }
    }
    return tokens;
  }

  SamplingRig cpu;
  SamplingRig cuda;
};

class CudaSamplerAt : public ::testing::TestWithParam<int> {};

TEST_P(CudaSamplerAt, RandomSettingsGiveTheCpusTokensAndScores) {
  const int vocabulary = GetParam();
  RandomSequences random(vocabulary);
  const std::span<const TokenId> suppressed = random.some_tokens();
  std::vector<Sequence> sequences(vocabulary > 10'000 ? 16 : 100);
  TwoSamplers samplers(rows_of_each_kind(vocabulary), static_cast<int>(sequences.size()),
                       {{suppressed.begin(), suppressed.end()}, {1}});
  for (Sequence& sequence : sequences) sequence = random.next();
  samplers.expect_same(sequences, random.masks());

  // The slots have counted what they drew.
  for (Sequence& sequence : sequences) sequence.state.reset();
  samplers.expect_same(sequences, random.masks());
}

/// The two neighbouring values of `set`'s argument, within [0, 1), between which the CPU's token changes. Only the
/// same sums, rounded in the same order, can agree with it on both.
template <typename Number, typename Set>
std::vector<Sequence> on_both_sides_of_a_change(SamplingRig& cpu, Sequence sequence, Number low, Number high,
                                                const Set& set) {
  const auto with = [&](Number value) {
    set(sequence, value);
    return sequence;
  };
  const TokenId lower = cpu.draw(with(low));
  while (std::nextafter(low, high) < high) {
    const Number middle = std::midpoint(low, high);
    (cpu.draw(with(middle)) == lower ? low : high) = middle;
  }
  return {with(low), with(high)};
}

TEST_P(CudaSamplerAt, TheTokenChangesAtTheSameLastBitOfTheRandomNumberAndOfTopP) {
  TwoSamplers samplers(rows_of_each_kind(GetParam()), 2);
  const auto set_uniform = [](Sequence& sequence, double uniform) { sequence.rows[0].uniform = uniform; };
  const auto set_top_p = [](Sequence& sequence, float top_p) { sequence.settings.top_p = top_p; };
  int changes = 0;
  const auto compare = [&](const std::vector<Sequence>& pair) {
    const std::vector<TokenId> tokens = samplers.expect_same(pair);
    changes += tokens[0] != tokens[1] ? 1 : 0;
  };
  for (const TokenId row : {0, 1, 2, 3}) {
    const Sequence plain{
        .settings = {.temperature = row == 2 ? 3 : 0.9F}, .rows = {{.uniform = 0.99}}, .tokens = {row}};
    for (const double low : {0.01, 0.6}) {
      compare(on_both_sides_of_a_change(samplers.cpu, plain, low, 0.999, set_uniform));
      compare(on_both_sides_of_a_change(samplers.cpu, plain, static_cast<float>(low), 0.999F, set_top_p));
    }
  }
  EXPECT_GE(changes, 10) << "most of the 16 ranges have a change";
}

INSTANTIATE_TEST_SUITE_P(Vocabularies, CudaSamplerAt, ::testing::Values(13, 4099, 151'665));

TEST(CudaSampler, TheLargestRandomNumberDrawsTheCpusTokenWhateverRoundingLeavesOver) {
  const Table table = random_table(40, 3000, 1, 30);
  std::vector<Sequence> sequences;
  sequences.reserve(table.size());
  for (TokenId row = 0; row < std::ssize(table); ++row) {
    sequences.push_back({.rows = {{.uniform = std::nextafter(1.0, 0.0)}}, .tokens = {row}});
  }
  TwoSamplers(table, static_cast<int>(sequences.size())).expect_same(sequences);
}

TEST(CudaSampler, ATokensBiasesAreAddedOneByOneInTheirOrder) {
  // Adding 64 first rounds the small lead of token 2 away.
  Floats row(200, -9);
  row[1] = 1;
  row[2] = 1 + 0x1p-20F;
  const std::array rounding{TokenBias{2, 64}, TokenBias{7, 1}, TokenBias{2, -64}};
  const std::array exact{TokenBias{2, -1}, TokenBias{2, 64}, TokenBias{2, -64}, TokenBias{2, 1},
                         TokenBias{2, 0x1p-20F}};
  std::vector<TokenBias> most(16'384);
  for (int at = 0; at < std::ssize(most); ++at) most[at] = {at % 200, at == 150 ? 20 : 1e-3F};
  const SamplerSettings greedy{.temperature = 0};
  const std::vector<TokenId> tokens = TwoSamplers({row}, 3).expect_same({{greedy, {{}}, {0}, SamplerState{rounding}},
                                                                         {greedy, {{}}, {0}, SamplerState{exact}},
                                                                         {greedy, {{}}, {0}, SamplerState{most}}});
  EXPECT_EQ(tokens, (std::vector{1, 2, 150}));
}

TEST(CudaSampler, RowsCountTheDraftsBeforeThemAndSlotsOnlyThoseThatWereRight) {
  Table table = random_table(300, 300, 1, 3);
  table[299][5] = NAN;
  TwoSamplers samplers(table, 16);
  const SamplerSettings settings{.temperature = 0.2F, .top_p = 0.9F, .frequency_penalty = 2};
  Sequence right{settings, {{.draws = false, .next = 9}, {.uniform = 0.1}}, {0, 0}, SamplerState(), true, 2};
  for (int draft = 0; draft < 3; ++draft) {
    right.rows.back().next = samplers.expect_same({right}).front();
    right.rows.push_back({.uniform = 0.1});
    right.tokens.push_back(0);
  }
  Sequence wrong = right;
  wrong.rows[2].next = (wrong.rows[2].next + 1) % 300;
  Sequence broken = right;
  broken.tokens[3] = 299;
  samplers.expect_same({right, wrong, broken});

  const Sequence again{.settings = settings, .rows = {{.uniform = 0.1}}, .has_state = true};
  const Sequence onward{.settings = {.temperature = 0}, .tokens = {kLastSampled}};
  samplers.expect_same({onward, onward, onward});
  const std::vector<TokenId> tokens = samplers.expect_same({again, again, again});
  EXPECT_NE(tokens[0], tokens[1]);
}

}  // namespace
}  // namespace quire::testing
