#include "text/grammar/compiler.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>

#include "base/heap.h"
#include "base/system.h"
#include "base/units.h"
#include "text/grammar/assemble.h"
#include "text/grammar/continuation.h"
#include "text/grammar/token_grammar.h"

namespace quire {
namespace {

constexpr std::size_t kLearntBytesOfAMatcher = 8 << 20;
constexpr std::size_t kLearntBytesOfAllGrammars = 32 << 20;  ///< More than the kept ones alone can take.
constexpr std::size_t kBytesOfKeptGrammars = 24 << 20;
constexpr std::size_t kMostKeptGrammars = 128;

/// For the networks of all grammars, whether they are kept or a request holds them.
constexpr std::size_t kBytesOfAllNetworks = 256 << 20;

}  // namespace

class GrammarCompiler::Cache {
 public:
  explicit Cache(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  std::shared_ptr<const grammar::TokenGrammar> get(const grammar::Rule& rule) {
    if (Grammar known = use(rule.digest(), nullptr)) return known;
    grammar::Assembly assembly = grammar::assemble(rule, tokenizer_);
    std::call_once(trie_built_, [&] {
      const UncountedScope serves_all_requests;
      trie_ = std::make_shared<grammar::TokenTrie>(tokenizer_);
    });

    const std::size_t bytes = assembly.network.bytes();
    auto made = std::make_unique<grammar::TokenGrammar>(std::move(assembly), tokenizer_, trie_, learnt_, cores_);
    const bool fits = (*network_bytes_ += bytes) <= kBytesOfAllNetworks;
    Grammar charged(made.release(), [bytes, total = network_bytes_](const grammar::TokenGrammar* unused) {
      delete unused;
      *total -= bytes;
    });
    if (!fits) {
      fail(ErrorKind::queue_full, "The schemas of open requests fill their {} of memory. Try again shortly.",
           format_size(kBytesOfAllNetworks));
    }
    return use(rule.digest(), std::move(charged));
  }

 private:
  using Grammar = std::shared_ptr<const grammar::TokenGrammar>;
  using Entry = std::pair<std::string, Grammar>;

  /// Gives the grammar that is kept under `digest`. If there is none, `made` is kept and given, unless it is null.
  Grammar use(const std::string& digest, Grammar made) {
    const std::lock_guard lock(mutex_);
    if (const auto found = std::ranges::find(kept_, digest, &Entry::first); found != kept_.end()) {
      kept_.splice(kept_.begin(), kept_, found);
    } else if (made && made->bytes() > kBytesOfKeptGrammars / 2) {
      return made;  // It would push out all the others.
    } else if (made) {
      kept_.emplace_front(digest, std::move(made));
    } else {
      return nullptr;
    }
    // Grammars grow as they are used, so they are weighed anew each time.
    const UncountedScope not_this_requests_memory;
    std::size_t bytes = 0;
    for (const Entry& entry : kept_) bytes += entry.second->bytes();
    while (kept_.size() > 1 && (bytes > kBytesOfKeptGrammars || kept_.size() > kMostKeptGrammars)) {
      bytes -= std::min(bytes, kept_.back().second->bytes());
      kept_.pop_back();
    }
    return kept_.front().second;
  }

  Tokenizer tokenizer_;
  const int cores_ = usable_cores();
  std::once_flag trie_built_;
  std::shared_ptr<const grammar::TokenTrie> trie_;
  std::shared_ptr<std::atomic<std::size_t>> network_bytes_ = std::make_shared<std::atomic<std::size_t>>(0);
  std::shared_ptr<grammar::LearntMemory> learnt_ =
      std::make_shared<grammar::LearntMemory>(kLearntBytesOfAMatcher, kLearntBytesOfAllGrammars);

  std::mutex mutex_;
  std::list<Entry> kept_;  ///< The last used is first.
};

GrammarCompiler::GrammarCompiler(Tokenizer tokenizer) : cache_(std::make_shared<Cache>(std::move(tokenizer))) {}

std::shared_ptr<const grammar::Grammar> GrammarCompiler::compile(const grammar::Rule& reply) const {
  return cache_->get(reply);
}

std::shared_ptr<const grammar::Grammar> GrammarCompiler::compile_rest(const grammar::Rule& value,
                                                                      std::string_view start,
                                                                      std::string_view start_field) const {
  return grammar::continue_value(value, start, start_field,
                                 [&](const grammar::Rule& rule) { return cache_->get(rule); });
}

}  // namespace quire
