#include "cli/line/manual.h"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

namespace quire::cli {
namespace {

std::vector<const CLI::App*> commands_of(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* command) { return !command->get_group().empty(); });
}

std::vector<const CLI::Option*> flags_of(const CLI::App& command) {
  return command.get_options(
      [](const CLI::Option* flag) { return !flag->get_group().empty() && flag->nonpositional(); });
}

/// The words that a flag takes, with spaces between them; or none.
std::string choices_of(const CLI::Option& flag) {
  std::string type = flag.get_type_name();
  if (type.find('|') == std::string::npos) return "";
  std::vector<std::string> words = CLI::detail::split(type, '|');
  std::erase_if(words, [](const std::string& word) { return word.find(':') != std::string::npos; });
  return CLI::detail::join(words, " ");
}

std::string first_line(const std::string& text) {
  return CLI::detail::find_and_replace(text.substr(0, text.find('\n')), "'", "\\'");
}

std::string bash_script(const CLI::App& app) {
  std::vector<std::string> names{"--help", "--version", "--list-devices"};
  std::string cases;
  for (const CLI::App* command : commands_of(app)) {
    names.push_back(command->get_name());
    std::string words;
    for (const CLI::Option* flag : flags_of(*command)) {
      for (const std::string& name : flag->get_lnames()) {
        words += " --" + name;
        if (choices_of(*flag).empty()) continue;
        cases += fmt::format("    {}:--{}:*) words='{}' ;;\n", command->get_name(), name, choices_of(*flag));
      }
    }
    cases += fmt::format("    {}:*:-*) words='{}' ;;\n", command->get_name(), words.substr(1));
  }
  return fmt::format(R"(_quire() {{
  local words= current=${{COMP_WORDS[COMP_CWORD]}}
  case "${{COMP_WORDS[1]}}:${{COMP_WORDS[COMP_CWORD-1]}}:$current" in
{}    completion:completion:*) words='bash zsh fish' ;;
  esac
  if ((COMP_CWORD == 1)); then words='{}'; fi
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _quire quire
)",
                     cases, fmt::join(names, " "));
}

std::string fish_script(const CLI::App& app) {
  std::string script;
  for (const CLI::App* command : commands_of(app)) {
    script += fmt::format("complete -c quire -f -n __fish_use_subcommand -a {} -d '{}'\n", command->get_name(),
                          first_line(command->get_description()));
    for (const CLI::Option* flag : flags_of(*command)) {
      const std::string choices = choices_of(*flag);
      const std::string value = !choices.empty()           ? fmt::format(" -x -a '{}'", choices)
                                : flag->get_expected() > 0 ? " -r"
                                                           : "";
      script +=
          fmt::format("complete -c quire -n '__fish_seen_subcommand_from {}' -l {}{} -d '{}'\n", command->get_name(),
                      fmt::join(flag->get_lnames(), " -l "), value, first_line(flag->get_description()));
    }
  }
  return script;
}

std::string roff(std::string text) {
  text = CLI::detail::find_and_replace(std::move(text), "\\", "\\e");
  text = CLI::detail::find_and_replace(std::move(text), "-", "\\-");
  std::ranges::replace(text, '\n', ' ');
  return "\\&" + text;
}

}  // namespace

std::string completion_script(const CLI::App& app, const std::string& shell) {
  if (shell == "fish") return fish_script(app);
  return (shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "") + bash_script(app);
}

std::string manual_page(const CLI::App& app) {
  std::string page = fmt::format(R"(.TH QUIRE 1 "" "quire {}"
.ad l
.SH NAME
quire \- an LLM inference server built around its KV cache
.SH SYNOPSIS
.B quire
.I COMMAND
.RI [ MODEL ]
.RI [ FLAGS ]
.SH DESCRIPTION
{}
MODEL is a folder, a GGUF file, or a Hugging Face name such as owner/name, owner/name:Q4_K_M or
owner/name@REVISION. The name may follow hf.co/, and the address of a model's page or GGUF file works too.
Results go to standard output, and progress and logs to standard error. Defaults are in square brackets.
)",
                                 QUIRE_VERSION, roff(app.get_description()));
  // Flags that an earlier command has too are only named.
  std::vector<std::string> described;
  for (const CLI::App* command : commands_of(app)) {
    page += fmt::format(".SH quire {}\n{}.\n", command->get_name(), roff(command->get_description()));
    std::vector<std::string> shared;
    for (const CLI::Option* flag : flags_of(*command)) {
      const std::string names = fmt::format("--{}", fmt::join(flag->get_lnames(), ", --"));
      const std::string type = flag->get_expected() > 0 ? flag->get_type_name() : "";
      const std::string entry =
          fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(names), roff(type), roff(flag->get_description()));
      if (std::ranges::count(described, entry) > 0) {
        shared.push_back("--" + flag->get_lnames().front());
      } else {
        page += described.emplace_back(entry);
      }
    }
    if (!shared.empty()) page += fmt::format(".PP\nAs above: {}.\n", roff(CLI::detail::join(shared, ", ")));
  }
  return page + R"(.SH ENVIRONMENT
.TP
.B HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN, HF_HUB_OFFLINE
Where models are kept and downloaded from, as for Hugging Face's own tools.
.TP
.B QUIRE_API_KEY, QUIRE_STORE_PASSWORD, QUIRE_PEER_KEY
A key for clients, the password of the store, and the secret that workers share.
.SH EXIT STATUS
1 for a bad value, file or port, or a difference that verify found; 2 for a command line that cannot be read.
.SH FILES
.TP
.I ~/.cache/huggingface/hub
Downloaded models, which Hugging Face's own tools share.
.TP
.I /etc/quire/quire.toml
The settings of the packaged service.
.TP
.I /usr/share/doc/quire
The whole manual.
)";
}

}  // namespace quire::cli
