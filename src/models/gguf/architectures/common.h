#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "models/gguf/architectures.h"
#include "models/gguf/translation.h"

// The architectures of each publisher, and the groups of keys that several of them have.

namespace quire::gguf {

std::span<const Architecture> bert_architectures();
std::span<const Architecture> deepseek_architectures();
std::span<const Architecture> gemma_architectures();
std::span<const Architecture> ibm_architectures();
std::span<const Architecture> lfm2_architectures();
std::span<const Architecture> llama_architectures();
std::span<const Architecture> minimax_architectures();
std::span<const Architecture> nvidia_architectures();
std::span<const Architecture> openai_architectures();
std::span<const Architecture> phi_architectures();
std::span<const Architecture> qwen_architectures();

inline constexpr std::string_view kKvHeads = "attention.head_count_kv";
inline constexpr std::string_view kWindow = "attention.sliding_window";
inline constexpr std::string_view kWindowPattern = "attention.sliding_window_pattern";

inline constexpr TensorSource::Conventions kMambaConventions{.decay_is_negated_exp = true,
                                                             .rotary_pairs_adjacent = true};

void translate_sizes(Translation& model);

/// Llama 3's scaling is not among these keys: it comes as the tensor `rope_freqs`.
void translate_rope(Translation& model, const std::string& section, double usual_theta);

/// The sizes and the rope.
void translate_plain(Translation& model);

void translate_experts(Translation& model, std::string_view count_key, std::string_view chosen_key);

/// Refuses experts that are chosen otherwise.
void require_sigmoid_router(const Translation& model);

/// The keys of DeepSeek-V3's router and experts.
void translate_deepseek_experts(Translation& model);

/// For a family whose rope may turn only some of a head.
void translate_rotary_share(Translation& model);

int mamba_head_dim(const Translation& model);

/// Gives a flag for each layer that slides.
std::vector<int> translate_windows(Translation& model, int usual_period);

/// A flag for each layer, from a list of them or from the period with which a layer has none.
std::vector<int> read_pattern(const Translation& model, std::string_view key, int usual_period);

}  // namespace quire::gguf
