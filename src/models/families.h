#pragma once

#include "models/model.h"

namespace quire::families {

Model llama(const Config& config);
Model mistral(const Config& config);
Model qwen2(const Config& config);
Model qwen3(const Config& config);
Model qwen3_moe(const Config& config);
Model qwen3_5(const Config& config);
Model qwen3_5_moe(const Config& config);
Model lfm2(const Config& config);
Model gemma3(const Config& config);
Model gemma4(const Config& config);
Model gemma4_unified(const Config& config);
Model glm4_moe_lite(const Config& config);
Model glm_moe_dsa(const Config& config);
Model gpt_oss(const Config& config);

}  // namespace quire::families
