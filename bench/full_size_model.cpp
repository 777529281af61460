// Writes a GGUF file with a published model's shape and formats, and random weights, at about the speed of the disk. It
// costs a server the same load time, memory and arithmetic as the real file. Its replies mean nothing.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>
#include <random>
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

constexpr std::string_view kUsage =
    "usage: full_size_model qwen3-8b|gpt-oss-20b|qwen3.6-35b-a3b FILE [--layers N] [--vocabulary N] "
    "[--routing even|skewed]";
constexpr std::size_t kAlignment = 32;
constexpr float kSpread = 0.02F;
constexpr int kByteTokens = 256;

struct Tensor {
  std::string name;
  std::vector<std::uint64_t> shape;  ///< Columns first, as GGUF has it.
  WeightFormat format = f32;
  std::optional<float> constant;     ///< Of every weight. Otherwise they are random,
  float spread = kSpread;            ///< and lie about this far from zero,
  std::vector<float> first_spreads;  ///< but for those of the first rows.

  float spread_of(std::size_t row) const { return row < first_spreads.size() ? first_spreads[row] : spread; }
  std::size_t row_blocks() const { return shape.front() / facts_of(format).columns; }

  std::size_t blocks() const {
    std::size_t elements = 1;
    for (const std::uint64_t extent : shape) elements *= extent;
    return elements / facts_of(format).columns;
  }

  std::size_t bytes() const { return blocks() * facts_of(format).bytes; }
};

using Value = std::variant<std::uint32_t, float, std::string, std::vector<std::int32_t>, std::vector<std::string>>;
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
  bool has_skewed_routing = false;
};

Tensor norm(const std::string& name, std::uint64_t width) {
  return {.name = name + "_norm.weight", .shape = {width}, .constant = 1};
}

std::vector<Tensor> qwen3_layer(std::uint32_t layer) {
  const WeightFormat finer = layer % 2 == 1 ? q6_k : q4_k;
  return {{"attn_q.weight", {4096, 4096}, q4_k},
          {"attn_k.weight", {4096, 1024}, q4_k},
          {"attn_v.weight", {4096, 1024}, finer},
          {"attn_output.weight", {4096, 4096}, q4_k},
          norm("attn_q", 128),
          norm("attn_k", 128),
          norm("ffn", 4096),
          {"ffn_gate.weight", {4096, 12288}, q4_k},
          {"ffn_up.weight", {4096, 12288}, q4_k},
          {"ffn_down.weight", {12288, 4096}, finer}};
}

std::vector<Tensor> gpt_oss_layer(std::uint32_t /*layer*/) {
  std::vector<Tensor> tensors{{"attn_sinks.weight", {64}}, norm("post_attention", 2880)};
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

std::vector<Tensor> qwen36_layer(std::uint32_t layer) {
  const std::vector<Tensor> attention{{"attn_q.weight", {2048, 8192}, q8_0},
                                      {"attn_k.weight", {2048, 512}, q8_0},
                                      {"attn_v.weight", {2048, 512}, q8_0},
                                      {"attn_output.weight", {4096, 2048}, q8_0},
                                      norm("attn_q", 256),
                                      norm("attn_k", 256)};
  const std::vector<Tensor> delta_net{{"attn_qkv.weight", {2048, 8192}, q8_0},
                                      {"attn_gate.weight", {2048, 4096}, q8_0},
                                      {"ssm_alpha.weight", {2048, 32}, q8_0},
                                      {"ssm_beta.weight", {2048, 32}, q8_0},
                                      {"ssm_conv1d.weight", {4, 8192}},
                                      {.name = "ssm_a", .shape = {32}, .constant = -1},
                                      {"ssm_dt.bias", {32}},
                                      norm("ssm", 128),
                                      {"ssm_out.weight", {4096, 2048}, q8_0}};
  std::vector<Tensor> tensors = layer % 4 == 3 ? attention : delta_net;
  tensors.insert(tensors.end(), {norm("post_attention", 2048),
                                 {"ffn_gate_inp.weight", {2048, 256}},
                                 {"ffn_gate_inp_shexp.weight", {2048}},
                                 {"ffn_gate_exps.weight", {2048, 512, 256}, q4_k},
                                 {"ffn_gate_shexp.weight", {2048, 512}, q8_0},
                                 {"ffn_up_exps.weight", {2048, 512, 256}, q4_k},
                                 {"ffn_up_shexp.weight", {2048, 512}, q8_0},
                                 {"ffn_down_exps.weight", {512, 2048, 256}, q5_k},
                                 {"ffn_down_shexp.weight", {512, 2048}, q8_0}});
  return tensors;
}

Shape shape_named(std::string_view name) {
  const auto heads = [](std::uint32_t queries, std::uint32_t keys, std::uint32_t size, Metadata rest) {
    rest.insert(rest.end(), {{"attention.head_count", queries},
                             {"attention.head_count_kv", keys},
                             {"attention.key_length", size},
                             {"attention.value_length", size}});
    return rest;
  };
  if (name == "qwen3-8b") {
    return {"qwen3", 36, 151936, 4096, q4_k, q6_k, qwen3_layer, heads(32, 8, 128, {{"feed_forward_length", 12288U}})};
  }
  if (name == "gpt-oss-20b") {
    const Metadata settings{{"attention.sliding_window", 128U},
                            {"feed_forward_length", 2880U},
                            {"expert_count", 32U},
                            {"expert_used_count", 4U},
                            {"expert_feed_forward_length", 2880U},
                            {"rope.scaling.type", "yarn"},
                            {"rope.scaling.factor", 32.0F},
                            {"rope.scaling.original_context_length", 4096U}};
    return {"gpt-oss", 24, 201088, 2880, q8_0, q8_0, gpt_oss_layer, heads(64, 8, 64, settings)};
  }
  if (name == "qwen3.6-35b-a3b") {
    const Metadata settings{{"expert_count", 256U},
                            {"expert_used_count", 8U},
                            {"expert_feed_forward_length", 512U},
                            {"expert_shared_feed_forward_length", 512U},
                            {"full_attention_interval", 4U},
                            {"rope.dimension_count", 64U},
                            {"rope.dimension_sections", std::vector{11, 11, 10, 0}},
                            {"ssm.conv_kernel", 4U},
                            {"ssm.state_size", 128U},
                            {"ssm.inner_size", 4096U},
                            {"ssm.group_count", 16U},
                            {"ssm.time_step_rank", 32U}};
    return {"qwen35moe", 40, 248320, 2048, q8_0, q6_k, qwen36_layer, heads(16, 2, 256, settings)};
  }
  fail(ErrorKind::bad_setting, "there is no model '{}'; {}", name, kUsage);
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

/// One for each word, so that the tokenizer takes about as long to load as a real one.
std::vector<std::string> spell_merges(std::span<const std::string> tokens) {
  std::vector<std::string> merges;
  for (const std::string& word : tokens.subspan(kByteTokens)) {
    merges.push_back(fmt::format("{} {}", word.substr(0, word.size() - 1), word.back()));
  }
  return merges;
}

Metadata metadata_of(const Shape& shape) {
  const std::vector<std::string> tokens = spell_tokens(shape.vocabulary);
  Metadata metadata{{"block_count", shape.layers},
                    {"context_length", 131072U},
                    {"embedding_length", shape.width},
                    {"rope.freq_base", 1e6F},
                    {"attention.layer_norm_rms_epsilon", 1e-6F}};
  metadata.insert(metadata.end(), shape.settings.begin(), shape.settings.end());
  for (auto& [key, value] : metadata) key.insert(0, shape.architecture + ".");
  metadata.insert(metadata.end(), {{"general.architecture", shape.architecture},
                                   {"tokenizer.ggml.model", "gpt2"},
                                   {"tokenizer.ggml.pre", "smollm"},
                                   {"tokenizer.ggml.tokens", tokens},
                                   {"tokenizer.ggml.merges", spell_merges(tokens)}});
  return metadata;
}

/// A router chooses an expert more often the longer its row is. Here the lengths fall as the root of a random rank.
std::vector<float> skewed_spreads(std::size_t experts, std::uint32_t layer) {
  std::vector<float> spreads(experts);
  for (std::size_t rank = 0; rank < experts; ++rank) spreads[rank] = kSpread / std::sqrt(rank + 1.0F);
  std::ranges::shuffle(spreads, std::mt19937(layer));
  return spreads;
}

std::vector<Tensor> tensors_of(const Shape& shape) {
  const std::vector<std::uint64_t> table{shape.width, shape.vocabulary};
  std::vector<Tensor> tensors{
      // Large embeddings keep tokens apart through the layers, so that they choose different experts.
      {.name = "token_embd.weight", .shape = table, .format = shape.embeddings, .spread = 30},
      // Only words win, since some servers fail on half a character.
      {.name = "output.weight",
       .shape = table,
       .format = shape.output,
       .first_spreads = std::vector(kByteTokens, kSpread / 8)},
      norm("output", shape.width)};
  for (std::uint32_t layer = 0; layer < shape.layers; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    tensors.push_back(norm(prefix + "attn", shape.width));
    for (Tensor& tensor : shape.layer_tensors(layer)) {
      if (shape.has_skewed_routing && tensor.name == "ffn_gate_inp.weight") {
        tensor.first_spreads = skewed_spreads(tensor.shape.back(), layer);
      }
      tensors.emplace_back(std::move(tensor)).name.insert(0, prefix);
    }
  }
  return tensors;
}

/// Gives a row of random bytes the scales with which its weights have about that spread around zero.
void set_scales(std::span<char> row, WeightFormat format, float spread) {
  const std::size_t block_bytes = facts_of(format).bytes;
  const auto put = [&](std::size_t first, auto value) {
    for (std::size_t at = first; at < row.size(); at += block_bytes) std::memcpy(&row[at], &value, sizeof value);
  };
  if (format == gguf_mxfp4) return put(0, static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(spread / 2) >> 23));
  if (format == q8_0) return put(0, to_f16(spread / 74));
  if (format == q4_k) return put(0, std::array{to_f16(spread / 240), to_f16(spread * 7.5F / 240)});
  if (format == q5_k) return put(0, std::array{to_f16(spread / 490), to_f16(spread * 15.5F / 490)});
  if (format == q6_k) return put(208, to_f16(spread / 1370));
  for (std::size_t at = 0; at < row.size(); at += sizeof(float)) {
    const float weight = static_cast<float>(static_cast<std::int8_t>(row[at])) * spread / 74;
    std::memcpy(&row[at], &weight, sizeof weight);
  }
}

class GgufWriter {
 public:
  explicit GgufWriter(const std::string& path) : path_(path), file_(path, std::ios::binary) {}

  void write(const Metadata& metadata, std::span<const Tensor> tensors) {
    file_ << "GGUF";
    put(std::uint32_t{3}, std::uint64_t{tensors.size()}, std::uint64_t{metadata.size()});
    for (const auto& [key, value] : metadata) {
      constexpr std::array<std::uint32_t, 5> kTypes{4, 6, kStringType, 9, 9};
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
  static constexpr std::uint32_t kIntegerType = 5;
  static constexpr std::uint32_t kStringType = 8;
  static constexpr std::size_t kChunkRows = 256;

  static std::uint32_t type_of(WeightFormat format) {
    return std::map<WeightFormat, std::uint32_t>{{f32, 0},   {q8_0, 8},  {q4_k, 12},
                                                 {q5_k, 13}, {q6_k, 14}, {gguf_mxfp4, 39}}
        .at(format);
  }

  void require_written() const {
    if (!file_) fail(ErrorKind::io, "cannot write {}: {}", path_, std::strerror(errno));
  }

  void put(const auto& number) { file_.write(reinterpret_cast<const char*>(&number), sizeof number); }

  void put(const std::string& text) {
    put(std::uint64_t{text.size()});
    file_ << text;
  }

  template <typename Item>
  void put(const std::vector<Item>& items) {
    put(std::is_integral_v<Item> ? kIntegerType : kStringType, std::uint64_t{items.size()});
    for (const Item& item : items) put(item);
  }

  void put(const auto& first, const auto& second, const auto&... rest) {
    put(first);
    put(second, rest...);
  }

  void put_data(const Tensor& tensor) {
    require_written();
    file_ << std::string(-static_cast<std::size_t>(file_.tellp()) % kAlignment, '\0');
    if (tensor.constant) {
      for (std::size_t at = 0; at < tensor.blocks(); ++at) put(*tensor.constant);
      return;
    }
    const std::size_t rows = tensor.blocks() / tensor.row_blocks();
    const std::size_t row_bytes = tensor.bytes() / rows;
    std::vector<std::uint64_t> words(kChunkRows * row_bytes / sizeof(std::uint64_t));
    char* const chunk = reinterpret_cast<char*>(words.data());
    for (std::size_t first = 0; first < rows; first += kChunkRows) {
      const std::size_t count = std::min(kChunkRows, rows - first);
      for (std::uint64_t& word : words) word = random_word();
      for (std::size_t row = 0; row < count; ++row) {
        set_scales({chunk + row * row_bytes, row_bytes}, tensor.format, tensor.spread_of(first + row));
      }
      file_.write(chunk, static_cast<std::streamsize>(count * row_bytes));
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

void lower(std::uint32_t& setting, std::uint32_t least, std::string_view flag, std::string_view text) {
  std::uint32_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ptr != text.end() || number < least || number > setting) {
    fail(ErrorKind::bad_setting, "{} must be from {} to {}, not '{}'", flag, least, setting, text);
  }
  setting = number;
}

void write_model(std::span<const std::string_view> arguments) {
  if (arguments.size() < 2 || arguments.size() % 2 != 0) fail(ErrorKind::bad_setting, "{}", kUsage);
  Shape shape = shape_named(arguments[0]);
  for (std::size_t at = 2; at < arguments.size(); at += 2) {
    const std::string_view flag = arguments[at];
    const std::string_view text = arguments[at + 1];
    if (flag == "--layers") {
      lower(shape.layers, 1, flag, text);
    } else if (flag == "--vocabulary") {
      lower(shape.vocabulary, kByteTokens + 1, flag, text);
    } else if (flag == "--routing" && (text == "even" || text == "skewed")) {
      shape.has_skewed_routing = text == "skewed";
    } else {
      fail(ErrorKind::bad_setting, "there is no choice {} {}; {}", flag, text, kUsage);
    }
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
