#include "text/reply/format.h"

#include <algorithm>

#include "text/reply/markup.h"
#include "text/tokenizer.h"

namespace quire {

ReplyStart ReplyFormat::start_after(std::string_view markup) const {
  markup = reply::trimmed(markup);
  if (think && markup.ends_with(think->opening())) return ReplyStart::thoughts;
  const bool has_thought = (think && markup.ends_with(think->close)) || (answer && markup.ends_with(answer->open));
  return has_thought ? ReplyStart::answer : ReplyStart::turn;
}

void ReplyFormat::for_each_markup(const std::function<void(std::string&)>& visit) {
  const auto visit_all = [&visit](auto&... texts) { (visit(texts), ...); };
  for (CallLayout& each : calls.layouts) {
    visit_all(each.opening, each.head, each.tail, each.separator, each.closing, each.before_value, each.after_value,
              each.between, each.quote);
  }
  visit(calls.favoured_head);
  if (think) visit_all(think->open, think->close);
  if (answer) visit_all(answer->open, answer->close, answer->ending);
}

std::string ReplyFormat::all_markup() const {
  std::string all;
  ReplyFormat(*this).for_each_markup([&all](const std::string& markup) { all.append(markup).append("\n"); });
  if (calls.is_harmony()) all.append(harmony::kMessageEnd).append(harmony::kReturn);
  return all;
}

std::set<std::string> ReplyFormat::special_markers(const Tokenizer& tokenizer) const {
  const std::string all = all_markup();
  std::set<std::string> special;
  for (const TokenId token : tokenizer.encode(all)) {
    const std::string_view spelling = tokenizer.bytes(token);
    if (tokenizer.is_special(token) && tokenizer.find(spelling) == token && reply::holds(all, spelling)) {
      special.emplace(spelling);
    }
  }
  return special;
}

std::vector<TokenId> ReplyFormat::end_tokens(const Tokenizer& tokenizer) const {
  std::vector<TokenId> tokens;
  for (const auto* spellings : {&calls.end_tokens, &turn_ends}) {
    for (const std::string& spelling : *spellings) {
      const std::optional<TokenId> token = tokenizer.find(spelling);
      if (token && std::ranges::count(tokens, *token) == 0) tokens.push_back(*token);
    }
  }
  return tokens;
}

}  // namespace quire
