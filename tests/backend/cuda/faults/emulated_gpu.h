#pragma once

#include <gmock/gmock.h>

#include "backend/cuda_emulation/emulation.h"

namespace quire::cuda {

/// Each test has a fresh GPU, and leaves one.
class EmulatedGpu : public ::testing::Test {
 protected:
  void SetUp() override { emulation::reset(); }
  void TearDown() override { emulation::reset(); }
};

}  // namespace quire::cuda
