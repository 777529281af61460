#include "text/grammar/automaton.h"

#include <algorithm>
#include <array>
#include <set>

namespace quire::grammar {

Automaton Automaton::any_text(int least, Allowance& allowance) {
  const CharSet all = CharSet::all();
  return explore(least, allowance, [&](int missing, const auto& arc) {
    for (const auto [low, high] : all.ranges()) arc(low, high, std::max(missing - 1, 0));
    return missing == 0;
  });
}

Automaton Automaton::one_of(std::vector<std::u32string> words, Allowance& allowance) {
  std::ranges::sort(words);
  // A state is a run of the words, and the length of the prefix that they share.
  using Run = std::array<std::size_t, 3>;
  return explore(Run{0, words.size(), 0}, allowance, [&](const Run& run, const auto& arc) {
    auto [at, end, depth] = run;
    while (at < end && words[at].size() == depth) ++at;
    const bool accepts = at > run[0];
    while (at < end) {
      const std::size_t first = at;
      const char32_t character = words[first][depth];
      while (at < end && words[at][depth] == character) ++at;
      arc(character, character, Run{first, at, depth + 1});
    }
    return accepts;
  });
}

Automaton Automaton::avoiding(const std::vector<std::u32string>& markers, const CharSet& alphabet,
                              Allowance& allowance) {
  std::set<char32_t> cuts{0, kLastCodePoint + 1};
  for (const std::u32string& marker : markers) {
    for (const char32_t character : marker) cuts.insert({character, character + 1});
  }
  // A state is the longest end of the text that a marker starts with.
  return explore(std::u32string(), allowance, [&](const std::u32string& end, const auto& arc) {
    for (auto cut = cuts.begin(); *cut <= kLastCodePoint; ++cut) {
      std::u32string next = end + *cut;
      allowance.spend(markers.size());
      if (std::ranges::any_of(markers, [&](const auto& marker) { return next.ends_with(marker); })) continue;
      while (!next.empty() &&
             std::ranges::none_of(markers, [&](const auto& marker) { return marker.starts_with(next); })) {
        next.erase(0, 1);
      }
      const CharSet characters = alphabet.slice({*cut, *std::next(cut) - 1});
      for (const auto [low, high] : characters.ranges()) arc(low, high, next);
    }
    return true;
  });
}

Automaton Automaton::combine(const Automaton& other, bool in_other, Allowance& allowance) const {
  if (empty()) return {};
  using Pair = std::pair<int, int>;
  const State nowhere;
  return explore(Pair{0, other.empty() ? kNowhere : 0}, allowance, [&](const Pair& pair, const auto& arc) {
    const State& mine = states_[pair.first];
    const State& theirs = pair.second == kNowhere ? nowhere : other.states_[pair.second];
    allowance.spend((mine.arcs.size() + theirs.arcs.size()) / 8);
    auto their = theirs.arcs.begin();
    for (const Arc& my : mine.arcs) {
      for (char32_t low = my.low, high = 0; low <= my.high; low = high + 1) {
        while (their != theirs.arcs.end() && their->high < low) ++their;
        const bool shared = their != theirs.arcs.end() && their->low <= low;
        high =
            their == theirs.arcs.end() ? my.high : std::min<char32_t>(my.high, shared ? their->high : their->low - 1);
        if (shared || !in_other) arc(low, high, Pair{my.to, shared ? their->to : kNowhere});
      }
    }
    return mine.accepts && theirs.accepts == in_other;
  });
}

int Automaton::next(int state, char32_t character) const {
  const std::vector<Arc>& arcs = states_[state].arcs;
  const auto arc = std::ranges::lower_bound(arcs, character, {}, &Arc::high);
  return arc != arcs.end() && arc->low <= character ? arc->to : kNowhere;
}

bool Automaton::accepts(std::u32string_view text) const {
  int state = empty() ? kNowhere : 0;
  for (; state != kNowhere && !text.empty(); text.remove_prefix(1)) state = next(state, text.front());
  return state != kNowhere && states_[state].accepts;
}

std::vector<int> Automaton::distances() const {
  std::vector<int> distances(states_.size(), kNowhere);
  std::vector<std::vector<int>> sources(states_.size());
  std::vector<int> queue;
  for (int state = 0; state < std::ssize(states_); ++state) {
    for (const Arc& arc : states_[state].arcs) {
      if (sources[arc.to].empty() || sources[arc.to].back() != state) sources[arc.to].push_back(state);
    }
    if (!states_[state].accepts) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (std::size_t at = 0; at < queue.size(); ++at) {
    for (const int source : sources[queue[at]]) {
      if (distances[source] != kNowhere) continue;
      distances[source] = distances[queue[at]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

void Automaton::drop_dead_ends() {
  std::vector<int> numbers = distances();
  int kept = 0;
  for (int state = 0; state < std::ssize(states_); ++state) {
    if (numbers[state] == kNowhere) continue;
    numbers[state] = kept;
    std::swap(states_[kept++], states_[state]);
  }
  states_.resize(kept);
  for (State& state : states_) {
    for (Arc& arc : state.arcs) arc.to = numbers[arc.to];
    std::erase_if(state.arcs, [](const Arc& arc) { return arc.to == kNowhere; });
  }
}

}  // namespace quire::grammar
