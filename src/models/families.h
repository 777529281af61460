#pragma once

#include "models/model.h"

namespace quire::families {

Model llama(const Config& config);
Model mistral(const Config& config);
Model qwen2(const Config& config);
Model qwen3(const Config& config);
Model gemma3(const Config& config);
Model gpt_oss(const Config& config);

}  // namespace quire::families
