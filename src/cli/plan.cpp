#include "engine/setup/plan.h"

#include <algorithm>

#include "base/index.h"
#include "base/json_writer.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "cli/placement_report.h"
#include "engine/setup/preflight.h"

namespace quire::cli {
namespace {

void print_json(const ModelSettings& model, const MemoryPlan& plan) {
  JsonWriter json;
  json.member("model", model.name).member("family", plan.family).member("weights", plan.weight_format);
  json.member("device", name_of(plan.placement.device)).member("numerics", name_of(plan.placement.numerics));
  json.member("weight_bytes", plan.weight_bytes).member("kv_bits", model.engine.kv_bits);
  json.member("bytes_per_token", plan.bytes_per_token).member("lasting_bytes_per_token", plan.lasting_bytes_per_token);
  json.member("window_bytes", plan.window_bytes).member("state_bytes", plan.state_bytes);
  json.member("cache_bytes", plan.cache_bytes).member("free_bytes", plan.free_bytes);
  json.member("fits_this_machine", plan.fits_memory).member("runs_on_this_machine", plan.runs());
  write_placement(plan.placement, json);
  write_speed(plan.decode, json);
  json.member("least_gpu_memory", plan.least_gpu_memory);
  json.member("model_context", plan.model_context).member("max_context", plan.max_context);
  json.member("max_num_seqs", plan.max_num_seqs);
  json.key("fits").array([&] {
    for (const MemoryPlan::Fit& fit : plan.fits) {
      json.object(
          [&] { json.member("tokens", fit.tokens).member("bytes", fit.bytes).member("sequences", fit.sequences); });
    }
  });
  fmt::print("{{{}}}\n", json.text());
}

void print_line(std::string_view label, std::string_view text) {
  fmt::print("{:<14}{}\n", label, text);
}

std::string exactly(std::size_t bytes) {
  return bytes < 1024 ? fmt::format("{} bytes", bytes) : fmt::format("{} ({} bytes)", format_size(bytes), bytes);
}

std::string verdict_on(const MemoryPlan& plan, const EngineOptions& options) {
  if (!plan.runs()) return "but the model does not run: " + plan.refusal;
  if (plan.fits_memory) return "which is enough";
  if (options.gpu_memory || options.weight_memory) return "and the model runs within your limits, as above";
  return "which is too little for all the weights; the model still runs, as above";
}

void print_text(const ModelSettings& model, const MemoryPlan& plan) {
  const EngineOptions& options = model.engine;
  print_line("model", fmt::format("{}, with a context of {} tokens", plan.family, plan.model_context));
  print_line("weights", fmt::format("{}, as {}", exactly(plan.weight_bytes), plan.weight_format));
  print_line("a token", fmt::format("{}, with {}-bit KV", exactly(plan.bytes_per_token), options.kv_bits));
  if (plan.window_bytes > 0) {
    print_line("", fmt::format("{} once {}", exactly(plan.lasting_bytes_per_token),
                               options.max_kv_size ? "--max-kv-size is reached" : "the windows are full"));
    print_line("a sequence", fmt::format("up to {} of windows", exactly(plan.window_bytes)));
  }
  if (plan.state_bytes > 0) {
    print_line(plan.window_bytes > 0 ? "" : "a sequence",
               fmt::format("{} of recurrent state, and as much for each checkpoint", exactly(plan.state_bytes)));
  }
  print_line(
      "cache",
      fmt::format(
          "{}{}, which holds {}", format_size(plan.cache_bytes), options.cache_memory ? "" : " by default here",
          plan.max_context == 0 ? "no sequence" : fmt::format("sequences of up to {} tokens", plan.max_context)));
  if (options.max_context > plan.max_context) {
    print_line("", fmt::format("too small to start with --max-context {}, which needs --cache-memory {}KiB",
                               *options.max_context, divide_up<std::size_t>(plan.least_cache_bytes, 1024)));
  }
  print_line("device",
             fmt::format("{}, with {} numerics", name_of(plan.placement.device), name_of(plan.placement.numerics)));
  for (const auto& [label, text] : report_placement(plan.placement, plan.decode)) print_line(label, text);
  print_line("this machine", fmt::format("{} free, {}", format_size(plan.free_bytes), verdict_on(plan, options)));
  for (const std::string& warning : placement_warnings(plan.placement, options)) print_line("warning", warning);

  fmt::print("\n{:>10}{:>14}{:>12}\n", "tokens", "a sequence", "sequences");
  for (const MemoryPlan::Fit& fit : plan.fits) {
    fmt::print("{:>10}{:>14}{:>12}\n", fit.tokens, format_size(fit.bytes), fit.sequences);
  }
  if (plan.fits.front().sequences > static_cast<std::size_t>(plan.max_num_seqs)) {
    fmt::print("\nAt most {} run at once (--max-num-seqs); the rest of the cache keeps what can be reused.\n",
               plan.max_num_seqs);
  }
}

}  // namespace

void plan(const PlanSettings& settings) {
  if (settings.all) return plan_all(settings);
  const Outline outline = fetch_outline(full_name(settings), preflight_hooks(settings.engine, Intent::keep));
  const MemoryPlan plan =
      plan_memory(outline, settings.engine, settings.json ? PlanEffort::thorough : PlanEffort::with_speed);
  (settings.json ? print_json : print_text)(settings, plan);
}

}  // namespace quire::cli
