#include "engine/dense_model.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/half.h"
#include "formats/weight_files.h"
#include "models/decoder.h"

namespace quire::testing {
namespace {

using Vector = std::vector<double>;

class DenseModel {
 public:
  DenseModel(const std::filesystem::path& folder, KvBound bound) : bound_(bound) {
    const Config config = Config::read(folder / "config.json");
    decoder_.read(config);
    window_ = config.get("sliding_window", kUnlimited);
    const WeightFiles files(folder);
    for (const auto& [name, entry] : files.tensors()) {
      std::vector<std::uint16_t> halves(entry.tensor.bytes.size() / 2);
      std::memcpy(halves.data(), entry.tensor.bytes.data(), entry.tensor.bytes.size());
      for (const std::uint16_t bits : halves) {
        weights_[name].push_back(entry.tensor.type == "F16" ? from_f16(bits) : from_bf16(bits));
      }
    }
  }

  Vector logprobs(const std::vector<TokenId>& tokens) const {
    std::vector<Vector> hidden;
    for (const TokenId token : tokens) {
      const auto row = weights_.at("model.embed_tokens.weight").begin() + token * decoder_.hidden;
      hidden.emplace_back(row, row + decoder_.hidden);
    }
    for (int layer = 0; layer < decoder_.layer_count; ++layer) {
      run_layer(fmt::format("model.layers.{}.", layer), hidden);
    }

    Vector result;
    for (std::size_t at = 0; at + 1 < tokens.size(); ++at) {
      const Vector logits =
          times(decoder_.tied_embeddings ? "model.embed_tokens" : "lm_head", norm("model.norm", hidden[at]));
      double total = 0;
      for (const double logit : logits) total += std::exp(logit);
      result.push_back(logits[tokens[at + 1]] - std::log(total));
    }
    return result;
  }

 private:
  Vector times(const std::string& name, const Vector& in) const {
    const Vector& matrix = weights_.at(name + ".weight");
    Vector out(matrix.size() / in.size());
    for (std::size_t row = 0; row < out.size(); ++row) {
      out[row] = std::inner_product(in.begin(), in.end(), &matrix[row * in.size()], 0.0);
    }
    return out;
  }

  Vector norm(const std::string& name, Vector in) const {
    const double rms =
        std::sqrt(std::inner_product(in.begin(), in.end(), in.begin(), 0.0) / in.size() + decoder_.epsilon);
    std::ranges::transform(in, weights_.at(name + ".weight"), in.begin(),
                           [&](double x, double w) { return x / rms * w; });
    return in;
  }

  /// The dot product of a query and a key that stand `distance` positions apart.
  double score(const double* query, const double* key, int distance) const {
    const int half = decoder_.head_dim / 2;
    double sum = 0;
    for (int pair = 0; pair < half; ++pair) {
      const double angle = distance * decoder_.rope.frequencies[pair];
      sum += (query[pair] * key[pair] + query[half + pair] * key[half + pair]) * std::cos(angle) +
             (query[pair] * key[half + pair] - query[half + pair] * key[pair]) * std::sin(angle);
    }
    return sum / std::sqrt(decoder_.head_dim);
  }

  Vector attend(int p, const Vector& queries, const std::vector<Vector>& keys,
                const std::vector<Vector>& values) const {
    const int dims = decoder_.head_dim;
    Vector out(queries.size());
    for (int head = 0; head < decoder_.heads; ++head) {
      const int shared = head / (decoder_.heads / decoder_.kv_heads) * dims;
      double total = 0;
      for (int j = 0; j <= p; ++j) {
        const bool pinned = j < bound_.keep;
        if (p - j >= window_ || (!pinned && p - j >= bound_.size - bound_.keep)) continue;
        const double weight =
            std::exp(score(&queries[head * dims], &keys[j][shared], (pinned ? std::min(p, bound_.size - 1) : p) - j));
        total += weight;
        for (int dim = 0; dim < dims; ++dim) out[head * dims + dim] += weight * values[j][shared + dim];
      }
      for (int dim = 0; dim < dims; ++dim) out[head * dims + dim] /= total;
    }
    return out;
  }

  void run_layer(const std::string& name, std::vector<Vector>& hidden) const {
    std::vector<Vector> keys;
    std::vector<Vector> values;
    for (Vector& state : hidden) {
      const auto add = [&](const Vector& branch) { std::ranges::transform(state, branch, state.begin(), std::plus()); };
      Vector in = norm(name + "input_layernorm", state);
      keys.push_back(times(name + "self_attn.k_proj", in));
      values.push_back(times(name + "self_attn.v_proj", in));
      add(times(name + "self_attn.o_proj",
                attend(static_cast<int>(keys.size()) - 1, times(name + "self_attn.q_proj", in), keys, values)));

      in = norm(name + "post_attention_layernorm", state);
      Vector inner = times(name + "mlp.gate_proj", in);
      std::ranges::transform(inner, times(name + "mlp.up_proj", in), inner.begin(),
                             [](double gate, double up) { return gate / (1 + std::exp(-gate)) * up; });
      add(times(name + "mlp.down_proj", inner));
    }
  }

  KvBound bound_;
  Decoder decoder_{.context = 1};
  int window_ = kUnlimited;
  std::map<std::string, Vector> weights_;
};

}  // namespace

std::vector<double> dense_logprobs(const std::filesystem::path& folder, const std::vector<TokenId>& tokens,
                                   KvBound bound) {
  return DenseModel(folder, bound).logprobs(tokens);
}

}  // namespace quire::testing
