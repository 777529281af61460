#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "formats/config.h"
#include "models/adapter.h"
#include "models/pooling.h"
#include "models/quantization.h"
#include "models/rope.h"
#include "models/tensor_source.h"
#include "spec/vision.h"

namespace quire {

class Recorder;
class Weights;

/// A model's encoder of images.
struct Encoder {
  Vision vision;

  /// Records the stages, unless the checkpoint has been stripped of their weights.
  std::function<std::optional<EncoderProgram>(Recorder&)> record;
};

/// What a model's config says about it, in terms that name no architecture.
struct Model {
  std::string family;
  std::string config;                 ///< The text of all that it was described from.
  std::vector<UnreadKeys> unapplied;  ///< Of that, the keys that could change a reply and are not acted on.

  /// Raised for the configs whose state a correction has changed, so that what earlier versions stored is not found.
  int revision = 0;

  int vocabulary = 0;
  int context = 0;
  int short_context = 0;  ///< As `Rope::short_context`.
  std::vector<LayerState> layers;
  std::vector<RecurrentState> recurrent;
  Quantization quantization;
  std::optional<Encoder> encoder;

  bool is_text_encoder = false;    ///< Every token sees the whole text, so nothing can be cached.
  std::optional<Pooling> pooling;  ///< For a model that embeds or reranks, and does not generate.

  /// Records the forward pass, and gives the buffer of logits; or with `pooling`, that of the last hidden states.
  std::function<BufferId(Recorder&)> forward;

  /// For a family that may have an MTP layer: what that keeps, and whether a checkpoint has its weights.
  std::vector<LayerState> mtp_layers;
  std::function<bool(const Weights&)> has_mtp;

  Task task() const { return pooling ? pooling->task : Task::generate; }

  /// Whether the family's rerankers are decoders, which are asked if a document fits and answer yes or no.
  bool judges_documents() const { return family.starts_with("qwen3"); }
};

/// Throws Error(bad_file) for a model that is not supported or does not add up, naming the key.
/// `preprocessor` says how images are scaled; without it they are as the family's published models have them.
Model describe_model(const Config& config, const std::optional<Config>& preprocessor = std::nullopt);

struct LoadOptions {
  std::optional<WeightFormat> quantize;  ///< As `MatrixSource::quantize`, for most matrices.
  KvBound bound;
  bool counts_only = false;  ///< The backend will read no matrix's weights.

  enum class Drafts { none, mtp, model };
  Drafts drafts = Drafts::none;  ///< What is loaded as the program's draft.

  std::span<const Adapter> adapters;
  std::array<TokenId, 2> yes_and_no{};  ///< For a reranker that is a decoder.
};

/// A table of sines and cosines that the host fills for each step.
struct RotaryTable {
  enum class At { tokens, pinned, patches };  ///< `pinned` is `KvBound::pinned_position` of the tokens', on each axis.
  Rope rope;
  At at = At::tokens;

  bool operator==(const RotaryTable&) const = default;
};

/// What an encoder adds to each token's embedding. The host looks it up, into a buffer.
struct LearnedPositions {
  BufferId buffer;
  int width = 0;
  std::vector<float> positions;  ///< [positions][width]
  std::vector<float> types;      ///< [token types][width]
};

struct LoadedModel {
  Program program;
  std::vector<RotaryTable> rotary_tables;
  WeightFormat format = WeightFormat::f32;  ///< That of most of the layers' weights.
  std::optional<Vision> vision;
  std::optional<LearnedPositions> positions;
  std::optional<std::vector<HeadLayer>> head;  ///< Only a model with a Pooling has one, which may be empty.
  std::vector<std::string> unused;             ///< Tensors that the model neither reads nor knows that it can skip.
};

struct DraftSource {
  const Model& model;
  const TensorSource& tensors;
};

/// Gives the model's weights to a backend, and then any draft's. Throws Error(bad_file), naming any tensor that is
/// missing or wrong.
LoadedModel load_model(const Model& model, const TensorSource& tensors, WeightSink& backend, const LoadOptions& options,
                       const DraftSource* draft = nullptr);

}  // namespace quire
