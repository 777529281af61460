#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <span>
#include <utility>

#include "base/files.h"
#include "base/json_writer.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/load.h"

namespace quire::cli {
namespace {

constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20;
constexpr int kDefaultWindow = 2048;
constexpr int kStretch = 1000;

struct Score {
  double logprob = 0;
  int tokens = 0;

  void add(float value) {
    logprob += value;
    ++tokens;
  }

  float perplexity() const {
    return static_cast<float>(std::min<double>(std::exp(-logprob / tokens), std::numeric_limits<float>::max()));
  }
};

/// Sums logprobs, and reports them as the settings ask.
class Report {
 public:
  explicit Report(const PerplexitySettings& settings) : settings_(settings) {}

  void add(float logprob) {
    whole_.add(logprob);
    stretch_.add(logprob);
    if (stretch_.tokens == kStretch) end_stretch();
  }

  void finish(int window) {
    end_stretch();
    if (!settings_.json) {
      fmt::print("perplexity {:.4f} over {} tokens, in windows of {}\n", whole_.perplexity(), whole_.tokens, window);
      return;
    }
    JsonWriter json;
    json.member("perplexity", whole_.perplexity()).member("tokens", whole_.tokens).member("context", window);
    if (settings_.stretches) json.key("stretches").array_of(stretches_);
    fmt::print("{{{}}}\n", json.text());
  }

 private:
  void end_stretch() {
    const Score stretch = std::exchange(stretch_, {});
    if (!settings_.stretches || stretch.tokens == 0) return;
    stretches_.push_back(stretch.perplexity());
    if (settings_.json) return;
    fmt::print("tokens {} to {}: {:.4f}\n", whole_.tokens - stretch.tokens + 1, whole_.tokens, stretch.perplexity());
    std::fflush(stdout);
  }

  const PerplexitySettings& settings_;
  Score whole_;
  Score stretch_;
  std::vector<float> stretches_;
};

void score(Engine& engine, std::vector<TokenId> window, std::size_t opening, Report& report) {
  Stream stream = engine.submit({.prompt = std::move(window), .max_tokens = 0, .logprobs = 0, .score_prompt = true});
  std::size_t index = 1;
  for (StreamUpdate update; !update.finish;) {
    update = stream.wait();
    for (const TokenEvent& event : update.tokens) {
      if (index++ >= opening) report.add(event.logprob);
    }
    if (update.finish) require_success(*update.finish, update.failure);
  }
}

}  // namespace

void perplexity(PerplexitySettings settings) {
  EngineOptions& options = settings.engine;
  const std::string text = read_text_file(settings.file, kMaxTextBytes);
  if (!utf8::is_valid(text)) fail(ErrorKind::bad_file, "{} is not UTF-8 text; convert it", settings.file.string());

  // The text's length can decide the engine's context, so it is tokenized first.
  const std::filesystem::path path = fetch(settings);
  const PromptBuilder builder(Tokenizer::load(path), {});
  const std::vector<TokenId>& opening = builder.opening();
  std::vector<TokenId> tokens = builder.encode(text, false);
  if (settings.max_tokens && *settings.max_tokens < std::ssize(tokens)) tokens.resize(*settings.max_tokens);
  if (tokens.empty() || opening.size() + tokens.size() < 2) {
    fail(ErrorKind::bad_file, "{} is too short to score: it needs at least two tokens", settings.file.string());
  }
  if (settings.one_stream) settings.context = static_cast<int>(opening.size() + tokens.size());
  if (options.max_kv_size && !options.max_context) options.max_context = settings.context;
  options.speculate = Speculate::off;
  options.draft_model.reset();
  options.prefix_cache = false;  // Scored tokens are never reused.

  Engine engine(path, options);
  require_generation(engine.info().task(), settings);
  describe(settings, engine.info());
  const int max_context = engine.info().max_context;
  const int window = settings.context.value_or(options.max_context.value_or(std::min(kDefaultWindow, max_context)));
  if (window > max_context) {
    fail(ErrorKind::bad_setting,
         "a window of {} tokens is longer than the context of {}; lower --context, or set --max-kv-size", window,
         max_context);
  }
  if (window <= std::ssize(opening)) fail(ErrorKind::bad_setting, "--context {} leaves no room for text", window);

  Report report(settings);
  for (std::span<const TokenId> rest = tokens; !rest.empty();) {
    const auto part = rest.first(std::min(rest.size(), window - opening.size()));
    rest = rest.subspan(part.size());
    std::vector<TokenId> prompt = opening;
    prompt.insert(prompt.end(), part.begin(), part.end());
    if (prompt.size() > 1) score(engine, std::move(prompt), opening.size(), report);
  }
  report.finish(window);
}

}  // namespace quire::cli
