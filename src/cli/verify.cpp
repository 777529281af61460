#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <functional>

#include <unistd.h>

#include "base/system.h"
#include "base/units.h"
#include "cli/load.h"
#include "engine/setup/what_if.h"
#include "image/prepare.h"
#include "text/image_tokens.h"

namespace quire::cli {
namespace {

/// Tried in each step, whether or not they pay.
constexpr int kForcedDrafts = 3;

constexpr int kReplyTokens = 24;
constexpr std::string_view kPassage =
    "A quire is a gathering of sheets, folded once and sewn through the fold. The binder counts them before the work "
    "begins, since a missing leaf cannot be put back once the spine is glued. Scribes marked the last page of each "
    "with the first word of the next, so that any apprentice could set them in order. ";

using Replies = std::vector<StreamUpdate>;

/// Prompts that end on both sides of a page's end and share a start, with one reply that is easy to draft.
std::vector<EngineRequest> make_trials(const Engine& engine) {
  const EngineInfo& info = engine.info();
  std::vector<TokenId> text = engine.tokenizer().encode(kPassage);
  std::erase_if(text, [&](TokenId token) {
    return token >= info.vocabulary_size || (info.vision && token == info.vision->token);
  });
  if (info.max_context < 3 * kReplyTokens || text.empty()) {
    fail(ErrorKind::bad_setting, "verify needs a context of {} tokens; raise --max-context", 3 * kReplyTokens);
  }
  std::vector<EngineRequest> requests;
  for (const int length : {33, 5, 64, 150}) {
    EngineRequest& request =
        requests.emplace_back(EngineRequest{.max_tokens = kReplyTokens, .ignore_eos = true, .logprobs = 3});
    request.sampling.seed = length;
    for (int at = 0; at < std::min(length, info.max_context - kReplyTokens); ++at)
      request.prompt.push_back(text[at % text.size()]);
  }
  requests[1].sampling.logit_bias = {{text.front(), 100}};
  if (!info.vision) return requests;

  Bitmap stripes = Bitmap::black({96, 64});
  for (std::size_t at = 0; at < stripes.rgb.size(); ++at) stripes.rgb[at] = at * 7 % 251;
  EngineRequest seeing = requests[1];
  seeing.sampling.logit_bias.clear();
  seeing.images = {std::make_shared<Image>(prepare_image(std::move(stripes), info.vision->recipe, Detail::low))};
  const std::vector<TokenId> tile = tile_tokens(seeing.images.front()->shape.tile, *info.vision, text.front());
  seeing.prompt.insert(seeing.prompt.begin() + 2, tile.begin(), tile.end());
  if (std::ssize(seeing.prompt) + kReplyTokens <= info.max_context) requests.push_back(std::move(seeing));
  return requests;
}

Replies read_all(std::vector<Stream> streams) {
  Replies replies;
  for (Stream& stream : streams) {
    const StreamUpdate& reply = replies.emplace_back(stream.drain());
    require_success(*reply.finish, reply.failure);
  }
  return replies;
}

Replies run_in_turn(Engine& engine, const std::vector<EngineRequest>& requests) {
  Replies replies;
  for (const EngineRequest& request : requests)
    replies.push_back(read_all(engine.submit(std::vector{request})).front());
  return replies;
}

/// On an engine that runs one sequence: more urgent work arrives with each request's first token.
Replies run_interrupted(Engine& engine, const std::vector<EngineRequest>& requests) {
  Replies replies;
  for (const EngineRequest& request : requests) {
    std::optional<Stream> urgent;
    const auto interrupt = [&] {
      if (!urgent) urgent = engine.submit({.prompt = {request.prompt.front()}, .max_tokens = 1, .priority = -1});
    };
    replies.push_back(read_all(engine.submit({request}, interrupt)).front());
  }
  return replies;
}

struct Run {
  Replies replies;
  WeightUsage weights;
  Numerics numerics = Numerics::portable;
};

/// The bytes of weights that are on the GPUs, and that have room in any memory.
std::pair<std::size_t, std::size_t> held(const WeightUsage& usage) {
  return {usage.gpu_bytes, usage.gpu_bytes + usage.host_bytes + usage.loading_bytes};
}

std::string describe_weights(const WeightUsage& usage) {
  std::string text = usage.gpu_bytes == 0 ? "" : fmt::format("{} on the GPU, ", format_size(usage.gpu_bytes));
  text +=
      fmt::format("{} in memory, {} read from the file", format_size(usage.host_bytes), format_size(usage.read_bytes));
  if (usage.upload_bytes > 0) text += fmt::format(", {} of experts moved", format_size(usage.upload_bytes));
  return text;
}

class ScratchCache {
 public:
  ScratchCache() : path_((std::filesystem::temp_directory_path() / "quire-verify-XXXXXX").string()) {
    if (::mkdtemp(path_.data()) == nullptr) fail(ErrorKind::io, "cannot make the folder {}; set TMPDIR", path_);
  }

  ScratchCache(const ScratchCache&) = delete;
  ScratchCache& operator=(const ScratchCache&) = delete;

  ~ScratchCache() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

class Verifier {
 public:
  explicit Verifier(const ModelSettings& model)
      : path_(fetch(model)), plain_(model.engine), draft_model_(model.engine.draft_model) {
    plain_.prefix_cache = false;
    if (plain_.speculate != Speculate::off) speculate_ = plain_.speculate;
    plain_.speculate = Speculate::off;
    plain_.draft_model.reset();
    plain_.tiers = {};
    plain_.host_cache_memory = 0;
    Engine engine(path_, plain_);
    require_generation(engine.info().task(), model);
    describe(model, engine.info());
    // What was left to Quire is chosen once.
    placement_ = engine.info().placement;
    if (plain_.device.kind == DeviceChoice::Kind::automatic) plain_.device = placement_.device;
    if (placement_.device.kind == DeviceChoice::Kind::cuda) plain_.numerics = placement_.numerics;
    requests_ = make_trials(engine);
    cold_ = run_in_turn(engine, requests_);
    cold_steps_ = engine.stats().steps;
    cold_weights_ = engine.stats().weights;
    fmt::print("{} replies of {} tokens, each alone and cold, against:\n\n", requests_.size(), kReplyTokens);
    print_row("run", "tokens and logprobs", "how");
  }

  /// Gives the number of runs that differed, or that did not do what they were for.
  int run_all() {
    batched();
    in_small_chunks();
    on_other_threads();
    warm();
    preempted();
    from_disk();
    speculating();
    placed_elsewhere();
    return failures_;
  }

 private:
  static void print_row(std::string_view name, std::string_view result, std::string_view how) {
    fmt::print("{:<13}{:<22}{}\n", name, result, how);
    std::fflush(stdout);
  }

  void compare(std::string_view name, const Replies& replies, bool took_place, const std::string& how) {
    compare(name, replies, cold_, took_place, how);
  }

  void compare(std::string_view name, const Replies& replies, const Replies& expected, bool took_place,
               const std::string& how) {
    const auto [ours, cold] =
        std::ranges::mismatch(replies, expected, {}, &StreamUpdate::tokens, &StreamUpdate::tokens);
    failures_ += ours != replies.end() || !took_place ? 1 : 0;
    if (ours == replies.end()) return print_row(name, took_place ? "identical" : "NOT SHOWN", how);
    const auto token = std::ranges::mismatch(ours->tokens, cold->tokens).in1 - ours->tokens.begin();
    print_row(name, "DIFFERENT",
              fmt::format("{}; reply {} differs at token {}", how, ours - replies.begin() + 1, token + 1));
  }

  Engine start(const std::function<void(EngineOptions&)>& change) const {
    EngineOptions options = plain_;
    change(options);
    return {path_, options, {.most_bytes_before_serving = SIZE_MAX}};  // Or the disk would miss at first.
  }

  void batched() {
    Engine engine = start([](EngineOptions& options) { options.max_num_seqs.reset(); });
    const Replies replies = read_all(engine.submit(requests_));
    const std::uint64_t steps = engine.stats().steps;
    compare("batch", replies, steps < cold_steps_,
            fmt::format("all at once, in {} steps in place of {}", steps, cold_steps_));
  }

  void in_small_chunks() {
    const int chunk = plain_.prefill_step_size == 7 ? 11 : 7;
    Engine engine = start([&](EngineOptions& options) { options.prefill_step_size = chunk; });
    const Replies replies = run_in_turn(engine, requests_);
    compare("chunk", replies, engine.stats().steps != cold_steps_, fmt::format("prompts {} tokens at a time", chunk));
  }

  void on_other_threads() {
    const int usual = plain_.threads.value_or(usable_cores());
    const int other = usual == 1 ? 2 : usual - 1;
    Engine engine = start([&](EngineOptions& options) { options.threads = other; });
    compare("thread", run_in_turn(engine, requests_), true, fmt::format("{} in place of {}", other, usual));
  }

  void warm() {
    Engine engine = start([](EngineOptions& options) { options.prefix_cache = true; });
    const Replies first = run_in_turn(engine, requests_);
    const Replies again = run_in_turn(engine, requests_);
    const EngineStats stats = engine.stats();
    const bool first_is_right = std::ranges::equal(first, cold_, {}, &StreamUpdate::tokens, &StreamUpdate::tokens);
    compare("warm", first_is_right ? again : first, stats.cached_tokens > 0,
            fmt::format("twice, with {} of {} prompt tokens reused", stats.cached_tokens, stats.prompt_tokens));
  }

  void preempted() {
    Engine engine = start([](EngineOptions& options) { options.max_num_seqs = 1; });
    const Replies replies = run_interrupted(engine, requests_);
    const std::uint64_t preemptions = engine.stats().preemptions;
    compare("paused", replies, preemptions > 0, fmt::format("{} preemptions for more urgent work", preemptions));
  }

  void from_disk() {
    const ScratchCache folder;
    const auto with_disk = [&](EngineOptions& options) {
      options.prefix_cache = true;
      options.tiers.cache_dir = folder.path();
    };
    {
      Engine before = start(with_disk);
      run_in_turn(before, requests_);
    }
    Engine engine = start(with_disk);
    const Replies replies = run_in_turn(engine, requests_);
    const std::uint64_t bytes = engine.stats().tiers.front().read_bytes;
    compare("disk", replies, bytes > 0, fmt::format("{} restored after a restart", format_size(bytes)));
  }

  void speculating() {
    Engine engine = start([&](EngineOptions& options) {
      options.speculate = speculate_;
      options.draft_model = draft_model_;
    });
    std::vector<EngineRequest> requests = requests_;
    for (EngineRequest& request : requests) request.forced_drafts = kForcedDrafts;
    const Replies replies = run_in_turn(engine, requests);
    const EngineStats stats = engine.stats();
    compare("speculation", replies, stats.drafted_tokens > 0,
            fmt::format("{} of {} draft tokens accepted", stats.accepted_tokens, stats.drafted_tokens));
  }

  Run run_with(const EngineOptions& options) const {
    Engine engine(path_, options);
    return {run_in_turn(engine, requests_), engine.stats().weights, engine.info().placement.numerics};
  }

  /// Native bits depend on where the layers are cut, so a run that leaves those is compared with one on the CPU.
  void placed_elsewhere() {
    EngineOptions on_cpu = plain_;
    on_cpu.device = {};
    on_cpu.numerics = Numerics::portable;
    EngineOptions options = placement_.device.kind == DeviceChoice::Kind::vulkan ? on_cpu : plain_;
    if (placement_.device.kind == DeviceChoice::Kind::cuda && options.numerics == Numerics::native) {
      options.numerics = options.device.further.empty() ? std::nullopt : std::optional(Numerics::portable);
    }
    const Run moved = run_with(with_weights_elsewhere(path_, options));
    const bool has_cold_bits = moved.numerics == placement_.numerics;
    const Run other = has_cold_bits ? Run{cold_, cold_weights_} : run_with(on_cpu);
    compare("placement", moved.replies, other.replies, held(moved.weights) != held(other.weights),
            describe_weights(moved.weights) + (has_cold_bits ? "" : "; against the CPU, under portable"));
  }

  std::filesystem::path path_;
  EngineOptions plain_;
  Speculate speculate_ = Speculate::automatic;
  std::optional<std::string> draft_model_;
  Placement placement_;
  std::vector<EngineRequest> requests_;
  Replies cold_;
  std::uint64_t cold_steps_ = 0;
  WeightUsage cold_weights_;
  int failures_ = 0;
};

}  // namespace

void verify(const ModelSettings& model) {
  if (const int failures = Verifier(model).run_all(); failures > 0) {
    fail(ErrorKind::conflict, "{} of the runs did not show the bits of the cold one", failures);
  }
}

}  // namespace quire::cli
