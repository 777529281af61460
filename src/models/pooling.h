#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/config.h"
#include "spec/task.h"

namespace quire {

struct Model;
struct Projection;
class Weights;

/// A layer between a text's pooled state and its embedding or score. The host computes it.
struct HeadLayer {
  /// These parts, one under another.
  static HeadLayer of(const std::vector<Projection>& parts, int inputs);

  /// An `nn.Linear`, with its bias if it has one.
  static HeadLayer read(Weights& weights, const std::string& module, int outputs, int inputs);

  /// For a classifier of two classes, the first of which means a match: its one logit.
  HeadLayer difference() const;

  std::vector<float> weights;  ///< [outputs][inputs]
  std::vector<float> bias;     ///< [outputs]
  bool has_tanh = false;
};

/// How a model that does not generate makes one vector of a text's last hidden states.
struct Pooling {
  enum class Mode { first, last, mean, max, mean_sqrt_length, weighted_mean };

  Task task = Task::embed;
  Mode mode = Mode::mean;
  bool normalizes = false;
  std::optional<int> most_tokens;  ///< That its publisher gives it, if that is not its whole context.

  // From the files of `sentence-transformers`.
  std::map<std::string, std::string> prompts;  ///< By name: what goes before a text.
  std::string default_prompt;
  bool pools_prompt = true;
  bool lowers_case = false;
  std::vector<std::filesystem::path> dense_folders;
};

/// The key under which a config that was made from a GGUF file has that file's `pooling_type`.
inline constexpr std::string_view kGgufPoolingKey = "gguf_pooling_type";
enum class GgufPooling { none, mean, first, last, rank };

/// What the config itself says about it. Throws Error(bad_file), naming the key.
void read_pooling(const Config& config, Model& model);

/// Lets the files beside a config.json say whether the model embeds or reranks, and how. Throws Error(bad_file) for
/// modules that are not supported, naming the file.
void read_pooling_beside(const std::filesystem::path& folder, Model& model);

/// The layers in `dense_folders`, which take so many inputs. Throws Error(bad_file).
std::vector<HeadLayer> read_dense_layers(const Pooling& pooling, int inputs);

}  // namespace quire
