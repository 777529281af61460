#include "chat/pooled_texts.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <fmt/format.h>

#include "base/interrupts.h"
#include "base/utf8.h"
#include "engine/validate.h"
#include "text/bpe/unicode.h"

namespace quire {
namespace {

// What Qwen3-Reranker was trained with.
constexpr std::string_view kJudgeOpening =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n";
constexpr std::string_view kJudgeClosing = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
constexpr std::string_view kJudgeInstruction =
    "Given a web search query, retrieve relevant passages that answer the query";

std::string with_small_letters(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const utf8::Character character = utf8::first(text);
    bpe::append_lowercase(lower, character.code_point);
    text.remove_prefix(character.size);
  }
  return lower;
}

class InputEncoder {
 public:
  InputEncoder(const PooledTexts& texts, const Engine& engine, const Pooling& pooling)
      : texts_(texts),
        info_(engine.info()),
        pooling_(pooling),
        tokenizer_(engine.tokenizer()),
        limit_(std::min(texts.cut_to.value_or(info_.max_context), info_.max_context)),
        frame_(choose_frame()),
        prompt_(choose_prompt()) {
    if (frame_.size() >= limit_) {
      fail(ErrorKind::bad_request, "{} tokens leave no room for text, since the model puts {} around it", limit_,
           frame_.size());
    }
    if (texts.query && info_.is_text_encoder) query_ = encode(*texts.query);
    if (!pooling.pools_prompt && !prompt_.empty()) unpooled_ = frame_.before.size() + encode(prompt_).size();
  }

  EngineRequest request_for(const PooledTexts::Input& input) const {
    EngineRequest request = texts_.request;
    if (input.text) {
      frame(input, request);
      return request;
    }
    require_fit(input, input.tokens.size());
    const auto is_unknown = [&](TokenId token) { return token >= info_.vocabulary_size; };
    if (input.tokens.empty() || std::ranges::any_of(input.tokens, is_unknown)) {
      fail_field(input.field, "must hold token ids of this model, which are below {}", info_.vocabulary_size);
    }
    request.prompt = input.tokens;
    cut(request.prompt, limit_);
    return request;
  }

 private:
  static void cut(std::vector<TokenId>& tokens, std::size_t most) { tokens.resize(std::min(tokens.size(), most)); }

  TokenFrame choose_frame() const {
    if (!texts_.query) return tokenizer_.frame();
    if (!info_.is_text_encoder) return {tokenizer_.encode(kJudgeOpening), {}, tokenizer_.encode(kJudgeClosing)};
    const std::optional<TokenFrame>& pair = tokenizer_.pair_frame();
    if (!pair) fail(ErrorKind::bad_file, "the model's tokenizer does not say how a query and a document are joined");
    return *pair;
  }

  /// The text before each input.
  std::string choose_prompt() const {
    if (texts_.instruction && (!texts_.query || info_.is_text_encoder)) {
      fail_field("instruction", "is only for rerankers that take one, such as Qwen3-Reranker");
    }
    if (texts_.query && !info_.is_text_encoder) {
      return fmt::format("<Instruct>: {}\n<Query>: {}\n<Document>: ",
                         texts_.instruction.value_or(std::string(kJudgeInstruction)), *texts_.query);
    }
    if (!texts_.prompt_name) return pooling_.default_prompt;
    const auto found = pooling_.prompts.find(*texts_.prompt_name);
    if (found != pooling_.prompts.end()) return found->second;
    fail_field("prompt_name", "is '{:.64}', but the model's prompts are: [{}]", *texts_.prompt_name,
               fmt::join(std::views::keys(pooling_.prompts), ", "));
  }

  /// It does not read more of a text than could fit any context.
  std::vector<TokenId> encode(std::string_view text) const {
    constexpr std::size_t kLeastReadBytes = std::size_t{1} << 20;
    constexpr std::size_t kReadBytesOfAToken = 64;
    const bool is_cut = texts_.cut_to || texts_.cut_documents_to;
    std::size_t end = is_cut ? std::max(kLeastReadBytes, kReadBytesOfAToken * limit_) : text.size();
    while (end < text.size() && (text[end] & 0xC0) == 0x80) --end;
    const std::string read =
        pooling_.lowers_case ? with_small_letters(text.substr(0, end)) : std::string(text.substr(0, end));
    const std::array whole{ByteRange{0, read.size()}};
    try {
      return tokenizer_.encode(read, {.literal = whole, .most_tokens = is_cut ? SIZE_MAX : limit_});
    } catch (const TooManyTokens& many) {
      return std::vector<TokenId>(many.at_least);  // Only their number is used.
    }
  }

  std::vector<TokenId> encode_input(const std::string& text) const {
    if (!texts_.cut_documents_to) return encode(prompt_ + text);
    std::vector<TokenId> tokens = encode(text);
    const bool is_whole = std::ssize(tokens) <= *texts_.cut_documents_to;
    cut(tokens, *texts_.cut_documents_to);
    return prompt_.empty() ? tokens : encode(prompt_ + (is_whole ? text : tokenizer_.decode(tokens)));
  }

  void require_fit(const PooledTexts::Input& input, std::size_t tokens) const {
    if (texts_.cut_to || tokens <= limit_) return;
    throw Error(ErrorKind::context_length,
                fmt::format("This model's maximum context length is {} tokens, but '{}' has {} tokens{}. Shorten it, "
                            "or set 'truncate' to true.",
                            limit_, input.field, tokens, texts_.query ? " with the query" : ""),
                input.field);
  }

  void frame(const PooledTexts::Input& input, EngineRequest& request) const {
    std::vector<TokenId> first = query_;
    std::vector<TokenId> second = encode_input(input.text.value_or(""));
    require_fit(input, frame_.size() + first.size() + second.size());

    // As in `tokenizers`, the longer of two texts gives way first, and keeps an odd token.
    const std::size_t room = limit_ - frame_.size();
    std::vector<TokenId>& shorter = first.size() <= second.size() ? first : second;
    std::vector<TokenId>& longer = &shorter == &first ? second : first;
    cut(shorter, room / 2);
    cut(longer, room - shorter.size());

    std::vector<TokenId>& prompt = request.prompt;
    const auto append = [&](const std::vector<TokenId>& part) {
      prompt.insert(prompt.end(), part.begin(), part.end());
    };
    prompt.reserve(frame_.size() + first.size() + second.size());
    append(frame_.before);
    append(first);
    append(frame_.between);
    if (frame_.marks_second) request.second_text = static_cast<int>(prompt.size());
    append(second);
    append(frame_.after);
    if (prompt.empty()) fail_field(input.field, "has no tokens");
    request.unpooled_tokens = static_cast<int>(unpooled_);
  }

  const PooledTexts& texts_;
  const EngineInfo& info_;
  const Pooling& pooling_;
  const Tokenizer& tokenizer_;
  std::size_t limit_;
  TokenFrame frame_;
  std::string prompt_;
  std::vector<TokenId> query_;  ///< For an encoder, which reads it as the first of two texts.
  std::size_t unpooled_ = 0;
};

}  // namespace

std::vector<EngineRequest> requests_for(const PooledTexts& texts, const Engine& engine) {
  const std::optional<Pooling>& pooling = engine.info().pooling;
  require_task(texts.query ? Task::rerank : Task::embed, engine.info());
  if (!pooling) panic("a model that does not generate pools");
  if (const int most = engine.info().dimensions(); texts.dimensions > most) {
    fail_field("dimensions", "must be at most {}, which is what the model gives", most);
  }
  const InputEncoder encoder(texts, engine, *pooling);
  std::vector<EngineRequest> requests;
  requests.reserve(texts.inputs.size());
  for (const PooledTexts::Input& input : texts.inputs) {
    check_interrupts();
    requests.push_back(encoder.request_for(input));
  }
  return requests;
}

}  // namespace quire
