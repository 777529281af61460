#include "text/grammar/assemble.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/units.h"
#include "text/grammar/description.h"
#include "text/grammar/pattern.h"
#include "text/grammar/pattern_syntax.h"
#include "text/grammar/schema_writer.h"
#include "text/grammar/speller.h"

namespace quire::grammar {
namespace {

/// Under a second's work, and about a million edges at most.
constexpr std::size_t kStepsForAGrammar = 10'000'000;

constexpr std::size_t kMaxBytesOfSchemas = 4 << 20;

class Assembler {
 public:
  explicit Assembler(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  Assembly run(const Rule& rule) {
    try {
      const NodeId start = routine(rule);
      const std::vector<bool> finishes = network_.finishing();
      for (const auto& [field, node] : schemas_) {
        if (!finishes[node]) fail_field(field, "is a schema that no value of the kind needed can satisfy");
      }
      if (!finishes[start]) fail(ErrorKind::bad_request, "No reply can satisfy the request's constraints");
      return {network_.finish(start), std::move(unenforced_)};
    } catch (const Exhausted&) {
      if (schemas_.empty()) fail(ErrorKind::bad_request, "The request's constraints are too complex");
      fail_field(schemas_.back().first,
                 "takes the request's schemas past the limit on their complexity. Use fewer or smaller ones, with "
                 "smaller least lengths and counts, and less nesting of 'anyOf', 'allOf' and '$ref'");
    }
  }

 private:
  NodeId routine(const Rule& rule) {
    const auto known = routines_.find(rule.digest());
    if (known != routines_.end()) return known->second;
    const NodeId start = std::visit([&](const auto& form) { return write(form); }, rule.description().form);
    return routines_[rule.digest()] = start;
  }

  NodeId write(const Description::Literal& form) {
    std::string_view text = form.text;
    NodeId next = kReturn;
    const std::vector<TokenId> tokens = form.is_markup ? tokenizer_.encode(text) : std::vector<TokenId>();
    for (const TokenId token : tokens | std::views::reverse) {
      const std::string_view spelling = tokenizer_.bytes(token);
      const std::size_t at = tokenizer_.is_special(token) ? text.rfind(spelling) : std::string_view::npos;
      if (at == std::string_view::npos) continue;
      next = network_.token(token, network_.text(text.substr(at + spelling.size()), next));
      text = text.substr(0, at);
    }
    return network_.text(text, next);
  }

  NodeId write(const Description::FreeText& form) {
    std::vector<std::u32string> markers;
    for (const std::string& marker : form.avoided) {
      std::u32string& bytes = markers.emplace_back();
      for (const char byte : marker) bytes.push_back(static_cast<unsigned char>(byte));
    }
    return speller_.spell(Automaton::avoiding(markers, {{0, 0xFF}}, allowance_), Spelling::bytes, {}, kReturn);
  }

  NodeId write(const Description::Pattern& form) {
    try {
      parse_pattern(form.text, allowance_);  // Alone first, so that it cannot close the group that is put around it.
      const Automaton texts = compile_pattern(fmt::format("^(?:{})$", form.text), Matching::surely, allowance_);
      return speller_.spell(texts, Spelling::utf8, {}, kReturn);
    } catch (const UnsupportedPattern& error) {
      fail_field(form.field, "cannot be enforced: the pattern {}", error.what());
    } catch (const Exhausted&) {
      fail_field(form.field, "is too complex; use smaller counts, and fewer alternatives");
    }
  }

  NodeId write(const Description::Series& form) {
    NodeId next = kReturn;
    for (const auto& part : form.parts | std::views::reverse) next = network_.call(routine(part), next);
    return next;
  }

  NodeId write(const Description::Choice& form) {
    const NodeId fork = network_.node();
    for (const Rule& alternative : form.alternatives) network_.skip(fork, routine(alternative));
    return fork;
  }

  NodeId write(const Description::Repeat& form) {
    return network_.list({.other_items = routine(form.part),
                          .separator = routine(form.separator),
                          .least = form.least,
                          .most = form.most});
  }

  NodeId write(const Description::Schema& form) {
    std::optional<ArgumentRoutines> routines;
    if (const std::optional<ArgumentSyntax>& syntax = form.arguments) {
      routines = {routine(syntax->before_name), routine(syntax->after_name), routine(syntax->after_value),
                  routine(syntax->separator)};
      if (syntax->quote) routines->quote = routine(*syntax->quote);
      if (syntax->after_closing_name) routines->after_closing_name = routine(*syntax->after_closing_name);
      std::ranges::transform(syntax->before_type.items, routines->before_type.items.begin(),
                             [this](const Rule& rule) { return routine(rule); });
    }
    schemas_.emplace_back(form.options.field, kReturn);
    const WrittenSchema written = write_schema(form, routines, network_, speller_, allowance_);
    if (written.needs_check) unenforced_.insert(form.text_digest);
    return schemas_.back().second = written.routine;
  }

  const Tokenizer& tokenizer_;
  Allowance allowance_{kStepsForAGrammar};
  NetworkBuilder network_{allowance_};
  Speller speller_{network_, allowance_};
  std::map<std::string, NodeId> routines_;               ///< By digest.
  std::vector<std::pair<std::string, NodeId>> schemas_;  ///< Their fields and routines.
  std::set<std::string> unenforced_;
};

void check_total_size(const Rule& rule) {
  std::set<std::string_view> counted;
  std::size_t bytes = 0;
  for_each_schema(rule, [&](const Description::Schema& schema) {
    if (counted.insert(schema.text_digest).second) bytes += schema.text.size();
    if (bytes <= kMaxBytesOfSchemas) return;
    fail_field(schema.options.field, "takes the request's schemas past the limit of {} for all of them",
               format_size(kMaxBytesOfSchemas));
  });
}

}  // namespace

Assembly assemble(const Rule& rule, const Tokenizer& tokenizer) {
  check_total_size(rule);
  return Assembler(tokenizer).run(rule);
}

}  // namespace quire::grammar
