#pragma once

#include "cli/commands.h"
#include "cli/line/flags.h"

// The flags that several commands share, and the longer lists.

namespace quire::cli {

CLI::Option* add_device_list(CLI::App& command);
void add_projector_flags(CLI::App& command, EngineOptions& options);
void add_engine_flags(CLI::App& command, EngineOptions& options);
void add_peer_flags(CLI::App& command, TierOptions& options);
void add_reply_flags(CLI::App& command, SamplingFlags& sampling, TemplateOptions& chat);
void add_limit_flags(CLI::App& command, http::Limits& limits, int& max_queue);
void add_image_limits(Flags& flags, media::PictureOptions& options);

/// They take effect as soon as they are read.
void add_log_flags(CLI::App& command);

}  // namespace quire::cli
