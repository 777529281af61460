#include "backend/cuda/compiler.h"

#include <algorithm>

#include "backend/cuda/expert_layout.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

bool grows_with_keys(const Operation& operation) {
  return std::holds_alternative<op::Attend>(operation) || std::holds_alternative<op::AttendRows>(operation) ||
         std::holds_alternative<op::ChooseRows>(operation);
}

template <typename Part>
std::optional<Fused> try_to_fuse(Part& part) {
  if constexpr (requires { part.fuse(); }) return part.fuse();
  return std::nullopt;
}

template <typename Kind>
Command compile_by_first(const Kind& /*operation*/) {
  panic("an operation that no part compiles alone is one that a part always fuses");
}

template <typename Kind, typename Part, typename... Others>
Command compile_by_first(const Kind& operation, Part& part, Others&... others) {
  if constexpr (requires { part.compile(operation); }) {
    return part.compile(operation);
  } else {
    return compile_by_first(operation, others...);
  }
}

}  // namespace

CompiledProgram::CompiledProgram(const CompileContext& context)
    : context_(context), parts_(context_, context_, context_, context_) {
  rows = compile(context_.program.operations);
  token_weight_bytes = context_.token_weight_bytes;
  draft = compile(context_.program.draft);
  const std::optional<EncoderProgram>& encoder = context_.program.encoder;
  if (!encoder) return;
  for (const std::vector<Operation>& stage : encoder->stages) stages.push_back(compile(stage));
  save_features = std::get<RowCompiler>(parts_).compile_saves();
}

std::vector<CompiledCommand> CompiledProgram::compile(std::span<const Operation> operations) {
  std::vector<CompiledCommand> commands;
  context_.operations = operations;
  std::get<AttentionCompiler>(parts_).forget_plans();
  for (context_.position = 0; context_.position < operations.size();) {
    Fused next = compile_next();
    const bool attends = std::ranges::any_of(operations.subspan(context_.position, next.operations), grows_with_keys);
    const auto* experts = context_.peek<op::Experts>(0);
    const bool needs_host = experts != nullptr && is_on_host(*experts, context_.weights);
    if (next.command) commands.push_back({std::move(next.command), attends, needs_host});
    context_.position += next.operations;
    context_.workspace.end_command();
  }
  return commands;
}

Fused CompiledProgram::compile_next() {
  return std::apply(
      [this](auto&... parts) -> Fused {
        std::optional<Fused> fused;
        static_cast<void>(((fused = try_to_fuse(parts)) || ...));
        if (fused) return std::move(*fused);
        const auto compile_one = [&](const auto& operation) { return compile_by_first(operation, parts...); };
        return {std::visit(compile_one, context_.operations[context_.position]), 1};
      },
      parts_);
}

}  // namespace quire::cuda
