#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "chat/models/loading.h"
#include "quire/options.h"

// Each command writes its result to standard output and all else to standard error, and throws Error.

namespace quire::cli {

/// For those that do so on the console.
struct SessionSettings : ChatModelSettings {
  std::optional<std::string> system;
  Detail detail = Detail::automatic;
  std::optional<int> max_tokens;
  std::int64_t seed = -1;  ///< That one means none.
};

struct GenerateSettings : SessionSettings {
  std::optional<std::string> prompt;
  std::vector<std::string> images;
  bool raw = false;
  std::optional<std::filesystem::path> input;
  std::optional<std::filesystem::path> output;
  bool resume = false;
  bool overwrite = false;
};

struct BenchSettings : ModelSettings {
  int prompt_tokens = 512;
  int reply_tokens = 128;
  int streams = 8;
  int runs = 3;
  bool json = false;
};

struct PerplexitySettings : ModelSettings {
  std::filesystem::path file;
  std::optional<int> context;
  std::optional<int> max_tokens;
  bool one_stream = false;
  bool stretches = false;
  bool json = false;
};

struct PlanSettings : ModelSettings {
  bool all = false;
  bool json = false;
};

struct VerifySettings : ChatModelSettings {
  std::optional<std::string> against;  ///< A server's URL.
};

struct ListSettings {
  bool json = false;
};

struct RemoveSettings : ModelSettings {
  bool all = false;
};

void chat(const SessionSettings& settings);
void verify(const ModelSettings& model);
void verify_against(const VerifySettings& settings);
void generate(const GenerateSettings& settings);
void generate_batch(const GenerateSettings& settings);
void pull(const ModelSettings& model);
void list(const ListSettings& settings);
void remove_download(const RemoveSettings& settings);
void list_devices();
void plan(const PlanSettings& settings);
void plan_all(const PlanSettings& settings);
void bench(BenchSettings settings);
void perplexity(PerplexitySettings settings);

}  // namespace quire::cli
