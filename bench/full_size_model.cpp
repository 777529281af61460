// Writes a GGUF file with a published model's shape and formats, and random weights, at about the speed of the disk. It
// costs a server the same load time, memory and arithmetic as the real file. Its replies mean nothing.

#include <charconv>
#include <cstring>
#include <fstream>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/half.h"
#include "base/index.h"
#include "base/utf8.h"
#include "spec/weight_format.h"

namespace quire {
namespace {

using enum WeightFormat;

constexpr std::string_view kUsage = "usage: full_size_model qwen3-8b|gpt-oss-20b FILE [--layers N] [--vocabulary N]";
constexpr std::size_t kAlignment = 32;
constexpr float kSpread = 0.02F;
constexpr int kByteTokens = 256;

struct Tensor {
  std::string name;
  std::vector<std::uint64_t> shape;  ///< Columns first, as GGUF has it.
  WeightFormat format = f32;

  std::size_t blocks() const {
    std::size_t elements = 1;
    for (const std::uint64_t extent : shape) elements *= extent;
    return elements / facts_of(format).columns;
  }

  std::size_t bytes() const { return blocks() * facts_of(format).bytes; }
};

using Value = std::variant<std::uint32_t, float, std::string, std::vector<std::string>>;
using Metadata = std::vector<std::pair<std::string, Value>>;

struct Shape {
  std::string architecture;
  std::uint32_t layers = 0;
  std::uint32_t vocabulary = 0;
  std::uint32_t width = 0;
  WeightFormat embeddings = f32;
  WeightFormat output = f32;
  std::vector<Tensor> (*layer_tensors)(std::uint32_t layer) = nullptr;
  Metadata settings;
};

std::vector<Tensor> qwen3_layer(std::uint32_t layer) {
  const WeightFormat finer = layer % 2 == 1 ? q6_k : q4_k;
  return {{"attn_q.weight", {4096, 4096}, q4_k},
          {"attn_k.weight", {4096, 1024}, q4_k},
          {"attn_v.weight", {4096, 1024}, finer},
          {"attn_output.weight", {4096, 4096}, q4_k},
          {"attn_q_norm.weight", {128}},
          {"attn_k_norm.weight", {128}},
          {"ffn_norm.weight", {4096}},
          {"ffn_gate.weight", {4096, 12288}, q4_k},
          {"ffn_up.weight", {4096, 12288}, q4_k},
          {"ffn_down.weight", {12288, 4096}, finer}};
}

std::vector<Tensor> gpt_oss_layer(std::uint32_t /*layer*/) {
  std::vector<Tensor> tensors{{"attn_sinks.weight", {64}}, {"post_attention_norm.weight", {2880}}};
  const auto add_with_bias = [&](const std::string& name, std::vector<std::uint64_t> shape, WeightFormat format) {
    tensors.push_back({name + ".weight", shape, format});
    tensors.push_back({name + ".bias", {shape.begin() + 1, shape.end()}});
  };
  add_with_bias("attn_q", {2880, 4096}, q8_0);
  add_with_bias("attn_k", {2880, 512}, q8_0);
  add_with_bias("attn_v", {2880, 512}, q8_0);
  add_with_bias("attn_output", {4096, 2880}, q8_0);
  add_with_bias("ffn_gate_inp", {2880, 32}, f32);
  for (const char* name : {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"}) {
    add_with_bias(name, {2880, 2880, 32}, gguf_mxfp4);
  }
  return tensors;
}

Shape shape_named(std::string_view name) {
  if (name == "qwen3-8b") {
    return {"qwen3",
            36,
            151936,
            4096,
            q4_k,
            q6_k,
            qwen3_layer,
            {{"attention.head_count", 32U},
             {"attention.key_length", 128U},
             {"attention.value_length", 128U},
             {"feed_forward_length", 12288U}}};
  }
  if (name != "gpt-oss-20b") fail(ErrorKind::bad_setting, "there is no model '{}'; {}", name, kUsage);
  return {"gpt-oss",
          24,
          201088,
          2880,
          q8_0,
          q8_0,
          gpt_oss_layer,
          {{"attention.head_count", 64U},
           {"attention.key_length", 64U},
           {"attention.value_length", 64U},
           {"attention.sliding_window", 128U},
           {"feed_forward_length", 2880U},
           {"expert_count", 32U},
           {"expert_used_count", 4U},
           {"expert_feed_forward_length", 2880U},
           {"rope.scaling.type", "yarn"},
           {"rope.scaling.factor", 32.0F},
           {"rope.scaling.original_context_length", 4096U}}};
}

/// The bytes, as GPT-2 spells them, and then made-up words.
std::vector<std::string> spell_tokens(std::uint32_t count) {
  std::vector<std::string> tokens(count);
  for (char32_t token = 0, stand_in = kByteTokens; token < count; ++token) {
    const bool is_visible = (token > 32 && token < 127) || (token > 160 && token != 173);
    if (token < kByteTokens) {
      utf8::append(tokens[token], is_visible ? token : stand_in++);
    } else {
      tokens[token] = "w" + std::to_string(token - kByteTokens);
    }
  }
  return tokens;
}

Metadata metadata_of(const Shape& shape) {
  Metadata metadata{{"block_count", shape.layers},     {"context_length", 131072U},
                    {"embedding_length", shape.width}, {"rope.freq_base", 1e6F},
                    {"attention.head_count_kv", 8U},   {"attention.layer_norm_rms_epsilon", 1e-6F}};
  metadata.insert(metadata.end(), shape.settings.begin(), shape.settings.end());
  for (auto& [key, value] : metadata) key.insert(0, shape.architecture + ".");
  metadata.insert(metadata.end(), {{"general.architecture", shape.architecture},
                                   {"tokenizer.ggml.model", "gpt2"},
                                   {"tokenizer.ggml.pre", "smollm"},
                                   {"tokenizer.ggml.tokens", spell_tokens(shape.vocabulary)},
                                   {"tokenizer.ggml.merges", std::vector<std::string>{"w 0"}}});
  return metadata;
}

std::vector<Tensor> tensors_of(const Shape& shape) {
  std::vector<Tensor> tensors{{"token_embd.weight", {shape.width, shape.vocabulary}, shape.embeddings},
                              {"output.weight", {shape.width, shape.vocabulary}, shape.output},
                              {"output_norm.weight", {shape.width}}};
  for (std::uint32_t layer = 0; layer < shape.layers; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    tensors.push_back({prefix + "attn_norm.weight", {shape.width}});
    for (Tensor& tensor : shape.layer_tensors(layer)) tensors.emplace_back(std::move(tensor)).name.insert(0, prefix);
  }
  return tensors;
}

/// Gives a block of random bytes the scales with which its weights have about that spread around zero.
void set_scales(char* block, WeightFormat format, float spread) {
  const auto put = [&](int at, auto value) { std::memcpy(block + at, &value, sizeof value); };
  if (format == gguf_mxfp4) return put(0, static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(spread / 2) >> 23));
  if (format == q8_0) return put(0, to_f16(spread / 74));
  if (format == q6_k) return put(208, to_f16(spread / 1370));
  if (format == q4_k) return put(0, std::array{to_f16(spread / 240), to_f16(spread * 7.5F / 240)});
  put(0, static_cast<float>(static_cast<std::int8_t>(*block)) * spread / 74);
}

class GgufWriter {
 public:
  explicit GgufWriter(const std::string& path) : path_(path), file_(path, std::ios::binary) {}

  void write(const Metadata& metadata, std::span<const Tensor> tensors) {
    file_ << "GGUF";
    put(std::uint32_t{3}, std::uint64_t{tensors.size()}, std::uint64_t{metadata.size()});
    for (const auto& [key, value] : metadata) {
      constexpr std::array<std::uint32_t, 4> kTypes{4, 6, kStringType, 9};
      put(key, kTypes[value.index()]);
      std::visit([this](const auto& one) { put(one); }, value);
    }
    std::uint64_t offset = 0;
    for (const Tensor& tensor : tensors) {
      put(tensor.name, static_cast<std::uint32_t>(tensor.shape.size()));
      for (const std::uint64_t extent : tensor.shape) put(extent);
      put(type_of(tensor.format), std::exchange(offset, offset + round_up(tensor.bytes(), kAlignment)));
    }
    for (const Tensor& tensor : tensors) put_data(tensor);
    file_.flush();
    require_written();
  }

 private:
  static constexpr std::uint32_t kStringType = 8;
  static constexpr std::size_t kChunkBlocks = 1 << 12;

  static std::uint32_t type_of(WeightFormat format) {
    return format == q8_0 ? 8 : format == q4_k ? 12 : format == q6_k ? 14 : format == gguf_mxfp4 ? 39 : 0;
  }

  void require_written() const {
    if (!file_) fail(ErrorKind::io, "cannot write {}: {}", path_, std::strerror(errno));
  }

  void put(const auto& number) { file_.write(reinterpret_cast<const char*>(&number), sizeof number); }

  void put(const std::string& text) {
    put(std::uint64_t{text.size()});
    file_ << text;
  }

  void put(const std::vector<std::string>& texts) {
    put(kStringType, std::uint64_t{texts.size()});
    for (const std::string& text : texts) put(text);
  }

  void put(const auto& first, const auto& second, const auto&... rest) {
    put(first);
    put(second, rest...);
  }

  void put_data(const Tensor& tensor) {
    require_written();
    file_ << std::string(-static_cast<std::size_t>(file_.tellp()) % kAlignment, '\0');
    if (tensor.name.ends_with("norm.weight")) {
      for (std::size_t at = 0; at < tensor.blocks(); ++at) put(1.0F);
      return;
    }
    // Large embeddings keep tokens apart through the layers, so that they choose different experts.
    const float spread = tensor.name == "token_embd.weight" ? 30 : kSpread;
    const std::size_t block_bytes = facts_of(tensor.format).bytes;
    std::vector<std::uint64_t> words(kChunkBlocks * block_bytes / sizeof(std::uint64_t));
    char* const chunk = reinterpret_cast<char*>(words.data());
    for (std::size_t done = 0; done < tensor.blocks(); done += kChunkBlocks) {
      for (std::uint64_t& word : words) word = random_word();
      for (std::size_t block = 0; block < kChunkBlocks; ++block) {
        set_scales(chunk + block * block_bytes, tensor.format, spread);
      }
      file_.write(chunk, static_cast<std::streamsize>(std::min(kChunkBlocks, tensor.blocks() - done) * block_bytes));
    }
  }

  /// The standard generators would take longer than the disk.
  std::uint64_t random_word() {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return state_ ^ state_ >> 32;
  }

  std::string path_;
  std::ofstream file_;
  std::uint64_t state_ = 1;
};

void write_model(std::span<const std::string_view> arguments) {
  if (arguments.size() < 2 || arguments.size() % 2 != 0) fail(ErrorKind::bad_setting, "{}", kUsage);
  Shape shape = shape_named(arguments[0]);
  for (std::size_t at = 2; at < arguments.size(); at += 2) {
    const std::string_view flag = arguments[at];
    const std::string_view text = arguments[at + 1];
    if (flag != "--layers" && flag != "--vocabulary")
      fail(ErrorKind::bad_setting, "there is no flag {}; {}", flag, kUsage);
    std::uint32_t& setting = flag == "--layers" ? shape.layers : shape.vocabulary;
    const std::uint32_t least = flag == "--layers" ? 1 : kByteTokens + 1;
    std::uint32_t number = 0;
    if (std::from_chars(text.begin(), text.end(), number).ptr != text.end() || number < least || number > setting) {
      fail(ErrorKind::bad_setting, "{} must be from {} to {}, not '{}'", flag, least, setting, text);
    }
    setting = number;
  }
  GgufWriter(std::string(arguments[1])).write(metadata_of(shape), tensors_of(shape));
}

}  // namespace
}  // namespace quire

int main(int count, char** arguments) {
  try {
    quire::write_model(std::vector<std::string_view>(arguments + 1, arguments + count));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "full_size_model: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
