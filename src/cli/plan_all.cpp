#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/json_writer.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "cli/placement_report.h"
#include "engine/setup/plan.h"
#include "engine/setup/preflight.h"

namespace quire::cli {
namespace {

struct DevicePlan {
  DeviceChoice device;
  bool runs = false;
  bool fits = false;  ///< With all weights on that device.
  MemoryPlan plan;
};

/// One way to run the model: a file as it is stored, or with --quantize.
struct Variant {
  std::string model;
  std::optional<std::string_view> quantize;
  std::vector<DevicePlan> devices;  ///< Those that could run it, given the memory. The CPU comes last.
  std::optional<Error> refusal;     ///< Why there are none.

  std::size_t weight_bytes() const { return refusal ? 0 : devices.back().plan.weight_bytes; }
  std::string arguments() const { return quantize ? fmt::format("{} --quantize {}", model, *quantize) : model; }
};

std::vector<DeviceChoice> gpus_to_try(const DeviceChoice& named) {
  if (named.kind == DeviceChoice::Kind::cuda || named.kind == DeviceChoice::Kind::vulkan) return {named};
  std::vector<DeviceChoice> gpus;
  for (const Gpu& gpu : usable_gpus()) gpus.push_back(gpu.choice);
  return gpus;
}

class Planner {
 public:
  explicit Planner(const EngineOptions& options) : options_(options), gpus_(gpus_to_try(options.device)) {}

  void add(const std::string& model, const std::function<Outline()>& fetch_outline) {
    try {
      Outline outline = fetch_outline();
      variants_.push_back({model, std::nullopt, plan_devices(outline, Quantize::as_stored)});
      if (largest_ && variants_.back().weight_bytes() <= variants_[largest_->first].weight_bytes()) return;
      largest_.emplace(variants_.size() - 1, std::move(outline));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::io) throw;
      variants_.push_back({.model = model, .refusal = error});
    }
  }

  /// The largest first. Throws the reason if none can run.
  std::vector<Variant> finish() && {
    if (!largest_) throw Error(*variants_.front().refusal);
    add_quantized(variants_[largest_->first], largest_->second);
    std::ranges::stable_sort(variants_, std::greater(), &Variant::weight_bytes);
    return std::move(variants_);
  }

 private:
  /// Quantising adds its error to the file's own, so it starts from the most exact.
  void add_quantized(const Variant& source, const Outline& outline) {
    const std::string model = source.model;
    const std::size_t stored_bytes = source.weight_bytes();
    for (const auto& [name, quantize] :
         {std::pair("q8_0", Quantize::q8_0), {"q4", Quantize::q4}, {"q4_0", Quantize::q4_0}}) {
      Variant variant{model, name, plan_devices(outline, quantize)};
      if (variant.weight_bytes() < stored_bytes) variants_.push_back(std::move(variant));
    }
  }

  std::vector<DevicePlan> plan_devices(const Outline& outline, Quantize quantize) const {
    const auto plan_on = [&](const DeviceChoice& device) {
      EngineOptions options = options_;
      options.device = device;
      options.quantize = quantize;
      MemoryPlan plan = plan_memory(outline, options);
      const bool runs = plan.runs() && plan.max_context >= options.max_context.value_or(1);
      const bool fits = runs && plan.fits_memory;
      return DevicePlan{device, runs, fits, std::move(plan)};
    };
    DevicePlan cpu = plan_on({});
    std::vector<DevicePlan> plans;
    for (const DeviceChoice& gpu : gpus_) {
      try {
        plans.push_back(plan_on(gpu));
      } catch (const Error& error) {
        log::warning("{} is left out: {}", name_of(gpu), error.what());
      }
    }
    plans.push_back(std::move(cpu));
    return plans;
  }

  const EngineOptions& options_;
  std::vector<DeviceChoice> gpus_;
  std::vector<Variant> variants_;
  std::optional<std::pair<std::size_t, Outline>> largest_;  ///< Of those that can run: its place, and its outline.
};

void write_variant(const Variant& variant, JsonWriter& json) {
  json.member("model", variant.model).member("quantize", variant.quantize);
  json.member("fits_this_machine", std::ranges::any_of(variant.devices, &DevicePlan::fits));
  if (variant.refusal) {
    json.member("error", variant.refusal->what());
    return;
  }
  json.member("weights", variant.devices.back().plan.weight_format).member("weight_bytes", variant.weight_bytes());
  json.key("devices").array([&] {
    for (const DevicePlan& on : variant.devices) {
      json.object([&] {
        json.member("device", name_of(on.device)).member("fits", on.fits).member("free_bytes", on.plan.free_bytes);
        json.member("cache_bytes", on.plan.cache_bytes).member("max_context", on.plan.max_context);
        write_placement(on.plan.placement, json.member("runs", on.runs));
      });
    }
  });
}

void print_variants_as_json(const std::string& model, const std::vector<Variant>& variants) {
  JsonWriter json;
  json.member("model", model).key("variants").array([&] {
    for (const Variant& variant : variants) json.object([&] { write_variant(variant, json); });
  });
  fmt::print("{{{}}}\n", json.text());
}

/// Of a model that runs, and does not fit.
std::string spread_of(const MemoryPlan& plan) {
  const auto [gpu, host, file] = plan.placement.weights();
  std::vector<std::string> places;
  if (gpu > 0) places.push_back(fmt::format("{} on {}", format_size(gpu), name_of(plan.placement.device)));
  if (host > 0) places.push_back(format_size(host) + " in memory");
  if (file > 0) places.push_back(format_size(file) + " in the file");
  return fmt::format("runs with {}", fmt::join(places, ", "));
}

std::string verdict(const Variant& variant) {
  if (variant.refusal) return fmt::format("cannot run: {}", variant.refusal->what());
  std::vector<std::string> places;
  for (const DevicePlan& on : variant.devices) {
    if (on.fits) places.push_back(fmt::format("{} (context {})", name_of(on.device), on.plan.max_context));
  }
  std::string text = places.empty() ? "does not fit" : fmt::format("fits on {}", fmt::join(places, ", "));
  const DevicePlan& fastest = variant.devices.front();
  if (fastest.runs && !fastest.fits) text += "; " + spread_of(fastest.plan);
  return text;
}

void print_variants_as_table(const std::vector<Variant>& variants) {
  std::size_t width = 0;
  for (const Variant& variant : variants) width = std::max(width, variant.arguments().size());
  for (const Variant& variant : variants) {
    const std::string size = variant.refusal ? "" : format_size(variant.weight_bytes());
    fmt::print("{:<{}}  {:>10}  {}\n", variant.arguments(), width, size, verdict(variant));
  }
  std::vector<std::string> rooms;
  for (const DevicePlan& on : variants.front().devices) {
    rooms.push_back(fmt::format("{} on {}", format_size(on.plan.free_bytes), name_of(on.device)));
  }
  fmt::print("\nSizes are those of the weights in memory. Free now: {}.\n", fmt::join(rooms, ", "));
}

}  // namespace

void plan_all(const PlanSettings& settings) {
  if (settings.engine.quantize != Quantize::as_stored) {
    fail(ErrorKind::bad_setting, "--all tries every --quantize itself; leave out one of the two");
  }
  Planner planner(settings.engine);
  for_each_variant(full_name(settings), preflight_hooks(settings.engine, Intent::keep),
                   [&](const std::string& model, const auto& fetch_outline) { planner.add(model, fetch_outline); });
  const std::vector<Variant> variants = std::move(planner).finish();
  if (settings.json) return print_variants_as_json(settings.name, variants);
  print_variants_as_table(variants);
}

}  // namespace quire::cli
