#include "engine/setup/devices.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"
#include "base/log.h"

namespace quire {
namespace {

using Kind = DeviceChoice::Kind;

/// Loading the drivers takes a tenth of a second and tens of megabytes.
bool may_have_gpu() {
  std::error_code ignored;
  return std::ranges::any_of(std::array{"/dev/dri", "/dev/nvidiactl", "/dev/dxg"},
                             [&](const char* path) { return std::filesystem::exists(path, ignored); }) ||
         std::ranges::any_of(std::array{"VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES", "VK_ICD_FILENAMES"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

/// The CPU has one set of kernels, and Vulkan another.
Numerics settle_numerics(Kind kind, std::optional<Numerics> wanted) {
  if (kind == Kind::vulkan && wanted == Numerics::portable) {
    fail(
        ErrorKind::bad_setting,
        "--numerics portable is not available on Vulkan, whose drivers round in their own ways; leave the flag out, or "
        "use --device cuda or --device cpu");
  }
  return wanted.value_or(kind == Kind::cpu ? Numerics::portable : Numerics::native);
}

/// The largest first.
std::vector<Gpu> cuda_candidates() {
  try {
    std::vector<Gpu> gpus = list_gpus(Kind::cuda);
    std::ranges::stable_sort(gpus, std::greater(), &Gpu::memory_bytes);
    return gpus;
  } catch (const Error& error) {
    log::info("--device auto takes the CPU: {}", error.what());
    return {};
  }
}

std::unique_ptr<Backend> open_cuda(const Placement& placement, const ModelShape& model, ThreadPool& threads) {
  const OpenBackend open = [&] { return make_cuda_backend(threads, {placement.device.number, placement.numerics}); };
  const SameBits promised =
      placement.numerics == Numerics::portable ? SameBits::everywhere : SameBits::outside_float_sums;
  if (const std::optional<std::string> fault = self_check(model, open, promised, threads)) {
    fail(ErrorKind::bad_setting, "{} failed its self-check, and could give wrong replies: {}; use --device cpu",
         name_of(placement.device), *fault);
  }
  return open();
}

}  // namespace

std::string name_of(const DeviceChoice& device) {
  constexpr std::array kNames{"cpu", "vulkan", "cuda", "auto"};
  const char* kind = kNames[static_cast<int>(device.kind)];
  return device.number ? fmt::format("{}:{}", kind, *device.number) : kind;
}

std::string_view name_of(Numerics numerics) {
  return numerics == Numerics::portable ? "portable" : "native";
}

void place(const EngineOptions& options, const std::function<void(const Placement&)>& start) {
  const auto start_on = [&](const DeviceChoice& device) {
    start({device, settle_numerics(device.kind, options.numerics)});
  };
  if (options.device.kind != Kind::automatic) return start_on(options.device);
  for (const Gpu& gpu : cuda_candidates()) {
    try {
      return start_on(gpu.choice);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_setting && error.kind() != ErrorKind::unavailable) throw;
      log::warning("--device auto passes over {}: {}", gpu.name, error.what());
    }
  }
  start_on({});
}

std::unique_ptr<Backend> open_backend(const Placement& placement, const ModelShape& model, ThreadPool& threads) {
  if (placement.device.kind == Kind::cuda) return open_cuda(placement, model, threads);
  if (placement.device.kind == Kind::vulkan) return make_vulkan_backend(threads, {.device = placement.device.number});
  const char* kernels = std::getenv("QUIRE_CPU_KERNELS");
  return make_cpu_backend(threads, kernels == nullptr ? "" : kernels);
}

double measure_bandwidth(const DeviceChoice& gpu) {
  return gpu.kind == Kind::cuda ? measure_cuda_bandwidth({gpu.number}) : measure_vulkan_bandwidth({gpu.number});
}

std::vector<Gpu> list_gpus(Kind kind) {
  std::vector<Gpu> gpus;
  const auto add = [&](const auto& device, std::string description) {
    const DeviceChoice choice{kind, static_cast<int>(gpus.size())};
    gpus.push_back({choice, device.name, std::move(description), device.memory_bytes, device.lacks});
  };
  if (kind == Kind::cuda) {
    for (const CudaDevice& device : list_cuda_devices()) {
      add(device, fmt::format("compute capability {}.{}", device.capability / 10, device.capability % 10));
    }
  } else {
    for (const VulkanDevice& device : list_vulkan_devices()) add(device, device.kind);
  }
  return gpus;
}

std::vector<Gpu> usable_gpus() {
  if (!may_have_gpu()) return {};
  std::vector<Gpu> usable;
  for (const Kind kind : {Kind::cuda, Kind::vulkan}) {
    try {
      std::ranges::copy_if(list_gpus(kind), std::back_inserter(usable),
                           [](const Gpu& gpu) { return gpu.kind != "software" && gpu.lacks.empty(); });
    } catch (const Error&) {
      continue;
    }
  }
  return usable;
}

}  // namespace quire
