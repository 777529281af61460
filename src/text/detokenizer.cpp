#include "text/detokenizer.h"

#include <utility>

#include "base/utf8.h"
#include "text/bpe/pipeline.h"

namespace quire {

using Status = utf8::Character::Status;

Detokenizer::Detokenizer(Tokenizer tokenizer, DetokenizerOptions options)
    : tokenizer_(std::move(tokenizer)),
      skip_special_(options.skip_special),
      at_first_token_(!options.continues_text),
      strips_left_(options.continues_text ? 0 : tokenizer_.pipeline_->decoder.text_strip.left) {}

void Detokenizer::push(TokenId token, std::string& text) {
  const bpe::Pipeline& pipeline = *tokenizer_.pipeline_;
  if (token < 0 || token >= tokenizer_.size() || !pipeline.exists[token]) return;
  if (skip_special_ && pipeline.is_special[token]) return;

  const auto take = [&](std::string_view bytes, bool is_fallback_byte) {
    is_fallback_byte ? push_fallback_byte(bytes.front(), text) : push_bytes(bytes, text);
  };
  if (std::exchange(at_first_token_, false)) {
    const bpe::Decoder::TokenText first = pipeline.decoder.text_of(*pipeline.spelling(token), true);
    take(first.bytes, first.is_fallback_byte);
  } else {
    take(pipeline.bytes[token], pipeline.is_fallback_byte[token]);
  }
}

void Detokenizer::finish(std::string& text) {
  end_run(text);
  if (!partial_.empty()) settle(utf8::kReplacement, text);
  partial_.clear();
}

std::string_view Detokenizer::tentative() const {
  return without_stripped(std::string_view(run_).substr(0, run_valid_));
}

void Detokenizer::push_bytes(std::string_view bytes, std::string& text) {
  end_run(text);
  partial_ += bytes;
  std::string_view rest = partial_;
  while (!rest.empty()) {
    const utf8::Character character = utf8::first(rest);
    if (character.status == Status::incomplete) break;
    settle(character.status == Status::valid ? rest.substr(0, character.size) : utf8::kReplacement, text);
    rest.remove_prefix(character.size);
  }
  partial_.erase(0, partial_.size() - rest.size());
}

void Detokenizer::push_fallback_byte(char byte, std::string& text) {
  run_ += byte;
  const Status status = utf8::first(std::string_view(run_).substr(run_valid_)).status;
  if (run_spoiled_ || status == Status::invalid) {
    spoil_run(text);
  } else if (status == Status::valid) {
    run_valid_ = run_.size();
  }
}

void Detokenizer::end_run(std::string& text) {
  if (run_valid_ < run_.size()) spoil_run(text);
  settle(run_, text);
  run_.clear();
  run_valid_ = 0;
  run_spoiled_ = false;
}

void Detokenizer::spoil_run(std::string& text) {
  for (std::size_t count = 0; count < run_.size(); ++count) settle(utf8::kReplacement, text);
  run_.clear();
  run_valid_ = 0;
  run_spoiled_ = true;
}

void Detokenizer::settle(std::string_view characters, std::string& text) {
  const std::string_view kept = without_stripped(characters);
  text += kept;
  if (!kept.empty()) {
    strips_left_ = 0;
  } else if (!characters.empty()) {
    strips_left_ -= characters.size() / tokenizer_.pipeline_->decoder.text_strip.character.size();
  }
}

std::string_view Detokenizer::without_stripped(std::string_view characters) const {
  if (strips_left_ == 0) return characters;
  return bpe::Decoder::Strip{tokenizer_.pipeline_->decoder.text_strip.character, strips_left_}.apply(characters);
}

}  // namespace quire
