#pragma once

#include <string>

#include <CLI/CLI.hpp>

// Both are made from the command line's own description, so they cannot fall behind it.

namespace quire::cli {

/// `shell` is bash, zsh or fish.
std::string completion_script(const CLI::App& app, const std::string& shell);

/// In roff.
std::string manual_page(const CLI::App& app);

}  // namespace quire::cli
