#pragma once

#include <string_view>

#include "formats/config.h"

namespace quire {

inline constexpr int kLargestSize = 1 << 22;
inline constexpr int kMostHeads = 4096;
inline constexpr int kMostLayers = 4096;
inline constexpr int kLongestContext = 1 << 30;

/// A whole number from 1 to `most`. It is required if `fallback` is 0.
int read_size(const Config& config, std::string_view key, int fallback, int most = kLargestSize);
int read_even_size(const Config& config, std::string_view key, int fallback, int most);

/// The length of a convolution.
int read_taps(const Config& config, std::string_view key, int fallback);

/// A finite number above 0. It is required if `fallback` is 0.
double read_positive(const Config& config, std::string_view key, double fallback = 0);

/// The text half of a multimodal config, or else the config itself.
Config text_config(const Config& config);

/// `rope_scaling`, or else `rope_parameters`.
std::optional<Config> rope_section(const Config& config);

}  // namespace quire
