#pragma once

#include <nlohmann/json.hpp>

#include "formats/json.h"
#include "support/support.h"
#include "text/tokenizer.h"

namespace quire::testing {

/// The tiny models' tokenizer with every family's markers, which are special where the family's own are.
inline Tokenizer marker_tokenizer() {
  Json json = read_json_file(fixture("models/llama/tokenizer.json"));
  Json& added = json["added_tokens"];
  std::size_t id = json["model"]["vocab"].size();
  const auto add = [&](std::initializer_list<const char*> spellings, bool special) {
    for (const char* spelling : spellings) {
      Json token = added.front();
      token["id"] = id++;
      token["content"] = spelling;
      token["special"] = special;
      added.push_back(std::move(token));
    }
  };
  add({"<s>",
       "</s>",
       "<|start|>",
       "<|channel|>",
       "<|constrain|>",
       "<|message|>",
       "<|end|>",
       "<|call|>",
       "<|return|>",
       "<|python_tag|>",
       "<|eot_id|>",
       "[TOOL_CALLS]",
       "[ARGS]",
       "[CALL_ID]",
       "<|tool_call_start|>",
       "<|tool_call_end|>",
       "<|observation|>",
       "<|user|>",
       "<end_of_turn>",
       "<｜end▁of▁sentence｜>",
       "<|tool_call>",
       "<tool_call|>",
       "<|\"|>",
       "<|channel>",
       "<channel|>",
       "<|tool_response>",
       "<turn|>",
       "<|image_pad|>"},
      true);
  add({"<|jobs|>", "<|jobs_end|>", "<|job|>", "<|job_end|>", "<|with|>", "<|plan|>", "<|plan_end|>", "<|say|>",
       "<|say_end|>"},
      true);
  add({"｜ML｜", "｜DSML｜", "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "[THINK]",
       "[/THINK]"},
      true);
  add({"<|tool_call|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tools_prefix|>", "<|tools_suffix|>"},
      true);
  add({"<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
      false);
  return Tokenizer::parse(json.dump(), "the marker tokenizer");
}

}  // namespace quire::testing
