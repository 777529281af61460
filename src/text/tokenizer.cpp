#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/interrupts.h"
#include "base/units.h"
#include "base/utf8.h"
#include "formats/config.h"
#include "formats/generation_config.h"
#include "formats/gguf/files.h"
#include "formats/gguf/names.h"
#include "formats/tokenizer_files.h"
#include "text/bpe/gguf_pipeline.h"
#include "text/bpe/json_pipeline.h"
#include "text/bpe/tiktoken_pipeline.h"
#include "text/bpe/unicode.h"
#include "text/detokenizer.h"

namespace quire {
namespace {

/// With all the growth that normalizing allows, places in such a text still fit in 32 bits.
constexpr std::size_t kMaxTextBytes = std::size_t{128} << 20;

/// A text up to this size is quick to count to its end, and an error with the true count tells how much to cut.
constexpr std::size_t kAlwaysCountedBytes = std::size_t{1} << 20;

/// The parts of sorted `ranges` that lie in `window`, counted from its start.
std::vector<ByteRange> clip(std::span<const ByteRange> ranges, ByteRange window) {
  std::vector<ByteRange> clipped;
  for (const ByteRange& range : bpe::ranges_after(ranges, window.begin)) {
    if (range.begin >= window.end) break;
    clipped.push_back(
        {std::max(range.begin, window.begin) - window.begin, std::min(range.end, window.end) - window.begin});
  }
  return clipped;
}

/// Some steps of the pipeline read a whole text before they give its first token, so a huge one is first tried by its
/// start. What follows a cut changes only the last few tokens, unless the cut follows white space that could be
/// stripped.
void refuse_by_start(const Tokenizer& tokenizer, std::string_view text, const EncodeOptions& options) {
  constexpr std::size_t kTokensNearACut = 256;
  if (options.most_tokens == SIZE_MAX || text.size() / 3 <= kAlwaysCountedBytes) return;
  std::size_t cut = text.size() / 3;
  while (cut > 0 && (text[cut] & 0xC0) == 0x80) --cut;
  cut -= bpe::trailing_space(text.substr(0, cut));
  const std::vector<ByteRange> literal = clip(options.literal, {0, cut});
  tokenizer.encode(text.substr(0, cut), {.literal = literal, .most_tokens = options.most_tokens + kTokensNearACut});
}

Config config_or_empty(const std::filesystem::path& file) {
  return std::filesystem::exists(file) ? Config::read(file) : Config::parse("{}", file.string());
}

/// Some of Gemma 4's published tokenizers leave BOS to the chat template, but without it the model writes nonsense.
bool needs_bos(const std::filesystem::path& folder) {
  return config_or_empty(folder / "tokenizer_config.json").get("add_bos_token", false) ||
         config_or_empty(folder / "config.json").get<std::string>("model_type", "").starts_with("gemma4");
}

std::filesystem::path tokenizer_file_in(const std::filesystem::path& folder) {
  for (const std::string_view name : kTokenizerFiles) {
    // A link that leads nowhere counts, so that reading it reports the broken download.
    std::error_code ignored;
    if (std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored))) return folder / name;
  }
  fail(ErrorKind::bad_file, "{} {}", folder.string(), kLacksTokenizer);
}

std::shared_ptr<bpe::Pipeline> parse_naming(std::string_view source, const auto& parse) {
  try {
    return std::make_shared<bpe::Pipeline>(parse());
  } catch (const Error& error) {
    fail(ErrorKind::bad_file, "{}: {}", source, error.what());
  }
}

}  // namespace

Tokenizer Tokenizer::load(const std::filesystem::path& model) {
  const std::optional<std::filesystem::path> file = gguf::locate(model);
  return file ? from_gguf(gguf::Files(*file).metadata()) : load_folder(model);
}

Tokenizer Tokenizer::load_folder(const std::filesystem::path& folder) {
  Tokenizer tokenizer = read(tokenizer_file_in(folder));
  if (tokenizer.pipeline_->frame.before.empty() && needs_bos(folder)) {
    const std::optional<TokenId> bos = tokenizer.find(read_generation_config(folder).named_tokens["bos_token"]);
    if (bos) tokenizer.pipeline_->frame.before = {*bos};
  }
  return tokenizer;
}

Tokenizer Tokenizer::from_gguf(const gguf::Metadata& metadata) {
  Tokenizer tokenizer;
  tokenizer.pipeline_ = std::make_shared<bpe::Pipeline>(bpe::read_gguf_pipeline(metadata));
  tokenizer.digest_ = metadata.digest("tokenizer.ggml.");
  return tokenizer;
}

Tokenizer Tokenizer::read(const std::filesystem::path& file) {
  const Mapping mapping = map_file(file);
  const std::string_view content(mapping.as<const char>(), mapping.size());
  reject_lfs_stub(file, content);
  const auto parse_file = [&] {
    if (file.filename() == kTiktokenFile) {
      return parse_tiktoken(content, config_or_empty(file.parent_path() / "tokenizer_config.json"), file.string());
    }
    return file.filename() == kTekkenFile ? parse_tekken(content, file.string()) : parse(content, file.string());
  };
  Tokenizer tokenizer = parse_file();
  tokenizer.digest_ = sha256(content);
  return tokenizer;
}

Tokenizer Tokenizer::parse(std::string_view json, std::string_view source) {
  Tokenizer tokenizer;
  tokenizer.pipeline_ = parse_naming(source, [&] { return bpe::parse_pipeline(json); });
  return tokenizer;
}

Tokenizer Tokenizer::parse_tiktoken(std::string_view ranks, const Config& tokenizer_config, std::string_view source) {
  Tokenizer tokenizer;
  tokenizer.pipeline_ = parse_naming(source, [&] { return bpe::parse_tiktoken_pipeline(ranks, tokenizer_config); });
  return tokenizer;
}

Tokenizer Tokenizer::parse_tekken(std::string_view json, std::string_view source) {
  Tokenizer tokenizer;
  tokenizer.pipeline_ = parse_naming(source, [&] { return bpe::parse_tekken_pipeline(json); });
  return tokenizer;
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  if (text.size() > kMaxTextBytes) {
    fail(ErrorKind::bad_request, "the text is larger than the limit of {}", format_size(kMaxTextBytes));
  }
  if (!utf8::is_valid(text)) fail(ErrorKind::bad_request, "the text is not valid UTF-8");
  refuse_by_start(*this, text, options);

  const bpe::Pipeline& pipeline = *pipeline_;
  std::vector<TokenId> tokens;
  if (options.add_special_tokens) tokens = pipeline.frame.before;
  std::vector<bool> widened;
  for (const TokenId token : options.reserved) {
    if (bytes(token).empty() || is_special(token)) continue;
    if (widened.empty()) widened = pipeline.is_special;
    widened[token] = true;
  }
  const std::vector<bool>& guarded = widened.empty() ? pipeline.is_special : widened;
  bpe::WordEncoder words(pipeline.model, options.literal.empty() ? nullptr : &guarded, text.size(),
                         text.size() > kAlwaysCountedBytes ? options.most_tokens : SIZE_MAX, tokens);

  const auto on_token = [&](TokenId token) { words.append_token(token); };
  const auto on_word = [&](std::string_view word) { words.append(word); };
  const auto anchor = [&](std::size_t byte) {
    if (options.anchors != nullptr) options.anchors->push_back({byte, static_cast<int>(tokens.size())});
  };
  const auto on_raw_text = [&](ByteRange range) {
    check_interrupts(range.end - range.begin);
    anchor(range.begin);
    bpe::TracedText normal{.text = std::string(text.substr(range.begin, range.end - range.begin)),
                           .literal = clip(options.literal, range),
                           .starts_text = range.begin == 0};
    pipeline.normalizer.apply(normal);
    const bpe::Piece whole{normal.text, normal.starts_text};
    const auto on_normal_text = [&](ByteRange part) {
      pipeline.pre_tokenizer.for_each_word(whole.slice(part), on_word);
    };
    pipeline.added_after_normalizing.split(normal.text, normal.literal, options.reserved, on_normal_text, on_token);
    anchor(range.end);
  };
  anchor(0);
  pipeline.added_before_normalizing.split(text, options.literal, options.reserved, on_raw_text, on_token);

  if (options.add_special_tokens) tokens.insert(tokens.end(), pipeline.frame.after.begin(), pipeline.frame.after.end());
  return tokens;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special) const {
  Detokenizer detokenizer(*this, {.skip_special = skip_special});
  std::string text;
  for (const TokenId token : tokens) {
    check_interrupts();
    detokenizer.push(token, text);
  }
  detokenizer.finish(text);
  return text;
}

std::string_view Tokenizer::bytes(TokenId token) const {
  return token >= 0 && token < size() ? pipeline_->bytes[token] : "";
}

std::optional<TokenId> Tokenizer::find(std::string_view spelling) const {
  const auto added = pipeline_->added_ids.find(spelling);
  return added != pipeline_->added_ids.end() ? added->second : pipeline_->model.vocabulary().find(spelling);
}

bool Tokenizer::is_special(TokenId token) const {
  return token >= 0 && token < size() && pipeline_->is_special[token];
}

const TokenFrame& Tokenizer::frame() const {
  return pipeline_->frame;
}

const std::optional<TokenFrame>& Tokenizer::pair_frame() const {
  return pipeline_->pair_frame;
}

int Tokenizer::size() const {
  return pipeline_->bytes.size();
}

}  // namespace quire
