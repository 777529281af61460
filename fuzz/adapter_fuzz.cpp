// Reads the input as each file of a LoRA adapter, and as each of the files of `sentence-transformers`, beside good
// ones.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include <unistd.h>

#include "base/error.h"
#include "formats/config.h"
#include "models/adapter.h"
#include "models/model.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

void read_with_file(std::string_view fixture, std::string_view file, std::string_view content, const auto& read) {
  const fs::path folder = fs::temp_directory_path() / ("quire-adapter-fuzz-" + std::to_string(::getpid()));
  fs::copy(fs::path(QUIRE_FIXTURES) / fixture, folder, fs::copy_options::recursive);
  std::ofstream(folder / file, std::ios::binary) << content;
  try {
    read(folder);
  } catch (const Error& error) {
    check(error.kind() == ErrorKind::bad_file, "a bad file is reported as one");
  }
  fs::remove_all(folder);
}

void read_adapter(const fs::path& path) {
  for (const auto& [key, module] : Adapter::read(path).modules) {
    const std::size_t rank = module.rank;
    check(module.a.size() == rank * module.columns && module.b.size() == rank * module.rows, "a module has its shape");
  }
}

void read_embedder(const fs::path& folder) {
  Model model = describe_model(Config::read(folder / "config.json"));
  read_pooling_beside(folder, model);
  if (model.pooling) read_dense_layers(*model.pooling, 48);
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  for (const char* file : {"adapter_config.json", "adapter_model.safetensors"}) {
    read_with_file("adapters/llama-small", file, input, read_adapter);
  }
  read_with_file("adapters/llama-small", "a.gguf", input,
                 [](const fs::path& folder) { read_adapter(folder / "a.gguf"); });
  for (const char* file : {"modules.json", "1_Pooling/config.json", "2_Dense/config.json", "sentence_bert_config.json",
                           "config_sentence_transformers.json"}) {
    read_with_file("pooling/xlm_roberta_dense", file, input, read_embedder);
  }
  return 0;
}
