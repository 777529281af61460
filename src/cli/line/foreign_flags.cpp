#include "cli/line/foreign_flags.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string_view>

#include <fmt/format.h>

#include "base/log.h"

namespace quire::cli {
namespace {

struct Synonym {
  std::string_view theirs;
  bool takes_value = true;
  std::string_view ours;  ///< Empty if Quire has no need of it.
};

constexpr std::string_view kModel = "MODEL";

/// For `serve`.
constexpr auto kMlxFlags = std::to_array<Synonym>({
    {"--model", true, kModel},
    {"--temp", true, "--temperature"},
    {"--chat-template-args", true, "--chat-template-kwargs"},
    {"--decode-concurrency", true, "--max-num-seqs"},
    {"--prompt-cache-bytes", true, "--cache-memory"},
    {"--num-draft-tokens"},
    {"--prompt-cache-size"},
    {"--prompt-concurrency"},
    {"--pipeline", false},
    {"--trust-remote-code", false},
    {"--use-default-chat-template", false},
});

struct Advice {
  std::string_view flags;  ///< With a space before and after each.
  std::string_view instead;
};

constexpr std::string_view kAutomatic = "leave it out, since Quire does that by itself";
constexpr std::string_view kAbsent = "leave it out, since Quire has no such setting";

constexpr auto kFlagAdvice = std::to_array<Advice>({
    {" -m --model -hf -hfr --hf-repo -mu --model-url --model-path ",
     "give MODEL without a flag, such as owner/name:Q4_K_M"},
    {" -hff --hf-file ", "write MODEL as owner/name:FILE"},
    {" -hft --hf-token ", "set HF_TOKEN"},
    {" --offline ", "set HF_HUB_OFFLINE=1"},
    {" --download-dir ", "set HF_HUB_CACHE"},
    {" --models-dir --models-preset --models-max ", "use --downloaded, or give several MODELs"},
    {" -a --alias ", "use --served-model-name"},
    {" -c --ctx-size ", "use --max-context"},
    {" -n --predict --n-predict ", "use --max-tokens"},
    {" -t -tb --threads-batch ", "use --threads"},
    {" -np --parallel ", "use --max-num-seqs"},
    {" -b --batch-size -ub --ubatch-size --max-num-batched-tokens ", "use --prefill-step-size"},
    {" -ngl --gpu-layers --n-gpu-layers -dev -mg --main-gpu ",
     "use --device cuda or --device vulkan, which takes all the layers that fit"},
    {" -ts --tensor-split -sm --split-mode -tp --tensor-parallel-size -pp --pipeline-parallel-size ",
     "use --device cuda:0,1"},
    {" -cmoe --cpu-moe -ncmoe --n-cpu-moe -ot --override-tensor --cpu-offload-gb -fit --fit --gpu-memory-utilization ",
     "use --gpu-memory SIZE; what does not fit goes to the CPU"},
    {" -ctk --cache-type-k -ctv --cache-type-v --kv-cache-dtype ", "use --kv-bits 8 or --kv-bits 4"},
    {" --kv-cache-memory-bytes --num-gpu-blocks-override ", "use --cache-memory"},
    {" -cram --cache-ram --swap-space --kv-offloading-size ", "use --host-cache-memory"},
    {" --slot-save-path ", "use --cache-dir"},
    {" --kv-transfer-config ", "use --cache-store or --peer"},
    {" --no-enable-prefix-caching --no-cache-prompt ", "use --disable-prefix-cache"},
    {" --context-shift ", "use --max-kv-size"},
    {" --dtype ", "leave it out, since weights keep their stored type; --quantize makes them smaller"},
    {" -q --quantization ", "leave it out, since a quantised model is recognised; --quantize quantises another"},
    {" -md --model-draft --spec-draft-model -hfd -hfrd --hf-repo-draft --speculative-model ", "use --draft-model"},
    {" --speculative-config --spec-type ", "use --draft-model or --speculate"},
    {" --lora-scaled --lora-modules --enable-lora --max-loras --max-lora-rank ", "use --lora NAME=FOLDER"},
    {" -mm ", "use --mmproj"},
    {" --limit-mm-per-prompt ", "use --max-images"},
    {" --image-max-tokens ", "use --max-image-tokens"},
    {" --chat-template-file ", "use --chat-template"},
    {" --default-chat-template-kwargs ", "use --chat-template-kwargs"},
    {" --temp ", "use --temperature"},
    {" --repeat-penalty ", "use --repetition-penalty"},
    {" --override-generation-config --generation-config ",
     "use --temperature, --top-p, --top-k, --min-p and --repetition-penalty"},
    {" -s --seed --presence-penalty --frequency-penalty ", "give it in each request"},
    {" -p ", "use --prompt with `quire generate`"},
    {" -sys --system-prompt ", "use --system with `quire chat` or `quire generate`"},
    {" --grammar --grammar-file -j --json-schema ", "give 'response_format' or 'structured_outputs' in each request"},
    {" -v --verbose -lv --verbosity --log-disable --uvicorn-log-level --disable-log-requests --disable-log-stats "
     "--enable-log-requests ",
     "use --log-level"},
    {" -to --timeout ", "use --receive-timeout and --send-timeout"},
    {" --ssl-keyfile --ssl-certfile --ssl-key-file --ssl-cert-file ", "put a proxy in front for TLS"},
    {" --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx --hf-overrides --override-kv ",
     "change the model's config.json"},
    {" --embedding --embeddings --rerank --reranking --pooling --task --runner --convert --pooler-config ",
     "leave it out, since the model's own files say what it is for"},
    {" --jinja -fa --flash-attn -cb --cont-batching --cache-prompt --cache-reuse -kvu --kv-unified --swa-full --metrics"
     " --reasoning-format --reasoning-parser --enable-reasoning --enable-prefix-caching --enable-chunked-prefill"
     " --async-scheduling --enable-prompt-tokens-details --draft --draft-max --draft-min --draft-p-min -ngld"
     " --num-speculative-tokens --load-format --tokenizer-mode --config-format --guided-decoding-backend ",
     kAutomatic},
    {" --mlock --mmap --no-mmap --numa --no-warmup --no-webui --slots --props --no-context-shift -nkvo --no-kv-offload"
     " --repeat-last-n --samplers --mirostat --typical --dry-multiplier --threads-http --log-file --enforce-eager"
     " --block-size --tokenizer --trust-remote-code -dp --data-parallel-size --enable-expert-parallel"
     " --distributed-executor-backend --compilation-config --disable-custom-all-reduce ",
     kAbsent},
});

std::optional<std::string_view> advice_on(const std::string& flag) {
  const auto* found = std::ranges::find_if(
      kFlagAdvice, [&](const Advice& advice) { return advice.flags.find(' ' + flag + ' ') != std::string_view::npos; });
  return found == kFlagAdvice.end() ? std::nullopt : std::optional(found->instead);
}

bool looks_like_flag(const std::string& word) {
  return word.size() > 1 && word.front() == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

class FlagTranslator {
 public:
  FlagTranslator(CLI::App& command, const std::vector<std::string>& words)
      : command_(command), words_(words), ours_{words.front()} {}

  std::vector<std::string> run() {
    while (++at_ < words_.size() && words_[at_] != "--") looks_like_flag(words_[at_]) ? take_flag() : take_bare_word();
    ours_.insert(ours_.end(), words_.begin() + static_cast<std::ptrdiff_t>(std::min(at_, words_.size())), words_.end());
    if (has_foreign_flags_) {
      throw CLI::ParseError(fmt::format("these flags are not Quire's:\n{}\nfor the rest", fmt::join(faults_, "\n")),
                            CLI::ExitCodes::ExtrasError);
    }
    if (has_stray_word_ && faults_.empty())
      throw CLI::ParseError(std::string(kStrayArguments), CLI::ExitCodes::ExtrasError);
    return ours_;
  }

 private:
  bool serves() const { return command_.get_name() == "serve"; }

  /// A stray word may be an API key, which must not be taken for a model: it would be shown, and asked for on the hub.
  void take_bare_word() {
    const std::string& word = words_[at_];
    std::error_code ignored;
    const bool may_be_model = std::filesystem::exists(word, ignored) || word.ends_with(".gguf") ||
                              (word.find('/') != std::string::npos && last_flag_ != "--api-key");
    const bool is_value = last_flag_ == "--allowed-media-domains";
    if (serves() && !is_value && models_++ > 0 && !may_be_model) has_stray_word_ = true;
    ours_.push_back(word);
  }

  void take_flag() {
    const std::string& word = words_[at_];
    const std::string flag = last_flag_ = word.substr(0, word.find('='));
    const bool has_value = flag.size() < word.size();
    if (const CLI::Option* option = command_.get_option_no_throw(flag)) {
      ours_.push_back(word);
      if (option->get_expected_min() > 0 && !has_value && at_ + 1 < words_.size()) ours_.push_back(words_[++at_]);
      return;
    }
    const auto* synonym = std::ranges::find(kMlxFlags, flag, &Synonym::theirs);
    if (serves() && synonym != kMlxFlags.end()) {
      if (synonym->takes_value && !has_value && at_ + 1 == words_.size())
        throw CLI::ArgumentMismatch::AtLeast(flag, 1, 0);
      return take_synonym(*synonym, has_value              ? word.substr(flag.size() + 1)
                                    : synonym->takes_value ? words_[++at_]
                                                           : "");
    }
    // vLLM takes underscores too.
    std::string dashed = flag;
    std::ranges::replace(dashed, '_', '-');
    const std::optional<std::string_view> advice = advice_on(dashed);
    const bool is_ours = command_.get_option_no_throw(dashed) != nullptr;
    has_foreign_flags_ = has_foreign_flags_ || advice || is_ours || !flag.starts_with("--");
    faults_.push_back(fmt::format("  {:.64}: {}", flag,
                                  is_ours ? "use " + dashed : std::string(advice.value_or("there is no such flag"))));
    ours_.push_back(word);
  }

  void take_synonym(const Synonym& synonym, const std::string& value) {
    if (synonym.ours.empty()) {
      log::info("{} changes nothing here", synonym.theirs);
    } else if (synonym.ours == kModel) {
      ours_.insert(ours_.begin() + 1, value);
      ++models_;
    } else {
      ours_.insert(ours_.end(), {std::string(synonym.ours), value});
    }
  }

  CLI::App& command_;
  const std::vector<std::string>& words_;
  std::vector<std::string> ours_;
  std::size_t at_ = 0;
  std::string last_flag_;
  int models_ = 0;
  std::vector<std::string> faults_;
  bool has_foreign_flags_ = false;
  bool has_stray_word_ = false;
};

}  // namespace

std::vector<std::string> with_our_flags(CLI::App& app, const std::vector<std::string>& arguments) {
  const auto commands = app.get_subcommands(
      [&](CLI::App* command) { return !arguments.empty() && command->get_name() == arguments.front(); });
  return commands.empty() ? arguments : FlagTranslator(*commands.front(), arguments).run();
}

}  // namespace quire::cli
