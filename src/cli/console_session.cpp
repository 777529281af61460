#include "cli/console_session.h"

#include <cstdio>
#include <utility>

#include <unistd.h>

#include "base/files.h"
#include "base/random.h"
#include "base/units.h"
#include "base/utf8.h"
#include "base/wakeup.h"
#include "chat/truncation.h"
#include "cli/signals.h"

namespace quire::cli {
namespace {

/// On a terminal, a model's text cannot steer it, and thoughts are faint. Elsewhere they go to standard error.
void show(const ReplyEvent& event) {
  const bool is_thought = event.kind == ReplyEvent::Kind::reasoning;
  if (::isatty(STDOUT_FILENO) == 0) return fmt::print(is_thought ? stderr : stdout, "{}", event.text);
  const std::string text = utf8::escape_controls(event.text, "\n\t");
  is_thought ? fmt::print("\033[2m{}\033[0m", text) : fmt::print("{}", text);
}

}  // namespace

ConsoleSession::ConsoleSession(const SessionSettings& settings, TemplateUse use)
    : settings_(settings), model_(load(settings, use)) {
  require_generation(info().task(), settings);
  clear();
}

void ConsoleSession::clear() {
  conversation_ = {};
  files_.clear();
  if (settings_.system) conversation_.messages.push_back({Role::system, *settings_.system});
}

void ConsoleSession::add_image(const std::string& path) {
  const ImagePart part{.message = conversation_.messages.size(), .field = path};
  model_->images.admit({&part, 1});
  const Mapping file = map_file(path);
  if (const std::size_t limit = settings_.images.sources.max_bytes; file.size() > limit) {
    fail(ErrorKind::bad_file, "{} is larger than the limit of {}", path, format_size(limit));
  }
  files_.push_back(model_->images.measure({file.as<const char>(), file.size()}, settings_.detail, path));
  conversation_.images.push_back(part);
}

ConsoleSession::Reply ConsoleSession::send(const std::string& text) {
  conversation_.messages.push_back({Role::user, text});
  return answer();
}

ConsoleSession::Reply ConsoleSession::retry() {
  if (conversation_.messages.empty() || conversation_.messages.back().role != Role::assistant) {
    fail(ErrorKind::bad_request, "there is no reply to give again");
  }
  drop_last_message();
  return answer();
}

ConsoleSession::Reply ConsoleSession::complete(const std::string& text) {
  GenerationOptions options = generation_options();
  Prompt prompt = model_->build_prompt({text}, options);
  return print(std::move(prompt), std::move(options));
}

ConsoleSession::Reply ConsoleSession::answer() {
  try {
    model_->images.admit(conversation_.images);
    GenerationOptions options = generation_options();
    // The turns go only once it is known that the rest fits.
    Conversation shorter = conversation_;
    std::vector<media::ImageFile> files = files_;
    const std::size_t dropped =
        drop_oldest_turns(shorter, files, model_->prompt_builder, {info().max_context, settings_.max_tokens});
    Prompt prompt = model_->build_prompt(shorter, files, options);
    conversation_ = std::move(shorter);
    files_ = std::move(files);
    if (dropped > 0) fmt::print(stderr, "[the context is full, so the oldest {} messages were dropped]\n", dropped);
    prompt.images = model_->images.prepare(files_, {});
    Reply reply = print(std::move(prompt), std::move(options));
    conversation_.messages.push_back(reply.message);
    return reply;
  } catch (const Error&) {
    drop_last_message();
    throw;
  }
}

void ConsoleSession::drop_last_message() {
  conversation_.messages.pop_back();
  std::erase_if(conversation_.images,
                [this](const ImagePart& part) { return part.message >= conversation_.messages.size(); });
  files_.resize(conversation_.images.size());
}

GenerationOptions ConsoleSession::generation_options() const {
  GenerationOptions options{.request = {.sampling = model_->default_sampling, .max_tokens = settings_.max_tokens}};
  options.request.sampling.seed = settings_.seed != -1 ? static_cast<std::uint64_t>(settings_.seed) : random_bits();
  // With only named adapters there is no request to pick one, so the first is meant.
  if (!info().adapters.empty() && info().find_adapter("") == kNoAdapter)
    options.request.adapter = info().adapters.front().name;
  return options;
}

ConsoleSession::Reply ConsoleSession::print(Prompt prompt, GenerationOptions options) {
  Reply reply;
  Wakeup wakeup;
  const Duration start = system_clock().elapsed();
  Generation generation(model_->engine, {std::move(prompt)}, std::move(options), [&wakeup] { wakeup.notify(); });
  std::string thoughts;
  std::string failure;
  while (!generation.done()) {
    wakeup.wait_for(std::chrono::milliseconds(50));
    if (interrupted()) generation.cancel();
    for (const Delta& delta : generation.poll()) {
      if (reply.until_first_token == Duration()) reply.until_first_token = system_clock().elapsed() - start;
      for (const ReplyEvent& event : delta.events) {
        const bool is_thought = event.kind == ReplyEvent::Kind::reasoning;
        if (!is_thought && reply.message.content.empty() && !thoughts.empty())
          show({ReplyEvent::Kind::reasoning, "\n\n"});
        (is_thought ? thoughts : reply.message.content) += event.text;
        show(event);
      }
      reply.finish = delta.finish.value_or(reply.finish);
      failure = delta.failure;
    }
    std::fflush(stdout);
  }
  fmt::print("\n");
  std::fflush(stdout);
  require_success(reply.finish, failure);
  if (!thoughts.empty()) reply.message.reasoning = std::move(thoughts);
  reply.usage = generation.usage();
  reply.in_all = system_clock().elapsed() - start;
  return reply;
}

}  // namespace quire::cli
