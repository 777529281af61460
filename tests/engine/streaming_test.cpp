// Every tiny model, in every kind of file, with its weights read from that file for each step.

#include <cstdio>
#include <fstream>

#include <sys/mman.h>

#include "engine/images.h"

namespace quire::testing {
namespace {

namespace fs = std::filesystem;

/// Those that `folder` of the fixtures holds.
std::vector<fs::path> models_among(const char* folder) {
  std::vector<fs::path> models;
  for (const fs::path& path : fs::directory_iterator(fixture(folder))) {
    if (fs::exists(path / "config.json") ||
        (path.extension() == ".gguf" && !path.stem().string().starts_with("mmproj"))) {
      models.push_back(path);
    }
  }
  return models;
}

/// Makes a touch of any mapped file in `folder` fatal, as it would be if that file had been cut. Gives their number.
int forbid_mappings_in(const fs::path& folder) {
  const std::string prefix = fs::canonical(folder).string();
  int count = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    void* start = nullptr;
    void* end = nullptr;
    if (line.find(prefix) == std::string::npos || std::sscanf(line.c_str(), "%p-%p", &start, &end) != 2) continue;
    count += ::mprotect(start, static_cast<char*>(end) - static_cast<char*>(start), PROT_NONE) == 0 ? 1 : 0;
  }
  return count;
}

void expect_same_bits_with_little_memory(const fs::path& model, EngineOptions options) {
  SCOPED_TRACE(model.string());
  options.threads = 2;
  options.max_context = 200;
  options.cache_memory = 4 << 20;
  const fs::path projector = model.parent_path() / ("mmproj-" + model.filename().string());
  options.find_mmproj = false;
  if (fs::exists(projector)) options.mmproj = projector;

  Engine whole(model, options);
  std::vector<EngineRequest> requests{request_for(random_tokens(9, 1), 3)};
  if (const std::optional<Vision>& vision = whole.info().vision) {
    requests.push_back(PromptParts(*vision).text(2, 1).image(random_image(*vision, {64, 48}, 1)).text(2, 2).ask(2));
  }
  const std::vector<StreamUpdate> expected = run_together(whole, requests);
  for (const std::size_t limit : {std::size_t{0}, whole.info().weight_bytes * 2 / 3}) {
    options.weight_memory = limit;
    Engine streaming(model, options);
    EXPECT_GT(forbid_mappings_in(model.parent_path()), 0);
    expect_equal(run_together(streaming, requests), expected, "streamed");
    const WeightUsage usage = streaming.stats().weights;
    EXPECT_LT(usage.host_bytes, whole.info().weight_bytes);
    EXPECT_GT(usage.read_bytes, 0);
  }
}

TEST(Streaming, SafetensorsGiveTheSameBits) {
  for (const fs::path& model : models_among("models")) expect_same_bits_with_little_memory(model, {});
}

TEST(Streaming, GgufFilesGiveTheSameBits) {
  for (const fs::path& model : models_among("gguf")) expect_same_bits_with_little_memory(model, {});
}

TEST(Streaming, PublishedQuantizationsGiveTheSameBits) {
  for (const fs::path& model : models_among("quantized")) expect_same_bits_with_little_memory(model, {});
}

TEST(Streaming, WeightsThatAreQuantizedAsTheyAreReadGiveTheSameBits) {
  for (const Quantize quantize : {Quantize::q8_0, Quantize::q4_0, Quantize::q4}) {
    for (const char* name : {"qwen3_moe", "llama_odd"}) {
      expect_same_bits_with_little_memory(tiny_model(name), {.quantize = quantize});
    }
  }
}

}  // namespace
}  // namespace quire::testing
