#pragma once

#include <string>
#include <vector>

#include <CLI/CLI.hpp>

namespace quire::cli {

/// A command line, with the flags of its `--config FILE` before its own, which so replace them. The file's `model`
/// becomes the default of MODEL. Throws Error, naming the file and the line.
std::vector<std::string> with_config_flags(CLI::App& app, std::vector<std::string> arguments);

}  // namespace quire::cli
