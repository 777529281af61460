#include "cli/load.h"

#include "base/log.h"
#include "base/units.h"
#include "cli/progress.h"
#include "formats/hub.h"

namespace quire::cli {

std::filesystem::path fetch(const std::string& model) {
  ProgressBar bar;
  const auto check = [](const auto& description) { Engine::check_supported(description); };
  return fetch_model(model, {.check_config = check,
                             .check_gguf = check,
                             .on_progress = [&bar](const DownloadProgress& progress) { bar.update(progress); }});
}

void pull(const std::string& model) {
  fmt::print("{}\n", fetch(model).string());
}

void describe(const ModelSettings& model, const EngineInfo& info) {
  const EngineOptions& options = model.engine;
  log::info("model {}: {}, {} weights, on {}", model.name, info.family, info.weight_format, info.device);
  log::info("memory: {} of weights, and a cache of up to {} at {} a token ({}-bit KV{})",
            format_size(info.weight_bytes), format_size(info.cache_bytes), format_size(info.bytes_per_token),
            options.kv_bits, options.prefix_cache ? "" : ", no prefix reuse");
  log::info("context: {} tokens, for up to {} sequences at once", info.max_context, info.max_num_seqs);
  if (options.max_kv_size) {
    log::info("the model sees only a sequence's first {} tokens and its latest {}; it forgets those between",
              options.keep, *options.max_kv_size - options.keep);
  }
}

void require_success(FinishReason reason) {
  if (reason == FinishReason::failed) {
    fail(ErrorKind::bad_file, "the model gave logits that are not numbers; its weights may be damaged");
  }
}

}  // namespace quire::cli
