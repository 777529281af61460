// The part of the Recorder that has each adapter add its update after a product.

#include <algorithm>

#include "backend/low_rank.h"
#include "models/recorder.h"

namespace quire {
namespace {

/// One of a module's rows, and its place in a matrix that the model has made of several.
struct PlacedRow {
  int place = 0;
  int row = 0;
};

/// Converters to GGUF make neighbours of the two rows of a head that turn together.
int row_in_adapter(int row, int head_dim, bool model_pairs, bool adapter_pairs) {
  if (model_pairs == adapter_pairs) return row;
  const int dim = row % head_dim;
  const int half = head_dim / 2;
  return row - dim + (model_pairs ? dim % 2 * half + dim / 2 : dim % half * 2 + dim / half);
}

}  // namespace

void Recorder::begin_adapting(std::span<const Adapter> adapters, int head_dim) {
  adapters_ = adapters;
  adapted_head_dim_ = std::max(head_dim, 2);
}

void Recorder::end_adapting() {
  for (const Adapter& adapter : std::exchange(adapters_, {})) {
    for (const auto& [key, module] : adapter.modules) {
      if (adapted_modules_.contains(key)) continue;
      fail(ErrorKind::bad_file,
           "{} adapts {:.200}, which is not among the attention and MLP matrices that Quire can adapt in this model; "
           "check that the adapter belongs to it, or merge the two",
           adapter.source, key);
    }
  }
}

void Recorder::plan_updates(MatrixId matrix, const std::vector<Projection>& parts, int columns) {
  std::map<std::string_view, std::pair<const Projection*, std::vector<PlacedRow>>> modules;
  int place = 0;
  for (const Projection& part : parts) {
    if (part.rows.count == 0) continue;
    auto& [any_part, rows] = modules[Adapter::key_of(part.module)];
    any_part = &part;
    for (int index = 0; index < part.rows.count; ++index) {
      rows.push_back({place++, static_cast<int>(part.rows.row(index))});
    }
  }
  const TensorSource::Conventions& stored = weights_->conventions();
  for (const auto& [key, found] : modules) {
    const auto& [part, rows] = found;
    const int offset = rows.front().place;
    const int width = rows.back().place + 1 - offset;
    const bool turns = key.ends_with(".q_proj") || key.ends_with(".k_proj");
    std::vector<LowRankUpdate> updates;
    for (const Adapter& adapter : adapters_) {
      LowRankUpdate& update = updates.emplace_back();
      const auto own = adapter.modules.find(key);
      if (own == adapter.modules.end()) continue;
      const Adapter::Module& module = own->second;
      if (module.rows != part->module_rows || module.columns != columns) {
        fail(ErrorKind::bad_file,
             "{} adapts {} as a matrix of [{}, {}], but the model's is [{}, {}]; it is another model's", adapter.source,
             key, module.rows, module.columns, part->module_rows, columns);
      }
      if (stored.value_heads_tiled != adapter.conventions.value_heads_tiled && key.find(".linear_attn.") != key.npos) {
        fail(ErrorKind::bad_file,
             "{} adapts {}, whose heads GGUF reorders; give the model and the adapter both as GGUF, or neither",
             adapter.source, key);
      }
      update = {module.rank, module.scale, module.a, std::vector<float>(static_cast<std::size_t>(module.rank) * width)};
      for (const auto [at, row] : rows) {
        const std::size_t source = turns ? row_in_adapter(row, adapted_head_dim_, stored.rotary_pairs_adjacent,
                                                          adapter.conventions.rotary_pairs_adjacent)
                                         : row;
        for (std::size_t index = 0; std::cmp_less(index, module.rank); ++index) {
          update.b[index * width + at - offset] = module.b[source * module.rank + index];
        }
      }
    }
    if (std::ranges::count(updates, 0, &LowRankUpdate::rank) == std::ssize(updates)) continue;
    updates_[matrix].push_back({std::string(key), vector(pack_low_rank(updates, columns, width)), offset, width});
  }
}

bool Recorder::add_adapted(const Operation& operation) {
  if (const auto* gated = std::get_if<op::GatedMatMul>(&operation)) {
    if (!updates_.contains(gated->gate) && !updates_.contains(gated->up)) return false;
    add(split(*gated));
    return true;
  }
  const auto* product = std::get_if<op::MatMul>(&operation);
  const auto updates = product != nullptr ? updates_.find(product->weight) : updates_.end();
  if (updates == updates_.end()) return false;
  if (loaded_.program.buffers[product->in.value()].rows != Buffer::Rows::tokens) return false;
  append(*product);
  for (const auto& [key, weights, offset, width] : updates->second) {
    append(op::LowRank{product->in, weights, {product->out, offset, width}});
    adapted_modules_.insert(key);
  }
  return true;
}

}  // namespace quire
