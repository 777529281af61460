#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>

#include <sysexits.h>

#include "cli/line/config_flags.h"
#include "cli/line/flag_groups.h"
#include "cli/line/foreign_flags.h"
#include "cli/line/manual.h"

namespace quire::cli {
namespace {

constexpr int kUsageError = 2;

/// Adds to the sections "Prompt" and "Images", and gives the flags that are for one reply at a time.
std::vector<CLI::Option*> add_session_flags(CLI::App& command, SessionSettings& settings) {
  using Seed = std::numeric_limits<std::int64_t>;
  Flags flags(command, "Prompt");
  Flags images(command, "Images");
  std::vector own{
      flags.text("--system", "TEXT", settings.system, "A system message"),
      flags.count("--max-tokens", settings.max_tokens, "The longest reply [to the end of the context]"),
      flags.number("--seed", settings.seed, Seed::min(), Seed::max(), "The same seed gives the same reply [random]"),
      images.choice("--detail", {"low", "high", "auto"}, "How much of each the model sees [auto]",
                    [&settings](std::size_t index) { settings.detail = static_cast<Detail>(index); })};
  add_image_limits(images, settings.images);
  add_reply_flags(command, settings.sampling, settings.chat);
  add_engine_flags(command, settings.engine);
  return own;
}

void add_chat(CLI::App& app) {
  auto [command, settings] = add_command<SessionSettings>(app, "chat", chat, "Chat in the terminal");
  add_session_flags(command, settings);
}

void add_generate(CLI::App& app) {
  auto [command, settings] = add_command<GenerateSettings>(
      app, "generate", generate, "Write one reply, or answer a file of requests", " --prompt 'Why is the sky blue?'");
  Flags flags(command, "Prompt");
  CLI::Option* prompt =
      flags.text("--prompt", "TEXT", settings.prompt, "The user's message. Piped input is added to it");
  CLI::Option* raw = flags.toggle("--raw", settings.raw, "Continue the prompt as it is, without the chat template");
  Flags batch(command, "Batch");
  CLI::Option* input =
      batch.path("--input", "FILE", settings.input, "Requests in OpenAI's batch format, or - for standard input");
  CLI::Option* output =
      batch.path("--output", "FILE", settings.output, "For their results [standard output]")->needs(input);
  CLI::Option* resume =
      batch.toggle("--resume", settings.resume, "Keep the output's rows that succeeded, and answer the rest")
          ->needs(output);
  batch.toggle("--overwrite", settings.overwrite, "Replace what the output holds")->needs(output)->excludes(resume);
  CLI::Option* image =
      Flags(command, "Images")
          .list("--image", "FILE", settings.images, "A JPEG, PNG, WebP or GIF file, before the prompt; repeatable")
          ->transform(with_home_folder);
  for (CLI::Option* flag : add_session_flags(command, settings)) input->excludes(flag);
  input->excludes(prompt, raw, image);
  raw->excludes(image)->excludes("--system");
}

void add_verify(CLI::App& app) {
  const auto run = [](VerifySettings& settings) { settings.against ? verify_against(settings) : verify(settings); };
  auto [command, settings] =
      add_command<VerifySettings>(app, "verify", run, "Show that replies are the same bits however they are run");
  Flags(command, "Options")
      .text("--against", "URL", settings.against, "Compare with a running server instead. Its key is QUIRE_API_KEY");
  add_engine_flags(command, settings.engine);
}

void add_manuals(CLI::App& app) {
  CLI::App& completion = *app.add_subcommand("completion", "Print the completion script for bash, zsh or fish");
  const CLI::Option* shell =
      completion.add_option("SHELL")->type_name("TEXT")->required()->check(CLI::IsMember({"bash", "zsh", "fish"}));
  completion.footer("Example:\n  source <(quire completion bash)");
  completion.callback([&app, shell] { fmt::print("{}", completion_script(app, shell->as<std::string>())); });
  app.add_subcommand("manual", "Print the manual page")->footer("Example:\n  quire manual | man -l -")->callback([&] {
    fmt::print("{}", manual_page(app));
  });
}

void add_pull(CLI::App& app) {
  auto [command, model] = add_command<ModelSettings>(app, "pull", pull, "Download a model, and print where it lies");
  add_projector_flags(command, model.engine);
}

void add_list(CLI::App& app) {
  const auto settings = std::make_shared<ListSettings>();
  CLI::App& command = *app.add_subcommand("list", "List the downloaded models that Quire can run");
  command.callback([settings] { list(*settings); })->footer("Example:\n  quire list --json");
  Flags(command, "Output").toggle("--json", settings->json, "Print one JSON object");
}

void add_remove(CLI::App& app) {
  auto [command, settings] = add_command<RemoveSettings>(app, "rm", remove_download, "Delete a downloaded model");
  command.get_option("MODEL")->description("A name as 'quire list' shows it");
  Flags(command, "Options").toggle("--all", settings.all, "Every revision and quantisation, and unfinished downloads");
}

void add_plan(CLI::App& app) {
  auto [command, settings] = add_command<PlanSettings>(
      app, "plan", plan, "Work out a model's memory from its config.json or GGUF header alone",
      " --cache-memory 4GiB --kv-bits 8");
  Flags flags(command, "Output");
  flags.toggle("--all", settings.all, "Show where each of the repository's files, and each --quantize, would fit");
  flags.toggle("--json", settings.json, "Print one JSON object");
  add_engine_flags(command, settings.engine);
}

void add_bench(CLI::App& app) {
  auto [command, settings] = add_command<BenchSettings>(
      app, "bench", bench, "Measure prefill, decode and batched decode speed", " --quantize q4 --threads 4");
  Flags flags(command, "Work");
  flags.count("--prompt-tokens", settings.prompt_tokens, "Tokens to prefill [512]");
  flags.number("--reply-tokens", settings.reply_tokens, 1, 1 << 20, "Tokens to decode in each stream [128]");
  flags.number("--streams", settings.streams, 1, 1024, "Streams of the batched decode [8]");
  flags.count("--runs", settings.runs, "Report the best of this many [3]");
  flags.toggle("--json", settings.json, "Print one JSON object");
  add_engine_flags(command, settings.engine);
}

void add_perplexity(CLI::App& app) {
  auto [command, settings] = add_command<PerplexitySettings>(
      app, "perplexity", perplexity, "Measure the quality of these settings on a text; lower is better",
      " --file book.txt --kv-bits 4");
  Flags flags(command, "Text");
  flags.path("--file", "FILE", settings.file, "UTF-8 text")->required();
  CLI::Option* context = flags.number("--context", settings.context, 2, kMaxInt,
                                      "Tokens in each window [--max-context if given, else at most 2048]");
  flags
      .toggle("--one-stream", settings.one_stream,
              "One window for the whole text; past the context, needs --max-kv-size")
      ->excludes(context);
  flags.number("--max-tokens", settings.max_tokens, 2, kMaxInt, "Read only this much of the text [all]");
  flags.toggle("--stretches", settings.stretches, "Also print the figure for each 1,000 tokens");
  flags.toggle("--json", settings.json, "Print one JSON object");
  add_engine_flags(command, settings.engine);
}

/// Only flags are named: a stray value may be an API key.
std::string describe_extras(const CLI::App& app) {
  const std::vector<std::string> extras = app.remaining(true);
  const auto flag = std::ranges::find_if(extras, [](const std::string& extra) { return extra.starts_with("--"); });
  if (flag != extras.end()) return "there is no flag " + flag->substr(0, flag->find('='));
  if (app.get_subcommands().empty() && !extras.empty()) return "there is no command " + extras.front();
  return std::string(kStrayArguments);
}

void report(const std::exception& error) {
  if (log::format() == log::Format::json) return log::write(log::Level::error, error.what());
  std::fprintf(stderr, "quire: %s\n", error.what());
}

int run(int count, char** arguments) {
  CLI::App app("Quire runs language models for many users at once.", "quire");
  app.set_version_flag("--version", "quire " QUIRE_VERSION);
  add_device_list(app);
  app.get_formatter()->column_width(34);
  app.require_subcommand(0, 1);

  add_serve(app);
  add_chat(app);
  add_generate(app);
  add_pull(app);
  add_list(app);
  add_remove(app);
  add_plan(app);
  add_verify(app);
  add_bench(app);
  add_perplexity(app);
  add_manuals(app);
  app.footer("Example:\n  quire serve HuggingFaceTB/SmolLM2-360M-Instruct\n\n'quire COMMAND --help' lists its flags.");

  try {
    std::vector<std::string> words = with_config_flags(app, with_our_flags(app, {arguments + 1, arguments + count}));
    std::ranges::reverse(words);
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto commands = app.get_subcommands();
    fmt::print(stderr, "quire: {}; see 'quire {}--help'\n",
               dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr ? describe_extras(app) : error.what(),
               commands.empty() ? "" : commands.front()->get_name() + " ");
    return kUsageError;
  } catch (const Error& error) {
    // A supervisor should start a server again after a fault of the network or the disk, but not after a bad setting.
    if (error.kind() != ErrorKind::io || !app.got_subcommand("serve")) throw;
    report(error);
    return EX_TEMPFAIL;
  }
  if (!app.get_subcommands().empty()) return EXIT_SUCCESS;
  fmt::print(stderr, "{}", app.help());
  return kUsageError;
}

}  // namespace
}  // namespace quire::cli

int main(int count, char** arguments) {
  try {
    const int status = quire::cli::run(count, arguments);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    std::fputs("quire: cannot write to standard output\n", stderr);
  } catch (const std::bad_alloc&) {
    std::fputs("quire: out of memory; try --quantize q4, a smaller --cache-memory or a smaller model\n", stderr);
  } catch (const std::exception& error) {
    quire::cli::report(error);
  }
  return EXIT_FAILURE;
}
