#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/generation.h"
#include "dialects/fields/field.h"
#include "dialects/fields/foreign_fields.h"

// The fields that dialects share. These check types and limits, and throw Error(bad_request) naming the field. The
// engine checks the ranges of sampling settings, token ids and the context.

namespace quire {

inline constexpr std::size_t kMaxItems = 65536;  ///< Messages, parts of a message, tools, or calls of a message.

/// For a `type` that is none of those which `supported` lists.
[[noreturn]] void refuse_type(const Field& type, std::string_view supported);

/// Sampling, stops, limits and the cache's settings.
GenerationOptions read_generation(const Field& body, const Sampling& defaults, int least_max_tokens);

/// The ceiling on a reply's tokens, under any of its names. It may be -1, for none.
Field max_tokens_field(const Field& body);

/// A conversation with its template's and thinking's settings, any `output_config`, and no messages yet.
Conversation read_chat_settings(const Field& body);

Role read_role(const Field& field);
Detail read_detail(const Field& field);

/// `none` gives the least effort.
std::optional<std::string> read_effort(const Field& field);

/// A `format` of the type text, json_object or json_schema. `details` holds the last one's `schema` and `strict`.
std::optional<AnswerFormat> read_answer_format(const Field& format, const Field& details);

/// Gives the prompt's name for the tool that a part of `tool_choice` refers to; or nothing, for one that is not there
/// because it would run on the server.
using ToolFinder = std::function<std::optional<std::string>(const Field& reference)>;

/// `tool_choice` and `parallel_tool_calls`, as both of OpenAI's dialects have them.
ToolChoice read_tool_choice(const Field& body, bool has_tools, const ToolFinder& find);

/// Adds a text part or a picture to the end of the conversation's last message.
void append_text(Conversation& conversation, std::string_view text);
void append_picture(Conversation& conversation, std::shared_ptr<const std::string> url, Detail detail,
                    std::string field);

/// The last message if it is the assistant's, or else a new one: its messages or items in a row are one turn.
Message& assistant_turn(Conversation& conversation);

/// Adds thoughts to that turn.
void append_reasoning(Conversation& conversation, std::string_view text);

/// Some templates head a result with its tool's name, which clients leave to be found from the call's id.
void name_tool_results(Conversation& conversation);

}  // namespace quire
