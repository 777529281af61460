#include <algorithm>
#include <array>
#include <optional>

#include "models/gguf/architectures.h"
#include "models/gguf/model.h"
#include "models/gguf/projector.h"

namespace quire::gguf {
namespace {

constexpr auto kUsualNames = std::to_array<Rename>({
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "mlp.experts.gate_proj"},
    {"ffn_up_exps", "mlp.experts.up_proj"},
    {"ffn_gate_up_exps", "mlp.experts.gate_up_proj"},
    {"ffn_down_exps", "mlp.experts.down_proj"},
    {"nextn.enorm", "enorm"},
    {"nextn.hnorm", "hnorm"},
    {"nextn.eh_proj", "eh_proj"},
    {"nextn.shared_head_norm", "shared_head.norm"},
});

/// "blk.3.attn_q.weight" is {3, "attn_q", ".weight"}.
struct Name {
  explicit Name(std::string_view whole) : module(whole) {
    layer = take_number(module, "blk.");
    const std::size_t dot = std::min(module.rfind('.'), module.size());
    ending = module.substr(dot);
    module = module.substr(0, dot);
  }

  std::optional<int> layer;
  std::string_view module;
  std::string_view ending;
};

std::optional<std::string> renamed(const Name& name, const Architecture& architecture) {
  const char* layers = architecture.is_text_encoder ? "encoder.layer" : "model.layers";
  const std::string prefix = name.layer ? fmt::format("{}.{}.", layers, *name.layer) : "";
  for (const std::span<const Rename> table : {architecture.renames, std::span<const Rename>(kUsualNames)}) {
    const auto one = std::ranges::find(table, fmt::format("{}{}", name.module, name.ending), &Rename::from);
    if (one != table.end()) return fmt::format("{}{}", prefix, one->to);
    const auto all = std::ranges::find(table, name.module, &Rename::from);
    if (all != table.end()) return fmt::format("{}{}{}", prefix, all->to, name.ending);
  }
  // Mixtral's first files have a tensor for each expert, such as "ffn_up.7".
  for (const std::string_view matrix : {"gate", "up", "down"}) {
    const std::string start = fmt::format("ffn_{}.", matrix);
    if (!name.module.starts_with(start)) continue;
    return fmt::format("{}mlp.experts.{}.{}_proj{}", prefix, name.module.substr(start.size()), matrix, name.ending);
  }
  return std::nullopt;
}

struct Piece {
  std::string_view module;
  std::int64_t rows = 0;
};

/// The modules that the converter has put one under another in a tensor, or none. Their sizes follow from the width
/// of the matrix that takes their result.
std::vector<Piece> pieces_of(const Files& files, const Name& name, std::int64_t rows, bool gates_queries) {
  const auto columns_of = [&](std::string_view module) {
    const auto found = files.tensors().find(fmt::format("blk.{}.{}.weight", name.layer.value_or(-1), module));
    return found == files.tensors().end() ? 0 : found->second.tensor.shape.back();
  };
  if (name.module == "attn_qkv" && columns_of("attn_output") != 0) {
    const std::int64_t queries = columns_of("attn_output") * (gates_queries ? 2 : 1);
    const std::int64_t keys = (rows - queries) / 2;
    return {{"attn_q", queries}, {"attn_k", keys}, {"attn_v", rows - queries - keys}};
  }
  if (name.module == "attn_qkv_gate")
    return {{"attn_qkv", rows - columns_of("ssm_out")}, {"attn_gate", columns_of("ssm_out")}};
  if (name.module == "ssm_beta_alpha") return {{"ssm_beta", rows / 2}, {"ssm_alpha", rows - rows / 2}};
  return {};
}

StoredTensor rows_of(StoredTensor tensor, std::int64_t first, std::int64_t count) {
  const std::size_t row_bytes = tensor.bytes.size() / tensor.shape.front();
  tensor.bytes = tensor.bytes.subspan(first * row_bytes, count * row_bytes);
  tensor.shape.front() = count;
  return tensor;
}

}  // namespace

std::string module_name(std::string_view module, const Architecture& architecture) {
  const std::string weight = fmt::format("{}.weight", module);
  const std::string name = renamed(Name(weight), architecture).value_or(weight);
  return name.substr(0, name.rfind(".weight"));
}

Tensors::Tensors(const Files& files, const Projector* projector)
    : files_(files), conventions_(architecture_of(files).conventions) {
  const Architecture& architecture = architecture_of(files);
  const int layers = count_layers(files);
  mtp_prefixes_ = {fmt::format("model.layers.{}.", layers), fmt::format("blk.{}.", layers)};
  for (const auto& [own_name, stored] : files.tensors()) {
    Name name(own_name);
    if (name.layer > layers) continue;
    const std::vector<Piece> pieces = pieces_of(files, name, stored.tensor.shape.front(), architecture.gated_queries);
    if (pieces.empty()) add(renamed(name, architecture).value_or(own_name), stored, own_name);
    // NVFP4 has one scale for the whole matrix.
    const bool is_scale = name.ending.ends_with("scale");
    if (!is_scale && (std::ranges::any_of(pieces, [](const Piece& piece) { return piece.rows < 1; }) ||
                      (!pieces.empty() && stored.tensor.shape.size() == 1 && stored.tensor.type != "F32"))) {
      fail(ErrorKind::bad_file, "{}: tensor {} cannot be cut into the parts that it stands for", stored.file,
           shown(own_name));
    }
    std::int64_t first = 0;
    for (const Piece& piece : pieces) {
      name.module = piece.module;
      const StoredTensor part =
          is_scale ? stored.tensor : rows_of(stored.tensor, std::exchange(first, first + piece.rows), piece.rows);
      add(renamed(name, architecture).value_or(own_name), {part, stored.file}, own_name);
    }
  }
  if (projector == nullptr) return;
  projector_files_ = &projector->files();
  for (const auto& [own_name, stored] : projector_files_->tensors()) {
    add(projector->renamed(own_name).value_or(own_name), stored, own_name);
  }
}

void Tensors::add(const std::string& name, FileTensor entry, std::string_view own_name) {
  if (tensors_.contains(name)) {
    fail(ErrorKind::bad_file, "{}: tensor {} holds what another holds too", entry.file, shown(own_name));
  }
  tensors_.emplace(name, std::move(entry));
}

MappedFiles Tensors::files() const {
  MappedFiles all = files_.files();
  if (projector_files_ != nullptr) std::ranges::copy(projector_files_->files(), std::back_inserter(all));
  return all;
}

void Tensors::drop_resident() const {
  files_.drop_resident();
  if (projector_files_ != nullptr) projector_files_->drop_resident();
}

std::vector<std::string> Tensors::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, stored] : tensors_) {
    const auto starts_name = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (std::ranges::none_of(mtp_prefixes_, starts_name)) names.push_back(name);
  }
  return names;
}

FileTensor Tensors::get(const std::string& name, const StoredTensor& /*expected*/) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    constexpr std::array kEncoders{"model.vis", "model.connector.", "model.multi_modal_projector.",
                                   "model.embed_vision."};
    const bool is_encoders = projector_files_ != nullptr &&
                             std::ranges::any_of(kEncoders, [&](const char* start) { return name.starts_with(start); });
    fail(ErrorKind::bad_file, "{} lacks the tensor that `transformers` calls {}; convert or download the model again",
         (is_encoders ? *projector_files_ : files_).metadata().source(), name);
  }
  return found->second;
}

}  // namespace quire::gguf
