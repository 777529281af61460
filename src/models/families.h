#pragma once

#include "models/decoder.h"
#include "models/model.h"

namespace quire::families {

Model bert(const Config& config);
Model roberta(const Config& config);
Model llama(const Config& config);
Model smollm3(const Config& config);
Model mistral(const Config& config);
Model mixtral(const Config& config);
Model phi3(const Config& config);
Model granite(const Config& config);
Model granitemoe(const Config& config);
Model granitemoehybrid(const Config& config);
Model nemotron_h(const Config& config);
Model minimax_m2(const Config& config);
Model deepseek_v3(const Config& config);
Model deepseek_v32(const Config& config);
Model qwen2(const Config& config);
Model qwen3(const Config& config);
Model qwen3_moe(const Config& config);
Model qwen2_5_vl(const Config& config);
Model qwen3_vl(const Config& config);
Model qwen3_vl_moe(const Config& config);
Model mistral3(const Config& config);
Model smolvlm(const Config& config);
Model qwen3_5(const Config& config);
Model qwen3_5_moe(const Config& config);
Model qwen3_next(const Config& config);
Model lfm2(const Config& config);
Model lfm2_moe(const Config& config);
Model gemma3(const Config& config);
Model gemma4(const Config& config);
Model gemma4_unified(const Config& config);
Model glm4_moe(const Config& config);
Model glm4_moe_lite(const Config& config);
Model glm_moe_dsa(const Config& config);
Model gpt_oss(const Config& config);

Decoder read_llama(const Config& config);

/// Mistral or Ministral 3, as the config's `model_type` says.
Decoder read_mistral(const Config& config);

/// What Gemma 3 and 4 share, read over a version's own defaults. It leaves out the ropes and the windows.
Decoder read_gemma(const Config& config, Decoder decoder);

/// The encoder that Qwen3-VL and Qwen3.5 share, if the config has one that fits the text model.
std::optional<Encoder> qwen_encoder(const Config& config, int hidden, TokenId usual_token);
std::optional<Encoder> qwen2_5_encoder(const Config& config, int hidden);

/// `own` is the `vision_config`, and `vision` has the tokens that mark an image.
using ReadGemmaEncoder = Encoder (*)(const Config& config, const Config& own, Vision vision, const Decoder& decoder);

/// None if the config has no encoder, or one that cannot be used; the text model serves without it.
std::optional<Encoder> gemma_encoder(const Config& config, const Vision& tokens, const Decoder& decoder,
                                     ReadGemmaEncoder read);
std::optional<Encoder> gemma4_encoder(const Config& config, const Decoder& decoder);
std::optional<Encoder> gemma4_unified_encoder(const Config& config, const Decoder& decoder);

}  // namespace quire::families
