#include "engine/engine.h"

#include <algorithm>

#include "base/hash.h"
#include "base/interrupts.h"
#include "base/log.h"
#include "base/system.h"
#include "engine/engine_thread.h"
#include "engine/setup/backends.h"
#include "engine/setup/fingerprint.h"
#include "engine/setup/model_identity.h"
#include "engine/setup/stored_model.h"
#include "engine/validate.h"

namespace quire {
namespace {

std::vector<TokenId> within(int vocabulary, std::vector<TokenId> tokens) {
  std::erase_if(tokens, [&](TokenId token) { return token < 0 || token >= vocabulary; });
  return tokens;
}

GenerationConfig read_generation(const std::filesystem::path& path, const Tokenizer& tokenizer, int vocabulary) {
  GenerationConfig generation = read_generation_config(path);
  std::vector<TokenId>& ends = generation.end_tokens;
  if (const auto named = generation.named_tokens.find("eos_token"); named != generation.named_tokens.end()) {
    const std::optional<TokenId> token = tokenizer.find(named->second);
    if (token && std::ranges::count(ends, *token) == 0) ends.push_back(*token);
  }
  ends = within(vocabulary, ends);
  return generation;
}

std::array<TokenId, 2> find_yes_and_no(const Tokenizer& tokenizer, const Model& model) {
  const auto find = [&](std::string_view word) {
    const std::optional<TokenId> token = tokenizer.find(word);
    if (!token || *token >= model.vocabulary) {
      fail(ErrorKind::bad_file, "a {} reranker answers yes or no, but its tokenizer has no token '{}'", model.family,
           word);
    }
    return *token;
  };
  return {find("yes"), find("no")};
}

/// Those that bits depend on, and that the identity of cached state leaves out.
Digest digest_of_settings(const EngineInfo& info, const Tokenizer& tokenizer) {
  const GenerationConfig& generation = info.generation;
  TaggedHasher hasher;
  hasher.add("tokenizer", tokenizer.digest()).add("most kept", std::array{info.bound.most_kept});
  hasher.add("ends", generation.end_tokens).add("suppressed", generation.suppressed_tokens);
  return hasher.add("suppressed first", generation.suppressed_first_tokens).finish();
}

SuppressedTokens suppressed_by(const GenerationConfig& generation, int vocabulary) {
  return {within(vocabulary, generation.suppressed_first_tokens), within(vocabulary, generation.suppressed_tokens)};
}

}  // namespace

struct Engine::Parts {
  EngineInfo info;
  bool hands_over = false;
  std::optional<Tokenizer> tokenizer;
  HashingOptions hashing;
  std::shared_ptr<Resources> resources;
  std::vector<Budget::Reservation> reservations;
  KvLayout layout;
  std::optional<EngineThread> thread;
  std::optional<Fingerprint> fingerprint;  ///< It may use the thread's identity.

  /// Reserves the model's memory, gives its weights to the backend, and starts the thread.
  void start(const StoredModel& stored, OpenedModel opened, const EngineOptions& options);
};

void Engine::Parts::start(const StoredModel& stored, OpenedModel opened, const EngineOptions& options) {
  Settings& settings = opened.settings;
  std::unique_ptr<Backend>& backend = opened.backend;
  std::vector<Budget::Reservation> reserved = resources->memory.reserve(opened.placement);
  const int wanted_context = settings.max_context;
  settle_context(settings, options);
  if (!info.pooling) info.decode = DecodeSpeed::measure(opened.placement, stored.tensors().files(), resources->threads);

  LoadedModel loaded = stored.load(*backend, settings.load);
  if (!loaded.unused.empty()) {
    log::warning(
        "the model does not use {} of its tensors, such as {}; check that config.json belongs to these weights",
        loaded.unused.size(), loaded.unused.front());
  }
  info.device = backend->describe();
  info.placement = std::move(opened.placement);
  info.max_context = settings.max_context;
  const bool could_be_longer = settings.max_context < usual_context(stored.model()) || options.max_kv_size;
  info.context_flag = settings.max_context < wanted_context ? "--cache-memory" : could_be_longer ? "--max-context" : "";
  info.max_num_seqs = settings.limits.sequences;
  info.bound = settings.load.bound;
  info.branch_page = settings.layout.branch_page();
  info.reuses_prefixes = settings.prefix_cache;
  layout = settings.layout;
  info.bytes_per_token = settings.layout.bytes_per_token();
  info.weight_bytes = backend->weight_bytes();
  info.cache_bytes = settings.pool_blocks * settings.layout.block_bytes;
  info.vision = loaded.vision;
  info.drafts = settings.load.drafts;
  info.is_recurrent = settings.layout.state_blocks > 0;
  if (loaded.head) {
    info.head = *loaded.head;
    info.state_width = loaded.program.buffers[loaded.program.logits.value()].width;
  } else {
    settings.suppressed = suppressed_by(info.generation, info.vocabulary_size);
    settings.limits.steps_in_flight = backend->steps_in_flight();
  }
  const NumericSettings numeric{backend->numerics(), options.quantize, options.kv_bits, settings.load.bound};
  const auto make_identity = [&] {
    return std::make_unique<ModelIdentity>(stored, numeric, settings.threads, hashing);
  };
  std::unique_ptr<ModelIdentity> identity = TierSet::is_wanted(options) ? make_identity() : nullptr;
  if (TierSet::needs_digests(options)) {
    fingerprint.emplace(*identity, digest_of_settings(info, *tokenizer));
  } else if (!info.pooling) {
    fingerprint.emplace(make_identity(), digest_of_settings(info, *tokenizer));
  }
  thread.emplace(std::move(backend), std::move(loaded), settings, options, resources->threads, std::move(identity));
  reservations = std::move(reserved);
}

Engine::Engine(const std::filesystem::path& path, const EngineOptions& given, const HashingOptions& hashing,
               const Sharing& sharing)
    : parts_(std::make_unique<Parts>()) {
  parts_->hashing = hashing;
  // Everything that can be refused is, before the slow part: loading the weights.
  const StoredModel stored = StoredModel::open(path, given);
  const Model& model = stored.model();
  const EngineOptions options = fit_options(given, model);
  Settings settings = settle(options, model);
  const WeightCount weights = stored.count(settings.load);
  const Tokenizer& tokenizer = parts_->tokenizer.emplace(Tokenizer::load(path));
  if (model.task() == Task::rerank && !model.is_text_encoder)
    settings.load.yes_and_no = find_yes_and_no(tokenizer, model);
  if (const StoredModel* draft = stored.draft()) {
    require_same_vocabulary(tokenizer, Tokenizer::load(draft->path()), options.draft_model.value_or(""));
  }
  const std::optional<DraftedModel> drafted = DraftedModel::choose(stored, settings, options);
  const bool looks_up = options.speculate == Speculate::lookup || options.speculate == Speculate::automatic;
  parts_->info = {.family = model.family,
                  .weight_format = std::string(name_of(weights.format)),
                  .vocabulary_size = model.vocabulary,
                  .lookup_window = looks_up ? settings.load.bound.size : 0,
                  .generation = read_generation(path, tokenizer, model.vocabulary),
                  .is_text_encoder = model.is_text_encoder,
                  .pooling = model.pooling};
  for (std::size_t at = 0; at < options.adapters.size(); ++at) {
    parts_->info.adapters.push_back({options.adapters[at].name, stored.adapters()[at].digest});
  }
  // Under a bound within the short context, no token ever sees another from further away than that.
  if (model.short_context != 0 && model.short_context < settings.load.bound.size) {
    parts_->info.short_context = model.short_context;
  }
  parts_->hands_over = !options.tiers.peer_key.empty();

  parts_->resources = sharing.resources ? sharing.resources : std::make_shared<Resources>(options);
  open_devices(
      weights, settings, drafted, options, parts_->resources->memory, parts_->resources->threads,
      [&](OpenedModel opened) { parts_->start(stored, std::move(opened), options); }, sharing);
}

Engine::~Engine() = default;

void Engine::limit_shutdown() {
  parts_->thread->limit_shutdown();
}

const EngineInfo& Engine::info() const {
  return parts_->info;
}

const Tokenizer& Engine::tokenizer() const {
  return *parts_->tokenizer;
}

std::vector<Stream> Engine::submit(std::vector<EngineRequest> requests, const std::function<void()>& on_update) {
  std::vector<std::unique_ptr<Request>> accepted;
  for (EngineRequest& request : requests) {
    check_interrupts();
    validate(request, info());
    request.hands_over = request.hands_over && parts_->hands_over;
    accepted.push_back(std::make_unique<Request>(std::move(request), info()));
  }
  return parts_->thread->submit(std::move(accepted), on_update);
}

Stream Engine::submit(EngineRequest request) {
  std::vector<EngineRequest> one;
  one.push_back(std::move(request));
  return std::move(submit(std::move(one)).front());
}

std::unique_ptr<Pin> Engine::pin(EngineRequest request, const std::function<void()>& on_update) {
  request.max_tokens = 0;
  request.charge.reset();
  validate(request, info());
  if (!info().reuses_prefixes) fail(ErrorKind::bad_request, "nothing can be pinned with --disable-prefix-cache");
  const auto order = std::make_shared<PinOrder>();
  order->make_request = [&info = info(), request = std::move(request)] {
    return std::make_unique<Request>(request, info);
  };
  return parts_->thread->pin(order, on_update);
}

std::size_t Engine::pin_bytes(int tokens) const {
  return Pins::blocks_for(parts_->layout, tokens) * parts_->layout.block_bytes;
}

std::optional<Digest> Engine::fingerprint() {
  return parts_->fingerprint ? parts_->fingerprint->find() : std::nullopt;
}

void Engine::enroll(const std::string& tenant) {
  parts_->thread->enroll(tenant);
}

EngineStats Engine::stats() const {
  return parts_->thread->stats();
}

TenantView Engine::view(const std::string& tenant) {
  return parts_->thread->view(tenant);
}

std::optional<std::string_view> Engine::fault() const {
  return parts_->thread->fault();
}

ClearedCache Engine::clear_cache(const std::string& tenant) {
  return parts_->thread->forget(tenant);
}

std::optional<std::string> Engine::answer_peer(HandoverQuery query, std::string_view handover, std::string_view body) {
  TierConnector* connector = parts_->thread->connector();
  if (!parts_->hands_over) return std::nullopt;
  const std::optional<tiers::ModelDigests> digests = connector->model();
  if (!digests) fail(ErrorKind::unavailable, "this worker has not hashed its weights yet");
  const std::string model = to_hex(digests->model) + '\n';
  if (!body.starts_with(model)) fail(ErrorKind::conflict, "this worker has other weights or numeric settings");
  body.remove_prefix(model.size());
  if (query == HandoverQuery::find) return connector->handovers().find(handover, body);
  if (query == HandoverQuery::read) return connector->handovers().read(handover, body);
  return connector->handovers().release(handover) ? std::optional("") : std::nullopt;
}

}  // namespace quire
