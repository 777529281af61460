#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/grammar/rule.h"
#include "text/grammar/thinking_budget.h"
#include "text/reply/spec.h"
#include "text/reply/toolbox.h"

namespace quire {

/// What a request demands of its reply.
struct ReplyDemands {
  std::vector<const Toolbox::Tool*> callable;  ///< The tools that it may call.
  bool must_call = false;
  std::optional<grammar::Rule> answer;  ///< What it must be unless it calls.
};

/// The replies that meet the demands, in which calls are written just as the template will render them. Thoughts may
/// come first, and are free. Throws as the rules' builders do.
grammar::Rule reply_rule(const ReplySpec& spec, const ReplyDemands& demands);

/// What errors call a tool's schema, and the rule's validators go by.
std::string parameters_field(const Toolbox::Tool& tool);

/// Nothing if the reply cannot think.
std::optional<ThinkingBudget> thinking_budget(const ReplySpec& spec, int tokens);

}  // namespace quire
