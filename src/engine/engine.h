#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine_request.h"
#include "engine/pin.h"
#include "engine/setup/decode_speed.h"
#include "engine/setup/hashing_options.h"
#include "engine/setup/placement.h"
#include "engine/setup/sharing.h"
#include "engine/stats.h"
#include "engine/stream.h"
#include "formats/config.h"
#include "formats/generation_config.h"
#include "models/model.h"
#include "quire/options.h"
#include "spec/attention_span.h"
#include "spec/vision.h"
#include "text/tokenizer.h"

namespace quire {

namespace gguf {
class Files;
}

struct AdapterInfo {
  std::string name;
  Digest digest{};  ///< Of its content.
};

/// What was loaded, and what start-up chose. Fixed for an engine's life.
struct EngineInfo {
  Task task() const { return pooling ? pooling->task : Task::generate; }

  /// The place of the adapter with this name, which may be empty; or kNoAdapter.
  int find_adapter(std::string_view name) const {
    const auto found = std::ranges::find(adapters, name, &AdapterInfo::name);
    return found == adapters.end() ? kNoAdapter : static_cast<int>(found - adapters.begin());
  }

  std::string family;         ///< config.json's `model_type`.
  std::string weight_format;  ///< Such as "bf16" or "q8_0".
  std::string device;         ///< Such as "cpu (avx2, 8 threads)".
  Placement placement;
  DecodeSpeed decode;
  int vocabulary_size = 0;  ///< Rows of the output matrix; token ids are below it.
  int max_context = 0;
  std::string_view context_flag;     ///< The flag whose value keeps that below the model's own context, if one does.
  std::optional<int> short_context;  ///< Longer sequences take LongRoPE's long factors.
  int max_num_seqs = 0;
  KvBound bound;
  int branch_page = kUnlimited;  ///< As in KvLayout.
  bool reuses_prefixes = false;
  bool is_recurrent = false;  ///< It resumes only at checkpoints.
  int lookup_window = 0;      ///< The latest tokens that prompt lookup searches. With 0 it is off.
  LoadOptions::Drafts drafts = LoadOptions::Drafts::none;
  std::size_t weight_bytes = 0;  ///< Of all weights, wherever they lie.
  std::size_t cache_bytes = 0;
  std::size_t bytes_per_token = 0;  ///< Of KV, over all layers.
  GenerationConfig generation;      ///< Its end tokens include the tokenizer's.
  std::optional<Vision> vision;     ///< None for a model that cannot see images.
  std::vector<AdapterInfo> adapters;
  bool is_text_encoder = false;  ///< It keeps no cache.

  // For a model that embeds or reranks.
  std::optional<Pooling> pooling;
  std::vector<HeadLayer> head;
  int state_width = 0;
  int dimensions() const { return head.empty() ? state_width : static_cast<int>(head.back().bias.size()); }
};

struct ClearedCache {
  std::size_t freed_bytes = 0;  ///< Of the pool.
  bool tiers_cleared = true;    ///< Otherwise the deletion goes on behind, and none of its records is used.
};

/// What another worker asks about a handover. docs/internals/kv-transfer.md has the protocol.
enum class HandoverQuery { find, read, release };

/// A loaded model and the thread that runs it. Every member may be called from any thread.
///
/// A reply's tokens and logprobs depend only on the model, `device`, `numerics`, `quantize`, `kv_bits`, `max_kv_size`,
/// `keep` and the request: never on other requests, the cache's content, threads, step sizes or speculation.
class Engine {
 public:
  /// Loads a model's folder or GGUF file. Throws Error, naming the file or setting at fault and the way out.
  Engine(const std::filesystem::path& path, const EngineOptions& given, const HashingOptions& hashing = {},
         const Sharing& sharing = {});

  /// Ends every open request as `cancelled`. If pages wait for the weights' digest, it waits for that too. Then it
  /// gives pending writes to the tiers up to ten seconds. Streams may outlive the engine.
  ~Engine();

  /// Has the destructor wait for the digest only within its ten seconds.
  void limit_shutdown();

  const EngineInfo& info() const;
  const Tokenizer& tokenizer() const;

  /// Queues all the requests or none. Throws Error(bad_request, context_length, queue_full or unavailable).
  ///
  /// `on_update` is called on the engine's thread when one of the streams has something new since it was last read. It
  /// must return quickly without touching the streams, and is never called once they have been destroyed.
  std::vector<Stream> submit(std::vector<EngineRequest> requests, const std::function<void()>& on_update = {});
  Stream submit(EngineRequest request);

  /// Computes a prompt without images, and keeps its state. `on_update` is for the pin's stream. The caller sets the
  /// limits: pins leave other requests less room. Throws as `submit` does.
  std::unique_ptr<Pin> pin(EngineRequest request, const std::function<void()>& on_update = {});

  /// What a pin of so many tokens takes of the pool.
  std::size_t pin_bytes(int tokens) const;

  /// Stands for the weights, the tokenizer and the settings that a reply's bits depend on. The first call hashes the
  /// weights. It waits for that if they are small, and otherwise calls give nothing until it is done.
  std::optional<Digest> fingerprint();

  /// Names a tenant that is here to stay, as one with an API key is. Its tally lasts while it holds nothing, and
  /// another tenant's deletion spares its records even where a tier does not say whose they are.
  void enroll(const std::string& tenant);

  /// Never waits for a step. By the time a stream reports its end, its pages count as used only while a step that was
  /// in flight by then has yet to retire.
  EngineStats stats() const;

  /// Waits for the current step.
  TenantView view(const std::string& tenant);

  /// What keeps the engine from serving: a failed device, a changed file or a hang. Nothing if it is healthy.
  std::optional<std::string_view> fault() const;

  /// Forgets a tenant's cached state, under every salt, and of every model and setting in the tiers. Waits ten seconds
  /// for the current step and the tiers, and five more for each disk that hangs.
  ClearedCache clear_cache(const std::string& tenant);

  /// Gives nothing if there is no such handover. Throws Error(conflict) if the other worker's weights or numeric
  /// settings differ, Error(unavailable) while this one's digest is unknown, and Error(bad_request).
  std::optional<std::string> answer_peer(HandoverQuery query, std::string_view handover, std::string_view body);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace quire
