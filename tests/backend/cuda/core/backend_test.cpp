#include "backend/rig.h"

namespace quire::testing {
namespace {

TEST(CudaBackend, EmbedsAsTheCpuDoes) {
  expect_cpu_bits([](Rig& rig) {
    rig.prepare(rig.input(random_table(40, 70, 1)));
    return rig.run_exactly(40);
  });
}

}  // namespace
}  // namespace quire::testing
