find_package(simdjson REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

quire_layer(text
  SOURCES chat_template.cpp chat_tokens.cpp detokenizer.cpp efforts.cpp message_content.cpp image_tokens.cpp
          rendered_text.cpp schema_references.cpp stop_filter.cpp stop_matcher.cpp template_files.cpp template_traits.cpp
          text_before_calls.cpp tokenizer.cpp tool_needs.cpp
          bpe/added_tokens.cpp bpe/byte_alphabet.cpp bpe/decoder.cpp bpe/gguf_pipeline.cpp bpe/gguf_words.cpp
          bpe/json_pipeline.cpp bpe/merges.cpp bpe/model.cpp bpe/normalizer.cpp bpe/pattern.cpp bpe/pipeline.cpp
          bpe/pre_tokenizer.cpp bpe/regex_dialect.cpp bpe/tiktoken_pipeline.cpp bpe/unicode.cpp bpe/vocabulary.cpp
          bpe/bert_steps.cpp bpe/character_map.cpp bpe/gguf_encoder_pipeline.cpp bpe/subwords.cpp
  USES spec formats
  PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc simdjson::simdjson)

add_subdirectory(grammar)
add_subdirectory(jinja)
add_subdirectory(probe)
add_subdirectory(reply)
