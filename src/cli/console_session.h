#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/load.h"

namespace quire::cli {

/// A loaded model and one conversation with it. Each reply is printed as it comes, and ends early once `interrupted()`.
class ConsoleSession {
 public:
  struct Reply {
    Message message{Role::assistant};
    Usage usage;
    FinishReason finish = FinishReason::stop;
    Duration until_first_token{};
    Duration in_all{};
  };

  ConsoleSession(const SessionSettings& settings, TemplateUse use);

  const EngineInfo& info() const { return model_->engine.info(); }

  /// Starts a new conversation.
  void clear();

  /// Adds an image to the user's next message. Throws Error, naming the file.
  void add_image(const std::string& path);

  /// Answers a new message of the user's, or the last one again. One that cannot be answered is taken back.
  Reply send(const std::string& text);
  Reply retry();

  /// Goes on from a text, outside the conversation.
  Reply complete(const std::string& text);

 private:
  Reply answer();
  void drop_last_message();
  GenerationOptions generation_options() const;
  Reply print(Prompt prompt, GenerationOptions options);

  const SessionSettings& settings_;
  std::unique_ptr<ChatModel> model_;
  Conversation conversation_;
  std::vector<media::ImageFile> files_;  ///< Of the conversation's images.
};

}  // namespace quire::cli
