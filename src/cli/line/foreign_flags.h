#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <CLI/CLI.hpp>

namespace quire::cli {

inline constexpr std::string_view kStrayArguments = "there are more arguments than MODEL and one value for each flag";

/// Takes a command line that may have been written for another server. The flags of mlx_lm.server become ours. Those of
/// llama-server and vLLM that we do not share give one CLI::ParseError, which says what to write for each.
std::vector<std::string> with_our_flags(CLI::App& app, const std::vector<std::string>& arguments);

}  // namespace quire::cli
