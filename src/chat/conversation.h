#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "spec/image.h"

namespace quire {

enum class Role { system, user, assistant, tool };

struct ToolCall {
  std::optional<std::string> id;
  std::string name;
  std::shared_ptr<const Json> arguments;  ///< An object, or the string that the client sent. None means no arguments.
  std::string field;
};

/// A message's content from `offset` on, up to the next of these, came from one field.
struct TextField {
  std::size_t offset = 0;
  std::string field;
};

struct Message {
  Role role = Role::user;
  std::string content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;
  std::vector<ToolCall> tool_calls;
  std::optional<std::string> tool_call_id;  ///< The call that a tool's message answers.
  std::vector<std::size_t> part_starts;     ///< Where in `content` a text part follows another, with nothing between.

  // What the request calls the message and its parts, for saying where it has changed. Any may be empty.
  std::string field;
  std::string reasoning_field;
  std::vector<TextField> text_fields;
};

/// An image, and its place in a chat.
struct ImagePart {
  std::size_t message = 0;
  std::size_t offset = 0;  ///< The bytes of that message's content before it.
  std::shared_ptr<const std::string> url;
  Detail detail = Detail::automatic;
  std::string field;  ///< What errors call it.
};

/// Which calls a reply may make.
struct ToolChoice {
  enum class Mode { automatic, none, required };

  Mode mode = Mode::automatic;
  std::vector<std::string> allowed;  ///< The names of the tools that may be called. Empty means all.
  bool parallel = true;              ///< Otherwise there is at most one call.
};

/// What a reply's answer must be: JSON, unless there is a pattern or there are choices.
struct AnswerFormat {
  bool is_json() const { return !pattern && choices.empty(); }

  std::shared_ptr<const Json> schema;  ///< None means any object.
  bool strict = false;                 ///< A keyword that cannot be enforced is an error.
  std::string field;                   ///< What errors call the schema.
  std::optional<std::string> pattern;
  std::vector<std::string> choices;
};

/// What a request says about thinking. What it leaves out is up to the flags and the template.
struct ThinkingOptions {
  std::optional<bool> enabled;
  std::optional<std::string> effort;  ///< "minimal", "low", "medium", "high", "xhigh" or "max".
  std::optional<int> budget;          ///< Tokens.
};

/// A chat, and what it asks of the next reply, whichever dialect it came in.
struct Conversation {
  /// Both add a part to the end of the last message.
  void append_text(std::string_view text, std::string field = {});
  void append_image(std::shared_ptr<const std::string> url, Detail detail, std::string field);

  /// The last message if it is the assistant's, or else a new one: its messages or items in a row are one turn.
  Message& assistant_turn();

  /// Adds thoughts to that turn.
  void append_reasoning(std::string_view text, const std::string& field = {});

  /// For the last messages, as far as they have no `field` yet.
  void name_messages(const std::string& field);

  /// Adds a paragraph to the system message that the chat starts with, or to a new one.
  void add_instruction(std::string_view text);

  /// In some dialects, a final assistant message is the start of the reply.
  void continue_final_assistant_message();

  /// Some templates head a result with its tool's name, which clients leave to be found from the call's id.
  void name_tool_results();

  bool last_message_has_image() const { return !images.empty() && images.back().message + 1 == messages.size(); }

  std::vector<Message> messages;
  std::vector<ImagePart> images;          ///< In order.
  std::shared_ptr<const Json> tools;      ///< A list in OpenAI's shape, which is what templates expect; or none.
  std::shared_ptr<const Json> variables;  ///< An object of further variables for the template; or none.
  ToolChoice tool_choice;                 ///< A tool with `function.strict` set binds its arguments under any choice.
  std::optional<AnswerFormat> answer_format;
  ThinkingOptions thinking;
  bool guides_calls = false;        ///< Calls follow their tools' schemas, as far as a grammar can be made of those.
  bool drops_oldest_turns = false;  ///< If it is too long for the context.
  bool add_generation_prompt = true;
  bool continue_final_message = false;  ///< The reply goes on from the end of the last message's text.
  bool add_special_tokens = false;      ///< Templates write their own.

  std::vector<std::string> tool_fields;  ///< For each tool, unless those are `tools[0]` and so on.
};

}  // namespace quire
