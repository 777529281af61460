// In a CUDA build on a machine without a GPU, skips all tests of the program that it is in.

#include <gtest/gtest.h>

#include "support/cuda.h"

namespace quire::testing {
namespace {

class NeedsGpu : public ::testing::Environment {
  void SetUp() override {
    // CTest knows a skipped test by this mark.
    if (!why_no_cuda().empty()) GTEST_SKIP() << "[  SKIPPED ] " << why_no_cuda();
  }
};

const ::testing::Environment* const kNeedsGpu = ::testing::AddGlobalTestEnvironment(new NeedsGpu);

}  // namespace
}  // namespace quire::testing
