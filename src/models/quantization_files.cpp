#include "models/quantization_files.h"

namespace quire {

void read_quantization_beside(const std::filesystem::path& folder, Model& model) {
  const auto is_known = [&] { return model.quantization.method != Quantization::Method::none; };
  for (const char* name : kQuantizationFiles) {
    std::error_code ignored;
    if (is_known() || !std::filesystem::exists(folder / name, ignored)) continue;
    const Config file = Config::read(folder / name);
    model.quantization.describe(file, "gptq");
    if (is_known()) model.config += file.canonical_text();
  }
}

}  // namespace quire
