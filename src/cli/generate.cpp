#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <utility>

#include "base/files.h"
#include "base/log.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "engine/validate.h"

namespace quire::cli {
namespace {

/// Lets one thread sleep until another has rung.
class Bell {
 public:
  void ring() {
    const std::lock_guard lock(mutex_);
    rung_ = true;
    changed_.notify_one();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return std::exchange(rung_, false); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

Prompt encode(const GenerateSettings& settings, std::span<const Mapping> images, const Prompter& prompter,
              const EngineInfo& info) {
  if (settings.raw) return {prompter.encode(settings.prompt, true)};
  Conversation conversation;
  if (settings.system) conversation.messages.push_back({Role::system, *settings.system});
  for (const std::string& image : settings.images) {
    conversation.pictures.push_back({.message = conversation.messages.size(), .field = image});
  }
  conversation.messages.push_back({Role::user, settings.prompt});

  media::PictureLoader loader(info.vision, settings.pictures);
  loader.admit(conversation.pictures);
  std::vector<media::PictureFile> files;
  for (const Mapping& image : images) {
    files.push_back(
        loader.measure({image.as<const char>(), image.size()}, settings.detail, settings.images[files.size()]));
  }
  auto [tokens, offsets] = prompter.encode(conversation, media::shapes_of(files));
  require_within_context(tokens.size(), info);
  return {std::move(tokens), std::move(offsets), {}, loader.prepare(files, {})};
}

std::vector<Mapping> map_images(const GenerateSettings& settings) {
  std::vector<Mapping> images;
  for (const std::string& image : settings.images) {
    const std::size_t limit = settings.pictures.sources.max_bytes;
    if (images.emplace_back(map_file(image)).size() <= limit) continue;
    fail(ErrorKind::bad_file, "{} is larger than the limit of {}", image, format_size(limit));
  }
  return images;
}

}  // namespace

void generate(const GenerateSettings& settings) {
  if (!utf8::is_valid(settings.prompt)) fail(ErrorKind::bad_setting, "--prompt is not valid UTF-8");
  if (!utf8::is_valid(settings.system.value_or(""))) fail(ErrorKind::bad_setting, "--system is not valid UTF-8");
  const std::vector<Mapping> images = map_images(settings);
  const std::filesystem::path path = fetch(settings.model);
  ChatFormat format = settings.raw ? ChatFormat{} : ChatFormat::load(path, settings.chat);
  if (!settings.raw && !format.chat_template) {
    fail(ErrorKind::bad_setting, "the model has no chat template; add --raw, or give one with --chat-template FILE");
  }
  Engine engine(path, settings.model.engine);
  const Prompter prompter(engine.tokenizer(), std::move(format), engine.info().vision);

  GenerationOptions options;
  options.request.sampling = default_sampling(settings.sampling, engine.info().generation);
  options.request.sampling.seed = settings.seed ? static_cast<std::uint64_t>(*settings.seed) : random_bits();
  options.request.max_tokens = settings.max_tokens;
  options.text.continues_text = settings.raw;

  Bell bell;
  const Duration start = system_clock().elapsed();
  Generation generation(engine, {encode(settings, images, prompter, engine.info())}, std::move(options),
                        [&bell] { bell.ring(); });
  while (!generation.done()) {
    bell.wait();
    for (const Delta& delta : generation.poll()) {
      for (const ReplyEvent& event : delta.events) fmt::print("{}", event.text);
      if (!delta.finish) continue;
      fmt::print("\n");
      require_success(*delta.finish);
    }
    std::fflush(stdout);
  }
  const Usage usage = generation.usage();
  log::info("read {} tokens and wrote {} in {:.2f} s", usage.prompt_tokens, usage.generated_tokens,
            to_seconds(system_clock().elapsed() - start));
}

}  // namespace quire::cli
