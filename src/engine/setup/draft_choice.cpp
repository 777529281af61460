#include "engine/setup/draft_choice.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace quire {
namespace {

/// Sizes of one family differ by a few added tokens.
constexpr int kMostAddedTokens = 256;

/// An MTP layer that nobody asked for leaves at least this share of the context.
constexpr double kLeastContextShare = 0.9;

bool is_asked_for(const EngineOptions& options) {
  return options.speculate == Speculate::mtp || options.draft_model;
}

int context_of(const Settings& settings) {
  return longest_fitting(settings.layout, settings.pool_blocks, settings.max_context);
}

bool keeps_bits(const Placement& alone, const Placement& drafted) {
  const auto cut = [](const Placement::Part& part) { return std::pair(part.is_on_gpu(), part.first_operation); };
  return alone.numerics == Numerics::portable || std::ranges::equal(alone.parts, drafted.parts, {}, cut, cut);
}

bool displaces(const PlacedModel& alone, const PlacedModel& drafted, const EngineOptions& options) {
  const BytesByPlace before = alone.placement.token_reads();
  const BytesByPlace after = drafted.placement.token_reads();
  const double least_context = context_of(alone.settings) * (options.max_context ? 1 : kLeastContextShare);
  return after.gpu < before.gpu || drafted.placement.weights().file > alone.placement.weights().file ||
         context_of(drafted.settings) < least_context;
}

}  // namespace

std::optional<DraftedModel> DraftedModel::choose(const StoredModel& stored, const Settings& settings,
                                                 const EngineOptions& options) {
  if (options.speculate == Speculate::off || options.speculate == Speculate::lookup) return std::nullopt;
  const Model& model = stored.model();
  const Model* draft = stored.draft() != nullptr ? &stored.draft()->model() : nullptr;
  if (draft != nullptr && draft->pooling) {
    fail(ErrorKind::bad_setting, "--draft-model {} does not generate text", options.draft_model.value_or(""));
  }
  if (draft == nullptr && !stored.has_mtp()) {
    if (options.speculate == Speculate::automatic) return std::nullopt;
    fail(ErrorKind::bad_setting, "--speculate mtp needs an MTP layer, but {}; use --speculate auto or --draft-model",
         model.mtp_layers.empty() ? fmt::format("Quire reads none for a {} model", model.family)
                                  : "this model's files lack the tensors of one");
  }

  DraftedModel drafted{settings};
  drafted.settings.load.drafts = draft != nullptr ? LoadOptions::Drafts::model : LoadOptions::Drafts::mtp;
  const Model& own = draft != nullptr ? *draft : model;
  const KvLayout::Draft shape{.context = std::min(own.context, settings.load.bound.size),
                              .vocabulary = own.vocabulary,
                              .token_shift = draft != nullptr ? 0 : 1};
  drafted.settings.layout = draft != nullptr
                                ? settings.layout.with_draft(shape, draft->layers, options.kv_bits, draft->recurrent)
                                : settings.layout.with_draft(shape, model.mtp_layers, options.kv_bits);
  try {
    drafted.weights = stored.count(drafted.settings.load);
  } catch (const Error& error) {
    if (is_asked_for(options)) throw;
    log::info("the MTP layer is not used: {}", error.what());
    return std::nullopt;
  }
  return drafted;
}

std::optional<PlacedModel> DraftedModel::place(const PlacedModel& alone, EngineOptions options,
                                               const Budgets& budgets) const {
  options.numerics = alone.placement.numerics;
  PlacedModel placed = place_model(weights, settings, options, budgets);
  const bool is_exact = keeps_bits(alone.placement, placed.placement);
  if (is_asked_for(options) && !is_exact) {
    fail(ErrorKind::bad_setting,
         "the draft would push layers of the model to another device, which changes replies under native numerics; "
         "use a smaller draft, more --gpu-memory, or --numerics portable");
  }
  if (is_asked_for(options) || (is_exact && !displaces(alone, placed, options))) return placed;
  log::info("the MTP layer is not used, since it would take memory that the model needs; --speculate mtp uses it");
  return std::nullopt;
}

void require_same_vocabulary(const Tokenizer& model, const Tokenizer& draft, std::string_view draft_name) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::bad_setting, "--draft-model {} has another vocabulary: {}; use a smaller model of the same family",
         draft_name, reason);
  };
  if (std::abs(model.size() - draft.size()) > kMostAddedTokens) {
    refuse(fmt::format("it has {} tokens, and the model {}", draft.size(), model.size()));
  }
  for (TokenId token = 0; token < std::min(model.size(), draft.size()); ++token) {
    const auto is_ordinary = [&](const Tokenizer& one) { return !one.is_special(token) && !one.bytes(token).empty(); };
    if (!is_ordinary(model) || !is_ordinary(draft) || model.bytes(token) == draft.bytes(token)) continue;
    refuse(fmt::format("its token {} is {:?}, and the model's {:?}", token, draft.bytes(token), model.bytes(token)));
  }
}

}  // namespace quire
