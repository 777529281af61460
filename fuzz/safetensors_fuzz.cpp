#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "formats/config.h"
#include "formats/safetensors.h"
#include "models/weights.h"
#include "spec/dequantize.h"

namespace quire {
namespace {

void parse_file(std::string_view content) {
  const std::span<const std::byte> file = std::as_bytes(std::span(content));
  for (const auto& [name, tensor] : parse_safetensors(file, "input")) {
    check(tensor.bytes.data() >= file.data() && tensor.bytes.data() + tensor.bytes.size() <= file.data() + file.size(),
          "a tensor lies outside its file");
  }
}

/// Takes the text up to the last brace as the header, so that a mutation need not also hit on its length.
void parse_header_and_data(std::string_view content) {
  const std::uint64_t length = content.rfind('}') + 1;
  const std::string file = std::string(reinterpret_cast<const char*>(&length), sizeof length).append(content);
  parse_safetensors_header(std::as_bytes(std::span(file)), "input");
  parse_file(file);
}

void parse_index(std::string_view content) {
  for (const auto& [tensor, shard] : parse_safetensors_index(content, "input")) {
    const std::filesystem::path path = ("model" / std::filesystem::path(shard)).lexically_normal();
    check(*path.begin() == "model", "a shard lies outside its folder");
  }
}

void parse_config(std::string_view content) {
  const Config config = Config::parse(content, "input");
  for (const std::string& key : config.keys()) config.find<std::vector<int>>(key);
}

/// Makes up a module's tensors as they are asked for: mostly as they are expected, and otherwise as the input has it.
class InventedTensors final : public TensorSource {
 public:
  explicit InventedTensors(std::string_view input) : input_(input) {}

  std::vector<std::string> names() const override { return {}; }

  bool contains(const std::string& name) const override {
    return present_.try_emplace(name, draw(3) == 0).first->second;
  }

  FileTensor get(const std::string& name, const StoredTensor& expected) const override {
    constexpr std::array<std::pair<const char*, int>, 7> kTypes{
        {{"U8", 1}, {"I8", 1}, {"F8_E4M3", 1}, {"F16", 2}, {"I32", 4}, {"U32", 4}, {"F32", 4}}};
    StoredTensor tensor = expected;
    if (draw(8) == 0) tensor.type = kTypes[draw(kTypes.size())].first;
    for (std::int64_t& length : tensor.shape) length = draw(16) == 0 ? draw(40) : length;
    const auto* type = std::ranges::find(kTypes, tensor.type, [](const auto& entry) { return entry.first; });
    const std::int64_t element_bytes = type == kTypes.end() ? 2 : type->second;
    std::vector<std::byte>& bytes =
        bytes_.emplace_back(std::reduce(tensor.shape.begin(), tensor.shape.end(), element_bytes, std::multiplies()));
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      // Random bytes would never be groups of columns.
      const std::size_t group = at % 4 == 0 ? (bytes.size() - 1 - at) / 4 / 32 : 0;
      bytes[at] = static_cast<std::byte>(name.ends_with("g_idx") ? group : draw(256));
    }
    tensor.bytes = bytes;
    return {tensor, "input"};
  }

  /// A number below `limit`. It takes the input's bytes from the end, as a config is at its start.
  int draw(std::size_t limit) const {
    return static_cast<int>(static_cast<unsigned char>(input_[input_.size() - 1 - drawn_++ % input_.size()]) % limit);
  }

 private:
  std::string_view input_;
  mutable std::size_t drawn_ = 0;
  mutable std::map<std::string, bool> present_;
  mutable std::vector<std::vector<std::byte>> bytes_;
};

/// Takes the text up to the last brace as a config, and reads every weight of a module that is quantised as it says.
void read_quantized(std::string_view content) {
  const Quantization quantization =
      Quantization::read(Config::parse(content.substr(0, content.rfind('}') + 1), "input"));
  const InventedTensors tensors(content);
  const Weights::Stack stack{1 + tensors.draw(3), 1 + tensors.draw(40),
                             tensors.draw(2) == 0 ? 1 + tensors.draw(256) : 32 * (1 + tensors.draw(8))};
  Weights weights(tensors, quantization);
  const std::string module = "model.layers.0.mlp.up_proj";
  std::vector<float> row(stack.columns);
  for (const Projection& matrix :
       tensors.draw(8) == 0 ? weights.stacked_transposed(module, stack) : weights.stacked(module, stack)) {
    for (int index = 0; index < stack.rows; ++index) dequantize_row(matrix.rows, index, stack.columns, row.data());
  }
}

}  // namespace
}  // namespace quire

/// Reads the input as each kind of file that describes a safetensors model.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  for (const auto parse : {parse_file, parse_header_and_data, parse_index, parse_config, read_quantized}) {
    try {
      parse({reinterpret_cast<const char*>(data), size});
    } catch (const Error& error) {
      check(error.kind() == ErrorKind::bad_file, "a bad file gave another kind of error");
    }
  }
  return 0;
}
