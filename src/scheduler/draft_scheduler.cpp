#include "scheduler/draft_scheduler.h"

#include <algorithm>

namespace quire {
namespace {

/// Of the tokens that a draft model lacks, it computes the first page and so many of the latest. Older ones would add
/// little to its acceptance.
constexpr int kRecentTokens = 1024;

/// So many of them in one round take a small draft about as long as the model takes for a step.
constexpr int kCatchUpRows = 128;

/// A lookup that is this likely to be right costs nothing, and is seldom beaten.
constexpr float kSureLookup = 0.85F;

}  // namespace

bool DraftScheduler::all_decode() const {
  return std::ranges::all_of(running_, [](const Sequence* one) { return one->decoding() || one->is_blocked(); });
}

bool DraftScheduler::is_wanted() const {
  if (!layout().exists() || running_.empty() || (!is_mtp() && !all_decode())) return false;
  const int streams = static_cast<int>(running_.size());
  const double least = sizer_.least_chance_to_draw({.streams = streams}, streams);
  return std::ranges::any_of(running_, [&](const Sequence* one) {
    return sizer_.sure_drafts(*one, streams) > 0 || one->draft_acceptance > least;
  });
}

void DraftScheduler::begin(const Plan& step) {
  members_.clear();
  round_ = {.streams = static_cast<int>(running_.size())};
  const bool may_draw = all_decode();  // Otherwise the next step has no rows for drafts.
  for (std::size_t entry = 0; entry < step.sequences.size(); ++entry) {
    if (step.sequences[entry] != nullptr) add_member(*step.sequences[entry], step.batch.entries[entry], may_draw);
  }
}

void DraftScheduler::add_member(Sequence& sequence, const BatchEntry& entry, bool may_draw) {
  Member member{.sequence = &sequence, .known = is_mtp() ? sequence.computed() : sequence.end(), .step = entry};
  const bool looks_up = sequence.draft.size > 0 && sequence.draft.chances[0] >= kSureLookup;
  if (may_draw && sequence.decoding() && !sequence.is_blocked() && !looks_up) {
    // The reply's last token is drawn, but never computed.
    member.most_drawn = std::min(sequence.max_end - sequence.end() - 1, Draft::kMostTokens);
  }
  if (!is_mtp() && member.most_drawn <= 0) return;

  DraftCache& state = cache_.drafts();
  const DraftState& draft = sequence.cached.draft;
  member.round_end = member.known;
  if (is_mtp()) {
    state.resume(sequence.cached, {entry.tokens.begin, member.known});
  } else {
    const TokenIndex recent = member.known - kRecentTokens;
    state.resume(sequence.cached, {TokenIndex(0), member.known});
    const bool needs_first_page = page_of(draft.computed()) == 0 && recent >= end_of_page(1);
    if (!needs_first_page) state.resume(sequence.cached, {recent, member.known});
    member.round_end = needs_first_page ? end_of_page(0) : std::min(member.known, draft.computed() + kCatchUpRows);
  }
  members_.push_back(member);
}

TokenRange DraftScheduler::next_rows(const Member& member, int room, double least_chance) const {
  const Sequence& sequence = *member.sequence;
  const TokenIndex computed = sequence.cached.draft.computed();
  if (computed < member.round_end) return {computed, std::min(member.round_end, computed + room)};
  const bool pays = member.drawn < sizer_.sure_drafts(sequence, round_.streams) ||
                    (sequence.forced_drafts == 0 && member.last.chance * sequence.draft_acceptance > least_chance);
  if (member.drawn == 0 || member.drawn >= member.most_drawn || !pays) return {};
  return {member.known + (member.drawn - 1), member.known + member.drawn};
}

const DraftScheduler::Pass* DraftScheduler::next_pass() {
  pass_.batch.clear();
  pass_.batch.is_draft = true;
  pass_.draws.clear();
  pass_.long_rows.clear();

  // Every member may have a row, and all room is made before any page is named.
  const double least_chance = sizer_.least_chance_to_draw(round_, static_cast<int>(members_.size()));
  int spare_rows = rows_ - static_cast<int>(members_.size());
  for (Member& member : members_) {
    member.rows = next_rows(member, 1 + spare_rows, least_chance);
    if (member.rows.empty() || !cache_.drafts().grow(member.sequence->cached, member.rows.end)) member.rows = {};
    spare_rows -= std::max(member.rows.size() - 1, 0);
  }
  for (Member& member : members_) {
    if (member.rows.empty()) continue;
    if (cache_.drafts().describe(member.sequence->cached, member.rows, member.drawn > 0, pass_.batch)) {
      add_rows(member);
    } else {
      member.rows = {};
    }
  }
  std::erase_if(members_, [](const Member& member) { return member.rows.empty(); });
  if (!members_.empty()) return &pass_;
  sizer_.observe_round(round_);
  return nullptr;
}

void DraftScheduler::add_rows(const Member& member) {
  Batch& batch = pass_.batch;
  Sequence& sequence = *member.sequence;
  const bool is_drafted = member.drawn > 0;
  for (TokenIndex index = member.rows.begin; index < member.rows.end; index = index + 1) {
    TokenId token = is_drafted ? member.last.token : sequence.cached.tokens[index.value() + layout().token_shift];
    if (is_tile_name(token)) token = vision_.embedded_token();
    if (sequence.cached.scope.is_long) pass_.long_rows.push_back(batch.rows());
    batch.tokens.push_back(token < layout().vocabulary ? token : 0);
    batch.positions.push_back(sequence.place_of(index, vision_));
    if (!is_mtp()) continue;
    const int in_step = index - member.step.tokens.begin;
    batch.hidden_rows.push_back(is_drafted ? kLastDrafted : in_step < 0 ? kNoHidden : member.step.first_row + in_step);
  }
  if (member.rows.end < member.known || member.most_drawn <= 0) return;
  batch.output_rows.push_back(batch.rows() - 1);
  pass_.draws.push_back({&sequence, member.drawn});
}

void DraftScheduler::commit(std::span<const Drawn> drawn, Duration time) {
  std::size_t output = 0;
  for (Member& member : members_) {
    if (member.drawn == 0) cache_.drafts().commit(member.sequence->cached, member.rows.end);
    if (output == drawn.size() || pass_.draws[output].sequence != member.sequence) continue;
    member.last = drawn[output++];
    ++member.drawn;
    if (member.last.chance == 0) member.most_drawn = 0;
    round_.tokens += member.last.chance;
    ++round_.rows;
  }
  // Catching up is paid once, and says nothing of what a draft token costs.
  const auto catches_up = [](const Member& member) { return member.rows.size() > Draft::kMostTokens + 1; };
  if (drawn.empty() || std::ranges::any_of(members_, catches_up)) return;
  round_.seconds += to_seconds(time);
  sizer_.observe_pass(to_seconds(time));
}

void DraftScheduler::discard() {
  for (const Member& member : members_) cache_.drafts().release(member.sequence->cached);
  members_.clear();
}

}  // namespace quire
