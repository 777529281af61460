#include "engine/gpus.h"
#include "engine/host_cache_fixture.h"

namespace quire::testing {
namespace {

TEST_F(HostCache, AConversationThatCudaEvictsComesBackWithoutAPrefill) {
  if (const std::string why = why_no_gpu(kCuda); !why.empty()) GTEST_SKIP() << why;
  for (const char* model : {"llama", "lfm2"}) {
    SCOPED_TRACE(model);
    use(model, kCuda);
    expect_return_without_prefill();
  }
}

TEST_F(HostCache, AConversationThatVulkanEvictsComesBackWithoutAPrefill) {
  if (const std::string why = why_no_gpu(kVulkan); !why.empty()) GTEST_SKIP() << why;
  use("lfm2", kVulkan);
  expect_return_without_prefill();
}

}  // namespace
}  // namespace quire::testing
