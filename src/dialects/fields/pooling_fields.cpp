#include "dialects/fields/pooling_fields.h"

#include "dialects/fields/common_fields.h"
#include "engine/pooler.h"

namespace quire {

PooledTexts read_pooling_settings(const Field& body) {
  PooledTexts texts{.prompt_name = body["prompt_name"].optional_string()};
  if (body["truncate"].boolean().value_or(false)) texts.cut_to = Field::kMaxInt;
  // vLLM's, in which -1 means the model's context.
  if (const Field most = body["truncate_prompt_tokens"])
    texts.cut_to = read_max_tokens(most, 1).value_or(Field::kMaxInt);
  if (const Field side = body.first_of({"truncation_side", "truncation_direction"});
      side && side.string() != "right" && side.string() != "Right") {
    side.reject_unsupported("right");
  }
  if (body["add_special_tokens"].boolean() == false)
    body["add_special_tokens"].reject("cannot be false; send token ids");
  read_cache_settings(body, texts.request);
  return texts;
}

std::vector<PooledTexts::Input> read_embedding_inputs(const Field& field) {
  const bool several = field.required().is_list() && !field.is_list_of_numbers();
  std::vector<PooledTexts::Input> inputs;
  for (const Field& one : several ? field.items(kMaxPooledTexts) : std::vector{field}) {
    if (!one.is_string() && !one.is_list()) one.reject("must be a string, a list of token ids, or a list of either");
    inputs.push_back(one.is_string() ? PooledTexts::Input{one.string(), {}, one.path()}
                                     : PooledTexts::Input{std::nullopt, one.token_ids(), one.path()});
  }
  return inputs;
}

void shorten(std::vector<float>& embedding, std::optional<int> dimensions, const EngineInfo& info) {
  if (!dimensions || *dimensions == std::ssize(embedding)) return;
  embedding.resize(*dimensions);
  if (info.pooling && info.pooling->normalizes) normalize(embedding);
}

}  // namespace quire
