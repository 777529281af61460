#pragma once

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "backend/weight_catalog.h"

namespace quire::probing {

/// The rows of each table that a probe's inputs are looked up in. Token ids are below it.
inline constexpr int kInputRows = 32;

/// Of the adapters that a probe of an op::LowRank has.
inline constexpr std::array kProbedRanks{6, 40};

/// The first matrix is a column of ones, by which Multiply copies a result.
inline constexpr MatrixId kOnesTable{0};

/// A model's own scale could make a softmax of random scores so steep that it magnified honest rounding, or so flat
/// that it hid a wrong score.
inline float score_scale(int dims) {
  return 2 / std::sqrt(static_cast<float>(dims));
}

/// One of a model's operations, after those that a backend may fuse with it.
struct Probe {
  std::string name;
  bool has_float_sums = false;  ///< See SameBits.
  bool has_codes = false;       ///< It rounds activations or KV to 8 bits or fewer.
  bool has_indexer = false;

  /// Where its result lies in the logits.
  int first_column = 0;
  int columns = 0;
};

/// A program that runs some probes on random inputs and weights, and lays their results side by side as its logits.
struct ProbeProgram {
  Program program;
  KvLayout layout;
  std::vector<Probe> probes;
  std::vector<WeightCatalog::Matrix> matrices;
  std::vector<std::vector<float>> vectors;
  std::vector<RecurrentState> states;
  std::vector<int> rotary_dims;          ///< Of each table.
  std::map<int, int> rotary_tables;      ///< Its own, for the model's.
  std::map<int, MatrixId> input_tables;  ///< By width.
  std::optional<BufferId> chosen;        ///< What the indexer fills.

  void add(Operation operation) { program.operations.push_back(std::move(operation)); }
  ColumnSlice whole(BufferId id) const { return {id, 0, program.buffers[id.value()].width}; }

  BufferId add_buffer(int width, Buffer::Rows rows = Buffer::Rows::tokens);
  MatrixId add_matrix(WeightCatalog::Matrix shape);
  MatrixId input_table(int width);

  /// A buffer that each step first fills with random numbers.
  BufferId add_input(int width);

  /// Gives the weights to a backend that has none yet.
  void load(WeightSink& backend) const;
};

}  // namespace quire::probing
