#include "executor/program_cuts.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "executor/operands.h"

namespace quire {
namespace {

/// Columns of a buffer that one operation writes and a later one reads.
struct Dependence {
  BufferId buffer;
  int writer = 0;
  int reader = 0;
};

std::vector<Dependence> find_dependences(Program& program) {
  constexpr int kUnwritten = -1;
  std::map<BufferId, std::vector<int>> last_writers;  // Of each column.
  const auto writers_of = [&](const Operands::Columns& columns) {
    const int width = program.buffers[columns.buffer->value()].width;
    std::vector<int>& writers = last_writers.try_emplace(*columns.buffer, width, kUnwritten).first->second;
    return std::span(writers).subspan(columns.offset, columns.width.value_or(width));
  };
  std::vector<Dependence> dependences;
  for (int at = 0; at < std::ssize(program.operations); ++at) {
    Operands operands = operands_of(program.operations[at]);
    if (operands.keeps_values) operands.reads.push_back(*operands.writes);
    for (const Operands::Columns& read : operands.reads) {
      int previous = kUnwritten;
      for (const int writer : writers_of(read)) {
        if (writer != previous && writer != kUnwritten) dependences.push_back({*read.buffer, writer, at});
        previous = writer;
      }
    }
    if (operands.writes) std::ranges::fill(writers_of(*operands.writes), at);
  }
  return dependences;
}

int part_of(int operation, std::span<const int> cuts) {
  return static_cast<int>(std::ranges::upper_bound(cuts, operation) - cuts.begin());
}

/// Replaces ids by their ranks, and gives the old id of each rank.
template <typename Id>
std::vector<Id> renumber(const std::vector<Id*>& ids) {
  std::set<Id> distinct;
  for (const Id* id : ids) distinct.insert(*id);
  std::vector<Id> old(distinct.begin(), distinct.end());
  for (Id* id : ids) *id = Id(static_cast<int>(std::ranges::lower_bound(old, *id) - old.begin()));
  return old;
}

/// Gives a part that has its operations its own ids and buffers.
void settle_ids(ProgramPart& part, std::span<const Buffer> all_buffers, bool has_logits) {
  Program& program = part.program;
  std::vector<MatrixId*> matrices;
  std::vector<VectorId*> vectors;
  std::vector<BufferId*> buffers;
  const auto collect = [&](std::vector<Operation>& operations) {
    for (Operation& operation : operations) {
      const Operands operands = operands_of(operation);
      std::ranges::copy(operands.matrices, std::back_inserter(matrices));
      std::ranges::copy(operands.vectors, std::back_inserter(vectors));
      for (const Operands::Columns& read : operands.reads) buffers.push_back(read.buffer);
      if (operands.writes) buffers.push_back(operands.writes->buffer);
    }
  };
  collect(program.operations);
  collect(program.draft);
  if (program.encoder) {
    std::ranges::for_each(program.encoder->stages, collect);
    buffers.push_back(&program.encoder->pixels);
    for (BufferId& set : program.encoder->features) buffers.push_back(&set);
  }
  for (BufferId& buffer : part.received) buffers.push_back(&buffer);
  for (BufferId& buffer : part.passed_on) buffers.push_back(&buffer);
  if (has_logits) buffers.push_back(&program.logits);

  part.matrices = renumber(matrices);
  part.vectors = renumber(vectors);
  part.buffers = renumber(buffers);
  for (const BufferId buffer : part.buffers) program.buffers.push_back(all_buffers[buffer.value()]);
  if (has_logits) return;
  program.logits = BufferId(static_cast<int>(program.buffers.size()));
  program.buffers.push_back({1, Buffer::Rows::outputs});
}

}  // namespace

// A branch starts with a norm, at which nothing is live but that norm's input and what was made before the first layer
// for all of them. Only those buffers cross a cut, and no backend has a form of its own for them.
std::vector<int> allowed_cuts(Program program) {
  const int count = static_cast<int>(program.operations.size());
  std::vector<bool> is_barred(count);
  const auto keep_together = [&](int first, int last) {
    std::fill(is_barred.begin() + first + 1, is_barred.begin() + last + 1, true);
  };
  std::map<int, int> first_uses;  // Of each layer's pages.
  std::set<BufferId> written_by_layers;
  bool is_in_layers = false;
  for (int at = 0; at < count; ++at) {
    Operation& operation = program.operations[at];
    const Operands operands = operands_of(operation);
    if (operands.layer) keep_together(first_uses.try_emplace(*operands.layer, at).first->second, at);
    if (!is_in_layers || std::holds_alternative<op::Embed>(operation) ||
        std::holds_alternative<op::TakeFeatures>(operation)) {
      keep_together(-1, at);
    }
    is_in_layers = is_in_layers || operands.layer || operands.state;
    if (is_in_layers && operands.writes) written_by_layers.insert(*operands.writes->buffer);
  }
  for (const auto& [buffer, writer, reader] : find_dependences(program)) {
    if (!written_by_layers.contains(buffer)) continue;
    for (int at = writer + 1; at <= reader; ++at) {
      const auto* norm = std::get_if<op::Norm>(&program.operations[at]);
      if (norm == nullptr || norm->in.buffer != buffer) is_barred[at] = true;
    }
  }
  std::vector<int> cuts;
  std::ranges::copy_if(std::views::iota(0, count), std::back_inserter(cuts), [&](int at) { return !is_barred[at]; });
  return cuts;
}

std::vector<ProgramPart> split_program(Program program, std::span<const int> cuts) {
  std::vector<ProgramPart> parts(cuts.size() + 1);
  const auto add_once = [](std::vector<BufferId>& buffers, BufferId buffer) {
    if (std::ranges::count(buffers, buffer) == 0) buffers.push_back(buffer);
  };
  for (const auto& [buffer, writer, reader] : find_dependences(program)) {
    if (part_of(writer, cuts) == part_of(reader, cuts)) continue;
    add_once(parts[part_of(writer, cuts)].passed_on, buffer);
    add_once(parts[part_of(reader, cuts)].received, buffer);
  }
  for (ProgramPart& part : parts) part.program.model_has_indexer = program.has_indexer();
  for (int at = 0; at < std::ssize(program.operations); ++at) {
    parts[part_of(at, cuts)].program.operations.push_back(std::move(program.operations[at]));
  }
  parts.front().program.encoder = std::move(program.encoder);
  parts.back().program.logits = program.logits;
  parts.front().program.draft = std::move(program.draft);
  parts.front().program.logits = program.logits;
  for (ProgramPart& part : parts) {
    settle_ids(part, program.buffers, &part == &parts.back() || !part.program.draft.empty());
  }
  return parts;
}

KvLayout split_layout(Program program, const KvLayout& layout, std::span<const int> cuts) {
  LayerDevices owners{static_cast<int>(cuts.size()) + 1, std::vector<int>(layout.layers.size()),
                      std::vector<int>(layout.recurrent.size())};
  for (int at = 0; at < std::ssize(program.operations); ++at) {
    const Operands operands = operands_of(program.operations[at]);
    if (operands.layer) owners.layers[*operands.layer] = part_of(at, cuts);
    if (operands.state) owners.recurrent[*operands.state] = part_of(at, cuts);
  }
  return layout.spread_over(owners);
}

}  // namespace quire
