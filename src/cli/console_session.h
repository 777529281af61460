#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "engine/engine.h"

namespace quire::cli {

/// A loaded model that answers in this process, one reply at a time.
class Talker {
 public:
  struct Answer {
    Message message{Role::assistant};
    Usage usage;
    FinishReason finish = FinishReason::stop;
    Duration until_first_token{};
    Duration in_all{};
  };

  /// Without `chats`, the chat template is not read.
  Talker(const TalkSettings& settings, bool chats);

  Engine& engine() { return engine_; }
  const Prompter& prompter() const { return prompter_; }

  /// Reads and measures a picture's file. Throws Error, naming it.
  media::PictureFile open_picture(const std::string& path) const;

  /// Both print the reply as it comes, and end it early once `is_stopped` says so.
  Answer reply(const Conversation& conversation, const std::vector<media::PictureFile>& pictures,
               const std::function<bool()>& is_stopped = {});
  Answer go_on(const std::string& text);

 private:
  Talker(const TalkSettings& settings, const std::filesystem::path& path, bool chats);

  GenerationOptions options() const;
  Answer print(Prompt prompt, GenerationOptions chosen, const std::function<bool()>& is_stopped);

  const TalkSettings& settings_;
  ChatFormat format_;  ///< Read before the engine, which is slow to load.
  Engine engine_;
  Prompter prompter_;
  media::PictureLoader pictures_;
};

}  // namespace quire::cli
