#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "chat/generation.h"
#include "chat/media/picture_loader.h"
#include "chat/prompt_builder.h"
#include "quire/options.h"
#include "server/http/limits.h"

// Each command writes its result to standard output and all else to standard error, and throws Error.

namespace quire::cli {

struct ModelSettings {
  std::string name;  ///< A folder, a GGUF file, owner/name or owner/name:TAG.
  EngineOptions engine;
};

struct ServeSettings {
  ModelSettings model;
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<std::string> served_name;
  std::vector<std::string> keys;
  std::optional<std::filesystem::path> key_file;
  std::vector<std::string> origins;
  TemplateOptions chat;
  SamplingFlags sampling;
  std::optional<int> reasoning_budget;
  http::Limits limits;
  media::PictureOptions pictures;
};

/// For the commands that answer in this process.
struct TalkSettings {
  ModelSettings model;
  std::optional<std::string> system;
  Detail detail = Detail::automatic;
  media::PictureOptions pictures;
  std::optional<int> max_tokens;
  std::int64_t seed = -1;  ///< That one means none.
  TemplateOptions chat;
  SamplingFlags sampling;
};

struct GenerateSettings : TalkSettings {
  std::optional<std::string> prompt;
  std::vector<std::string> images;
  bool raw = false;
  std::optional<std::filesystem::path> input;
  std::optional<std::filesystem::path> output;
  bool resume = false;
  bool overwrite = false;
};

struct BenchSettings {
  ModelSettings model;
  int prompt_tokens = 512;
  int reply_tokens = 128;
  int streams = 8;
  int runs = 3;
  bool json = false;
};

struct PerplexitySettings {
  ModelSettings model;
  std::filesystem::path file;
  std::optional<int> context;
  std::optional<int> max_tokens;
  bool one_stream = false;
  bool stretches = false;
  bool json = false;
};

struct PlanSettings {
  ModelSettings model;
  bool json = false;
};

void serve(const ServeSettings& settings);
void chat(const TalkSettings& settings);
void verify(const ModelSettings& model);
void generate(const GenerateSettings& settings);
void pull(const ModelSettings& model);
void list_devices();
void plan(const PlanSettings& settings);
void bench(BenchSettings settings);
void perplexity(PerplexitySettings settings);

}  // namespace quire::cli
