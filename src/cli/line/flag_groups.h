#pragma once

#include "cli/commands.h"
#include "cli/line/flags.h"

// The flags that several commands share.

namespace quire::cli {

/// Adds a command that takes MODEL, --revision and --config, and then calls `run`. Gives it with its settings, which it
/// owns. `example` is the rest of a command line, for its help.
template <typename Settings>
std::pair<CLI::App&, Settings&> add_command(CLI::App& app, const char* name, auto run, const char* summary,
                                            const char* example = "") {
  const auto settings = std::make_shared<Settings>();
  CLI::App& command = *app.add_subcommand(name, summary)->callback([settings, run] { run(*settings); });
  const char* help = "A folder, a .gguf file, or on Hugging Face: owner/name[@REVISION][:Q4_K_M], or a URL";
  command.add_option("MODEL", settings->name, help)->required()->transform(with_home_folder)->type_name("");
  Flags flags(command, "Options");
  flags.text("--revision", "REVISION", settings->revision, "A branch, tag or commit, or refs/pr/N [main]");
  flags.add("--config", "FILE", "Read settings from TOML or YAML; flags replace them", [](auto&, auto&) {});
  command.footer(fmt::format("Example:\n  quire {} HuggingFaceTB/SmolLM2-360M-Instruct{}", name, example));
  return {command, *settings};
}

CLI::Option* add_device_list(CLI::App& command);
void add_projector_flags(CLI::App& command, EngineOptions& options);
void add_engine_flags(CLI::App& command, EngineOptions& options);
void add_reply_flags(CLI::App& command, SamplingFlags& sampling, TemplateOptions& chat);
void add_image_limits(Flags& flags, media::ImageOptions& options);

/// It has a file of its own, the only one here that uses the server.
void add_serve(CLI::App& app);

}  // namespace quire::cli
