#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "dialects/fields/field.h"

// Clients send the fields of the server that they were written for. One that would change a reply is either read as
// another spelling of ours, or refused here.

namespace quire {

struct Unsupported {
  std::string_view name;
  std::array<std::string_view, 2> harmless;  ///< The values, as JSON, that ask for nothing.
  std::string_view instead;                  ///< Our nearest field or flag, if there is one.
};

/// Throws Error(bad_request) for the first field of `table` to which `object` gives a value that is not harmless.
inline void refuse_unsupported(const Field& object, std::span<const Unsupported> table) {
  for (const auto& [name, harmless, instead] : table) {
    const Field field = object[name];
    const auto matches = [&field](std::string_view json) { return !json.empty() && field.equals(json); };
    if (!field || std::ranges::any_of(harmless, matches)) continue;
    const std::string reason = harmless[0].empty()
                                   ? "is not supported; leave it out"
                                   : fmt::format("is not supported with this value; use {}", harmless[0]);
    field.reject(instead.empty() ? reason : fmt::format("{}. Use {} instead", reason, instead));
  }
}

inline constexpr std::string_view kSamplers = "'temperature', 'top_k', 'top_p' and 'min_p'";
inline constexpr std::string_view kPenalties = "'repetition_penalty', 'presence_penalty' and 'frequency_penalty'";
inline constexpr std::string_view kAdapters = "the name of one of the server's --lora adapters as 'model'";
inline constexpr std::string_view kSchemas = "'response_format' or 'structured_outputs'";

/// Those that no route which generates has. A sampler's further settings, such as `dry_base`, are not listed: they do
/// nothing while it is off.
inline constexpr auto kForeignInGeneration = std::to_array<Unsupported>({
    // OpenAI
    {"audio"},
    {"function_call", {R"("none")", R"("auto")"}, "'tool_choice'"},
    {"modalities", {R"(["text"])"}},
    {"web_search_options"},
    // vLLM
    {"allowed_token_ids", {}, "'logit_bias'"},
    {"bad_words", {"[]"}, "'logit_bias'"},
    {"guided_choice", {}, kSchemas},
    {"guided_grammar", {}, kSchemas},
    {"guided_json", {}, kSchemas},
    {"guided_regex", {}, kSchemas},
    {"length_penalty", {"1"}},
    {"logits_processors", {"[]"}, "'logit_bias'"},
    {"logprob_token_ids", {"[]"}, "'top_logprobs'"},
    {"prompt_embeds"},
    {"prompt_logprobs", {}, "'echo' with 'logprobs'"},
    {"repetition_detection", {}, kPenalties},
    {"structural_tag", {}, kSchemas},
    {"truncate_prompt_tokens"},
    {"use_beam_search", {"false"}, "'n'"},
    // llama.cpp, and the servers that follow it
    {"adaptive_target", {"-1"}, kSamplers},
    {"banned_strings", {"[]"}, "'logit_bias'"},
    {"dry_multiplier", {"0"}, kPenalties},
    {"dynatemp_range", {"0"}, kSamplers},
    {"grammar", {R"("")"}, kSchemas},
    {"json_schema", {}, kSchemas},
    {"lora", {"[]"}, kAdapters},
    {"min_keep", {"0", "1"}, kSamplers},
    {"mirostat", {"0"}, kSamplers},
    {"mirostat_mode", {"0"}, kSamplers},
    {"n_indent", {"0"}, "'stop'"},
    {"n_probs", {"0"}, "'logprobs' and 'top_logprobs'"},
    {"post_sampling_probs", {"false"}, "'logprobs'"},
    {"samplers", {"[]"}, kSamplers},
    {"smoothing_factor", {"0"}, kSamplers},
    {"t_max_predict_ms", {"0", "-1"}, "'max_tokens'"},
    {"tfs", {"1"}, kSamplers},
    {"tfs_z", {"1"}, kSamplers},
    {"top_a", {"0"}, kSamplers},
    {"top_n_sigma", {"-1", "0"}, kSamplers},
    {"typ_p", {"1"}, kSamplers},
    {"typical_p", {"1"}, kSamplers},
    {"xtc_probability", {"0"}, kSamplers},
    // SGLang
    {"custom_logit_processor", {}, "'logit_bias'"},
    {"ebnf", {}, kSchemas},
    {"lora_path", {}, kAdapters},
    {"regex", {}, kSchemas},
    {"return_hidden_states", {"false"}},
    {"sampling_params", {"{}"}, kSamplers},
    {"stop_regex", {"[]"}, "'stop'"},
    // Ollama and mlx-lm
    {"adapters", {}, kAdapters},
    {"format", {R"("")"}, kSchemas},
    {"options", {"{}"}, "fields of the request itself, such as 'temperature' and 'max_tokens'"},
    // transformers and TGI
    {"adapter_id", {}, kAdapters},
    {"epsilon_cutoff", {"0"}, kSamplers},
    {"eta_cutoff", {"0"}, kSamplers},
    {"guidance_scale", {"1"}},
    {"no_repeat_ngram_size", {"0"}, kPenalties},
    {"num_beams", {"1"}, "'n'"},
    {"num_return_sequences", {"1"}, "'n'"},
    {"parameters", {"{}"}, "fields of the request itself, such as 'temperature' and 'max_tokens'"},
    {"penalty_alpha", {"0"}, kPenalties},
    {"watermark", {"false"}},
});

inline constexpr std::string_view kWholePenalties = "'repetition_penalty', which counts the whole context";

/// These would act only in a request that has a penalty on repeats.
inline constexpr auto kPenaltyWindows = std::to_array<Unsupported>({
    {"frequency_context_size", {}, kWholePenalties},
    {"presence_context_size", {}, kWholePenalties},
    {"repeat_last_n", {"-1"}, kWholePenalties},
    {"repetition_context_size", {}, kWholePenalties},
});

/// Those that no route which takes a chat has.
inline constexpr auto kForeignInChats = std::to_array<Unsupported>({
    {"chat_template", {}, "the server's --chat-template"},
    {"documents", {"[]"}, "a message's text"},
    {"echo", {"false"}},
    {"functions", {"[]"}, "'tools'"},
    {"mm_processor_kwargs", {"{}"}, "an image's 'detail'"},
    {"reasoning_format", {R"("auto")", R"("deepseek")"}, "'include_reasoning'"},
    {"role_mapping", {"{}"}, "the server's --chat-template"},
    {"safe_prompt", {"false"}, "a system message"},
    {"suffix", {R"("")"}, "/v1/completions"},
});

}  // namespace quire
