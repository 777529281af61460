#include "backend/self_check/self_check.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/format.h>

#include "backend/cpu/cpu_backend.h"
#include "backend/self_check/probe_steps.h"
#include "backend/self_check/sampler_probe.h"

namespace quire {
namespace {

using namespace probing;

// Each is a share of a row's largest result.

/// Rounding both sides of a product to 11 bits stays far below it.
constexpr float kFloatSumTolerance = 0.02F;

/// For fp32 in another order, with a driver's own exp and division. These may also round a stored f16 the other way.
constexpr float kDriverTolerance = 0.005F;

/// Where they may round a code the other way. One of a 4-bit value moves a head by up to 2%.
constexpr float kCodeTolerance = 0.05F;

/// In a narrower row, all results may be small by chance, so the largest of all rows stands in.
constexpr int kWideRow = 16;

constexpr double kSamplerTolerance = 1e-4;

std::span<const float> results_of(const Probe& probe, const ProbeReading& reading, int row) {
  return std::span(reading.values)
      .subspan(row * (reading.values.size() / reading.rows) + probe.first_column, probe.columns);
}

float peak_of(std::span<const float> values) {
  float peak = 0;
  for (const float value : values) peak = std::max(peak, std::abs(value));
  return peak;
}

float least_peak(const Probe& probe, const ProbeReading& reading) {
  float peak = 0;
  for (int row = 0; probe.columns < kWideRow && row < reading.rows; ++row) {
    peak = std::max(peak, peak_of(results_of(probe, reading, row)));
  }
  return peak;
}

std::optional<std::string> compare(const Probe& probe, std::span<const ProbeReading> device,
                                   std::span<const ProbeReading> cpu, SameBits promised) {
  const bool is_exact =
      promised == SameBits::everywhere || (promised == SameBits::outside_float_sums && !probe.has_float_sums);
  const float driver_share = probe.has_codes ? kCodeTolerance : kDriverTolerance;
  const float share = promised == SameBits::nowhere ? driver_share : kFloatSumTolerance;
  // Two of an indexer's scores may be so close that rounding decides. Every kernel has more than one row to show a
  // fault.
  int excused_rows = promised == SameBits::nowhere && probe.has_indexer ? 1 : 0;
  const float floor = least_peak(probe, cpu.front());
  for (std::size_t step = 0; step < cpu.size(); ++step) {
    for (int row = 0; row < cpu[step].rows; ++row) {
      const std::span<const float> results = results_of(probe, device[step], row);
      const std::span<const float> expected = results_of(probe, cpu[step], row);
      const float tolerance = share * std::max(peak_of(expected), floor);
      const auto [ours, theirs] = std::ranges::mismatch(results, expected, [&](float one, float other) {
        if (is_exact) return std::bit_cast<std::uint32_t>(one) == std::bit_cast<std::uint32_t>(other);
        return std::abs(one - other) <= tolerance;
      });
      if (ours == results.end() || excused_rows-- > 0) continue;
      return fmt::format("{} gave {} where the CPU gives {}, in row {} of {}", probe.name, *ours, *theirs, row + 1,
                         cpu[step].rows);
    }
  }
  return std::nullopt;
}

std::optional<std::string> check_operations(const ModelShape& model, const OpenBackend& open, SameBits promised,
                                            ThreadPool& threads) {
  const ProbeProgram program = plan_probes(model);
  const std::vector<ProbeReading> device = run_probes(program, *open());
  const std::vector<ProbeReading> cpu = run_probes(program, *make_cpu_backend(threads));
  for (const Probe& probe : program.probes) {
    if (std::optional<std::string> fault = compare(probe, device, cpu, promised)) return fault;
  }
  return std::nullopt;
}

std::optional<std::string> check_sampler(int vocabulary, const OpenBackend& open, SameBits promised,
                                         ThreadPool& threads) {
  const std::vector<SamplerReading> device = probe_sampler(vocabulary, *open());
  const std::vector<SamplerReading> cpu = probe_sampler(vocabulary, *make_cpu_backend(threads));
  const double tolerance = promised == SameBits::nowhere ? kSamplerTolerance : 0;
  const auto agree = [&](double ours, double theirs) {
    return std::abs(ours - theirs) <= tolerance * std::abs(theirs);
  };
  for (std::size_t row = 0; row < cpu.size(); ++row) {
    if (std::ranges::equal(device[row].values, cpu[row].values, agree)) continue;
    return fmt::format("the sampler ({}) gave the token and scores [{}] where the CPU gives [{}]", cpu[row].settings,
                       fmt::join(device[row].values, ", "), fmt::join(cpu[row].values, ", "));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> self_check(const ModelShape& model, const OpenBackend& open, SameBits promised,
                                      ThreadPool& threads) {
  if (std::optional<std::string> fault = check_operations(model, open, promised, threads)) return fault;
  return check_sampler(model.program.buffers[model.program.logits.value()].width, open, promised, threads);
}

}  // namespace quire
