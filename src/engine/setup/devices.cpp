#include "engine/setup/devices.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <ranges>
#include <set>

#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"
#include "base/strings.h"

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

void check_list(const DeviceChoice& device) {
  if (device.further.empty()) return;
  if (device.kind != Kind::cuda || !device.number) {
    fail(ErrorKind::bad_setting, "--device takes several devices only as cuda:N,N...; name one");
  }
  std::set<int> numbers(device.further.begin(), device.further.end());
  numbers.insert(*device.number);
  if (numbers.size() <= device.further.size()) {
    fail(ErrorKind::bad_setting, "--device {} names a GPU twice", name_of(device));
  }
}

Gpu find_gpu(const DeviceChoice& choice, ThreadPool& threads) {
  const bool is_cuda = choice.kind == Kind::cuda;
  const int number = is_cuda ? choose_cuda_device(choice.number) : choose_vulkan_device(choice.number).number;
  const std::unique_ptr<Backend> backend =
      is_cuda ? make_cuda_backend(threads, {.device = number}) : make_vulkan_backend(threads, {.device = number});
  Gpu gpu = list_gpus(choice.kind).at(number);
  gpu.choice = choice;
  gpu.free_bytes = backend->free_device_bytes().value_or(0);
  return gpu;
}

}  // namespace

std::string name_of(const DeviceChoice& device) {
  constexpr std::array kNames{"cpu", "vulkan", "cuda", "auto"};
  std::string name = kNames[static_cast<int>(device.kind)];
  if (device.number) name += fmt::format(":{}", *device.number);
  for (const int number : device.further) name += fmt::format(",{}", number);
  return name;
}

std::string_view name_of(Numerics numerics) {
  return numerics == Numerics::portable ? "portable" : "native";
}

DeviceChoice parse_device(std::string_view text) {
  using enum DeviceChoice::Kind;
  constexpr int kLastDevice = 63;
  const std::string name = lower_case(text);
  for (const DeviceChoice::Kind kind : {automatic, cpu, cuda, vulkan}) {
    const std::string prefix = name_of(DeviceChoice{kind}) + ':';
    if (name + ':' == prefix) return {kind};
    if ((kind != cuda && kind != vulkan) || !name.starts_with(prefix)) continue;
    std::vector<int> numbers;
    for (const auto piece : std::views::split(name, ',')) {
      std::string_view digits(piece.begin(), piece.end());
      while (digits.starts_with(' ')) digits.remove_prefix(1);
      if (digits.starts_with(prefix)) digits.remove_prefix(prefix.size());
      int& number = numbers.emplace_back();
      const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
      if (error == std::errc() && end == digits.end() && number >= 0 && number <= kLastDevice) continue;
      fail(ErrorKind::bad_setting, "--device {}N must be a whole number from 0 to {}, not '{}'", prefix, kLastDevice,
           digits);
    }
    return {kind, numbers.front(), {numbers.begin() + 1, numbers.end()}};
  }
  fail(ErrorKind::bad_setting, "--device must be auto, cpu, cuda, cuda:N, cuda:N,N..., vulkan or vulkan:N, not '{}'",
       text);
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
      gpus.back().cuda = device;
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

std::vector<Gpu> find_gpus(const DeviceChoice& device, ThreadPool& threads) {
  check_list(device);
  if (device.kind == Kind::cpu) return {};
  std::vector<Gpu> gpus{find_gpu({device.kind, device.number}, threads)};
  for (const int number : device.further) gpus.push_back(find_gpu({device.kind, number}, threads));
  return gpus;
}

double measure_bandwidth(const DeviceChoice& gpu, std::size_t most_bytes) {
  const std::size_t bytes = std::clamp(most_bytes, std::size_t{1} << 19, std::size_t{2} << 30);
  if (gpu.kind == Kind::cuda) return measure_cuda_bandwidth({.device = gpu.number, .most_bytes = bytes});
  return measure_vulkan_bandwidth({.device = gpu.number, .most_buffer_bytes = bytes / 2});
}

}  // namespace quire
