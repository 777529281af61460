#include "text/grammar/pattern.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

namespace quire::grammar {
namespace {

/// Thompson's construction and then the subset construction. A look-ahead has an automaton of its own, which reads the
/// rest of the text alongside the thread that passed it.
class Determiniser {
 public:
  Determiniser(Matching matching, Allowance& allowance)
      : matching_(matching), allowance_(allowance), all_(CharSet::all()) {}

  /// The texts that start with a match, or with `anywhere` have one. `at_start` says whether `^` holds before them.
  Automaton run(const PatternSyntax& syntax, bool anywhere, bool at_start) {
    steps_.push_back({.characters = &all_, .next = {kMatched}});
    int first = add(syntax, kMatched);
    if (anywhere) {
      const int loop = add_step({.next = {first}});
      const int skip = add_step({.characters = &all_, .next = {loop}});
      steps_[loop].next.push_back(skip);
      first = loop;
    }
    visits_.resize(steps_.size());
    return Automaton::explore(settle({{first}}, at_start), allowance_, [&](const Threads& threads, const auto& arc) {
      const std::vector<char32_t> cuts = cuts_of(threads);
      std::map<Threads, Threads> settled;  // A class such as \p{L} has hundreds of ranges that all do the same.
      for (std::size_t at = 0; at + 1 < cuts.size(); ++at) {
        const auto [entry, is_new] = settled.try_emplace(after(threads, cuts[at]));
        if (is_new) entry->second = settle(entry->first, false);
        const Threads& next = entry->second;
        allowance_.spend(next.size() / 8);
        if (!next.empty()) arc(cuts[at], cuts[at + 1] - 1, next);
      }
      return std::ranges::any_of(threads, [&](const Thread& thread) {
        return thread.step == kMatched && std::ranges::all_of(conditions_of(thread), &Condition::holds);
      });
    });
  }

 private:
  using Kind = PatternSyntax::Kind;
  static constexpr int kMatched = 0;

  /// Reads a character, or tests an assertion, or only forks.
  struct Step {
    const CharSet* characters = nullptr;
    const PatternSyntax* assertion = nullptr;
    std::vector<int> next;
  };

  /// The rest of the text must take an automaton from this state to one that accepts.
  struct Condition {
    const Automaton* automaton;
    int state;

    const Automaton::State& now() const { return automaton->states()[state]; }
    bool holds() const { return now().accepts; }
    auto operator<=>(const Condition&) const = default;
  };

  using Conditions = std::set<Condition>;
  static constexpr int kNone = 0;

  struct Thread {
    int step;
    int conditions = kNone;  ///< The number of a set of them. States keep their threads, so these are small.

    auto operator<=>(const Thread&) const = default;
  };
  using Threads = std::vector<Thread>;

  const Conditions& conditions_of(const Thread& thread) const { return *conditions_[thread.conditions]; }

  int number_of(Conditions conditions) {
    const auto [entry, is_new] = numbers_.try_emplace(std::move(conditions), static_cast<int>(conditions_.size()));
    if (is_new) {
      conditions_.push_back(&entry->first);
      allowance_.spend(12 + 6 * entry->first.size());
    }
    return entry->second;
  }

  int add_step(Step step) {
    allowance_.spend(10);
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }

  /// Gives the first step of `syntax`, whose last ones lead to `next`.
  int add(const PatternSyntax& syntax, int next) {
    allowance_.spend();
    switch (syntax.kind) {
      case Kind::character:
        return add_step(
            {matching_ == Matching::surely ? &syntax.characters.surely : &syntax.characters.possibly, nullptr, {next}});
      case Kind::series:
        for (const auto& part : syntax.parts | std::views::reverse) next = add(part, next);
        return next;
      case Kind::choice: {
        Step fork;
        for (const PatternSyntax& part : syntax.parts) fork.next.push_back(add(part, next));
        return add_step(std::move(fork));
      }
      case Kind::repeat:
        return add_repeat(syntax, next);
      default:
        return add_step({.assertion = &syntax, .next = {next}});
    }
  }

  int add_repeat(const PatternSyntax& syntax, int next) {
    const PatternSyntax& part = syntax.parts[0];
    int first = next;
    if (syntax.most) {
      for (int count = syntax.least; count < *syntax.most; ++count) {
        first = add_step({.next = {add(part, first), next}});
      }
    } else {
      first = add_step({.next = {next}});
      const int again = add(part, first);
      steps_[first].next.push_back(again);
    }
    for (int count = 0; count < syntax.least; ++count) first = add(part, first);
    return first;
  }

  /// What an assertion other than `^` asks of the rest of the text.
  const Automaton& rest_for(const PatternSyntax& assertion, bool at_start) {
    const auto [entry, is_new] = rests_.try_emplace({&assertion, at_start});
    Automaton& rest = entry->second;
    if (!is_new) return rest;
    if (assertion.kind == Kind::end) {
      rest = Automaton::one_of({U""}, allowance_);
    } else if (assertion.kind == Kind::followed_by) {
      rest = Determiniser(matching_, allowance_).run(assertion.parts[0], false, at_start);
    } else {
      const Matching opposite = matching_ == Matching::surely ? Matching::possibly : Matching::surely;
      const Automaton banned = Determiniser(opposite, allowance_).run(assertion.parts[0], false, at_start);
      rest = Automaton::any_text(0, allowance_).subtract(banned, allowance_);
    }
    return rest;
  }

  /// Follows forks and assertions, to the threads that wait for a character.
  Threads settle(Threads moving, bool at_start) {
    ++runs_;
    std::set<Thread> seen;
    Threads waiting;
    while (!moving.empty()) {
      Thread thread = moving.back();
      moving.pop_back();
      allowance_.spend(1 + conditions_of(thread).size());
      const bool is_free = thread.conditions == kNone;
      if (is_free && thread.step == kMatched) return {thread};  // No other thread matters now.
      if (is_free ? std::exchange(visits_[thread.step], runs_) == runs_ : !seen.insert(thread).second) continue;
      const Step& step = steps_[thread.step];
      if (step.characters != nullptr) {
        waiting.push_back(thread);
        continue;
      }
      if (step.assertion != nullptr && step.assertion->kind == Kind::start) {
        if (!at_start) continue;
      } else if (step.assertion != nullptr) {
        const Automaton& rest = rest_for(*step.assertion, at_start);
        if (rest.empty()) continue;
        Conditions conditions = conditions_of(thread);
        conditions.insert({&rest, 0});
        thread.conditions = number_of(std::move(conditions));
      }
      for (const int next : step.next) moving.push_back({next, thread.conditions});
    }
    std::ranges::sort(waiting);
    return waiting;
  }

  Threads after(const Threads& threads, char32_t character) {
    Threads moved;
    allowance_.spend(1 + threads.size() / 4);
    if (!all_.contains(character)) return moved;
    for (const Thread& thread : threads) {
      const Step& step = steps_[thread.step];
      if (!step.characters->contains(character)) continue;
      Conditions next;
      allowance_.spend(conditions_of(thread).size());
      const bool lives = std::ranges::all_of(conditions_of(thread), [&](const Condition& condition) {
        const int state = condition.automaton->next(condition.state, character);
        if (state != Automaton::kNowhere) next.insert({condition.automaton, state});
        return state != Automaton::kNowhere;
      });
      if (lives) moved.push_back({step.next[0], next.empty() ? kNone : number_of(std::move(next))});
    }
    return moved;
  }

  /// Between two cuts, all characters do the same to the threads.
  std::vector<char32_t> cuts_of(const Threads& threads) {
    std::vector<char32_t> cuts;
    const auto cut_around = [&](const auto& ranges) {
      allowance_.spend(ranges.size());
      for (const auto& range : ranges) cuts.insert(cuts.end(), {range.low, range.high + 1});
    };
    cut_around(all_.ranges());
    for (const Thread& thread : threads) {
      cut_around(steps_[thread.step].characters->ranges());
      for (const Condition& condition : conditions_of(thread)) cut_around(condition.now().arcs);
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    return cuts;
  }

  Matching matching_;
  Allowance& allowance_;
  CharSet all_;
  std::vector<Step> steps_;
  std::vector<int> visits_;  ///< For each step, the last run of `settle` in which a thread with no condition met it.
  int runs_ = 0;
  std::map<Conditions, int> numbers_{{Conditions(), kNone}};
  std::vector<const Conditions*> conditions_{&numbers_.begin()->first};
  std::map<std::pair<const PatternSyntax*, bool>, Automaton> rests_;
};

}  // namespace

Automaton compile_pattern(std::string_view pattern, Matching matching, Allowance& allowance) {
  return Determiniser(matching, allowance).run(parse_pattern(pattern, allowance), true, true);
}

}  // namespace quire::grammar
