#pragma once

#include "chat/conversation.h"
#include "chat/generation.h"
#include "dialects/fields/field.h"

// Readers of the fields that dialects share. They check types and limits, and throw Error(bad_request) naming the
// field. The engine checks the ranges of sampling settings, token ids and the context.

namespace quire {

/// Sampling, stops and the cache's settings: all but the ceiling on tokens, and logprobs.
GenerationOptions read_generation(const Field& body, const Sampling& defaults);

/// The seed that is used, with a sign if the request gave it one.
std::string spell_seed(const Field& body, std::uint64_t seed);

/// `priority` and `cache_salt`, where they are given.
void read_cache_settings(const Field& body, EngineRequest& request);

/// The ceiling on a reply's tokens, under any of its names.
Field max_tokens_field(const Field& body);

/// None if it is absent or -1.
std::optional<int> read_max_tokens(const Field& field, int least);

/// A conversation with its template's and thinking's settings, any `output_config` or `structured_outputs`, and no
/// messages yet.
Conversation read_chat_settings(const Field& body);

/// vLLM's `structured_outputs`.
std::optional<AnswerFormat> read_structured_outputs(const Field& field);

/// An open model has no setting for that, so it is told in its system message.
void read_verbosity(const Field& field, Conversation& conversation);

Role read_role(const Field& field);
Detail read_detail(const Field& field);

/// A `format` of the type text, json_object or json_schema. `details` holds the last one's `schema` and `strict`.
std::optional<AnswerFormat> read_answer_format(const Field& format, const Field& details);

/// The parts of a `tool_choice` that refer to tools, in both of OpenAI's dialects.
std::vector<Field> tool_references(const Field& choice);

/// The rest of it, and `parallel_tool_calls`. `named` are the prompt's names for those tools, without any that would
/// run on the server.
ToolChoice read_tool_choice(const Field& body, bool has_tools, std::vector<std::string> named);

}  // namespace quire
