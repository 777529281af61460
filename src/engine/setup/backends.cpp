#include "engine/setup/backends.h"

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/cpu_backend.h"
#include "backend/self_check/self_check.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "engine/setup/what_if.h"
#include "executor/split_backend.h"

namespace quire {
namespace {

constexpr std::size_t kProbedExpertBytes = std::size_t{16} << 20;

/// The largest first.
std::vector<Gpu> cuda_candidates() {
  try {
    std::vector<Gpu> gpus = list_gpus(DeviceChoice::Kind::cuda);
    std::ranges::stable_sort(gpus, std::greater(), &Gpu::memory_bytes);
    return gpus;
  } catch (const Error& error) {
    log::info("--device auto takes the CPU: {}", error.what());
    return {};
  }
}

void make_room(Placement& placement, std::span<const Gpu> gpus, MemoryManager& memory, const Sharing& sharing) {
  while (memory.is_crowded(placement) && sharing.unload_one()) {
  }
  // A backend may borrow what its placement leaves of a GPU, but not what the others hold.
  for (const Budgets::OfGpu& left : memory.left(gpus).gpus) {
    for (Placement::Part& part : placement.parts) {
      if (name_of(part.device) == name_of(left.gpu.choice))
        part.most_gpu_bytes = std::min(part.most_gpu_bytes, left.bytes);
    }
  }
}

class BackendOpener {
 public:
  BackendOpener(const ModelShape& model, ThreadPool& threads) : model_(model), threads_(threads) {}

  std::unique_ptr<Backend> open(const Placement& placement) const {
    std::vector<std::unique_ptr<Backend>> backends;
    std::vector<int> cuts;
    for (const Placement::Part& part : placement.parts) {
      if (!backends.empty()) cuts.push_back(part.first_operation);
      backends.push_back(!part.is_on_gpu()                              ? on_cpu(part, placement.numerics)
                         : part.device.kind == DeviceChoice::Kind::cuda ? on_cuda(part, placement.numerics)
                                                                        : on_vulkan(part));
    }
    if (cuts.empty()) return std::move(backends.front());
    return make_split_backend(std::move(backends), model_.program, std::move(cuts));
  }

 private:
  std::unique_ptr<Backend> on_cpu(const Placement::Part& part, Numerics numerics) const {
    const char* kernels = std::getenv("QUIRE_CPU_KERNELS");
    return make_cpu_backend(threads_, kernels == nullptr ? "" : kernels, {part.most_host_weight_bytes}, numerics);
  }

  std::unique_ptr<Backend> on_cuda(const Placement::Part& part, Numerics numerics) const {
    CudaOptions options{.device = part.device.number, .numerics = numerics};
    if (part.gpu_expert_bytes) options.expert_bytes = std::min(*part.gpu_expert_bytes, kProbedExpertBytes);
    const OpenBackend open = [&] { return make_cuda_backend(threads_, options); };
    require_self_check(part, open,
                       numerics == Numerics::portable ? SameBits::everywhere : SameBits::outside_float_sums);
    options.expert_bytes = part.gpu_expert_bytes;
    options.host.bytes = part.most_host_weight_bytes;
    options.most_bytes = part.most_gpu_bytes;
    options.weight_bytes = part.weights.gpu - part.gpu_expert_bytes.value_or(0);
    return open();
  }

  std::unique_ptr<Backend> on_vulkan(const Placement::Part& part) const {
    const auto context = open_vulkan({.device = part.device.number});
    const OpenBackend open = [&] { return make_vulkan_backend(threads_, context); };
    require_self_check(part, open, SameBits::nowhere);
    return open();
  }

  void require_self_check(const Placement::Part& part, const OpenBackend& open, SameBits promised) const {
    if (const std::optional<std::string> fault = self_check(model_, open, promised, threads_)) {
      fail(ErrorKind::bad_setting, "{} failed its self-check, and could give wrong replies: {}; use --device cpu",
           name_of(part.device), *fault);
    }
  }

  ModelShape model_;
  ThreadPool& threads_;
};

}  // namespace

void open_devices(const WeightCount& weights, const Settings& settings, const std::optional<DraftedModel>& drafted,
                  const EngineOptions& given, MemoryManager& memory, ThreadPool& threads,
                  const std::function<void(OpenedModel)>& start, const Sharing& sharing) {
  if (given.device.kind == DeviceChoice::Kind::vulkan && given.numerics == Numerics::portable) {
    fail(
        ErrorKind::bad_setting,
        "--numerics portable is not available on Vulkan, whose drivers round in their own ways; leave the flag out, or "
        "use --device cuda or --device cpu");
  }
  const auto open = [&](const DeviceChoice& device) {
    const std::vector<Gpu> gpus = find_gpus(device, threads);
    Budgets budgets = without_small_neighbours(memory.whole(gpus), sharing.neighbours);
    PlacedModel placed = place_model(weights, settings, given, budgets);
    const std::optional<EngineOptions> shared = with_shared_cache(given, placed, sharing.neighbours);
    const EngineOptions& options = shared ? *shared : given;
    if (shared) placed = place_model(weights, settings, options, budgets);
    if (device.kind == DeviceChoice::Kind::cuda && !options.numerics &&
        placed.placement.numerics == Numerics::portable &&
        would_be_native_on_idle_gpus(weights, settings, options, budgets)) {
      log::warning(
          "other programs hold so much of the GPU's memory that the model runs with portable numerics, so replies "
          "differ "
          "from those on a free GPU; --numerics portable gives the same ones either way");
    }
    std::optional<PlacedModel> with_draft = drafted ? drafted->place(placed, options, budgets) : std::nullopt;
    const WeightCount& loaded = drafted && with_draft ? drafted->weights : weights;
    if (with_draft) placed = *std::move(with_draft);
    make_room(placed.placement, gpus, memory, sharing);
    const KvLayout layout = placed.settings.layout.joined();
    const BackendOpener opener({loaded.program, loaded.catalog, layout}, threads);
    std::unique_ptr<Backend> backend = opener.open(placed.placement);
    return OpenedModel{std::move(placed), std::move(budgets), std::move(backend), loaded.bytes};
  };
  if (given.device.kind != DeviceChoice::Kind::automatic) return start(open(given.device));
  for (const Gpu& gpu : cuda_candidates()) {
    try {
      OpenedModel model = open(gpu.choice);
      if (model.placement.too_small.empty()) return start(std::move(model));
      log::warning("--device auto passes over {}: {} has no room for a layer", name_of(gpu.choice),
                   format_size(model.placement.too_small.front().bytes));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_setting && error.kind() != ErrorKind::unavailable) throw;
      log::warning("--device auto passes over {}: {}", name_of(gpu.choice), error.what());
    }
  }
  start(open({}));
}

}  // namespace quire
