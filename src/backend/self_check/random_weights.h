#pragma once

#include <cstddef>
#include <random>
#include <vector>

#include "backend/weight_catalog.h"

namespace quire::probing {

/// Numbers and matrices within about [-1, 1]. Two of these give the same ones, call for call.
class RandomWeights {
 public:
  std::vector<float> floats(std::size_t count);

  /// The rows are shared out among the forms. Each row is the one before it, moved along by a span of columns, so that
  /// a wide matrix takes few random bytes.
  MatrixId add_matrix(const WeightCatalog::Matrix& shape, WeightSink& backend);

 private:
  /// What a file would hold of one band.
  struct Stored {
    std::vector<std::byte> data;
    std::vector<std::byte> scales;
    std::vector<std::byte> offsets;

    StoredRows rows(PackedForm form, int count) const;
  };

  std::vector<std::byte> bytes(std::size_t count);
  std::vector<std::byte> codes(WeightFormat format, int columns);
  Stored float_elements(WeightFormat format, int count);
  Stored coded_span(PackedForm form);
  Stored coded_spans(PackedForm form, int count);

  std::minstd_rand random_;
};

}  // namespace quire::probing
