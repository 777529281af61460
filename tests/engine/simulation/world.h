#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/setup/settings.h"
#include "engine/simulation/dice.h"

namespace quire::testing {

/// The model, the pool and the limits of one simulation.
struct World {
  struct Experts {
    int layers = 1;
    int per_layer = 1;
    int gpu_slots = 0;
    int host_slots = 0;
    int failure_odds = 1;  ///< Against the failure of a step that reads the file.

    int count() const { return layers * per_layer; }
  };

  Settings settings;
  EngineInfo info;
  bool speculates = false;
  int words = 0;       ///< The tokens of text. The end token and the image token follow them.
  bool roomy = false;  ///< Nothing is ever evicted or forgotten.
  bool has_tier = false;
  int arrival_odds = 0;            ///< Against a new request in each turn of the loop.
  std::vector<ImageShape> images;  ///< All that there are. A conversation spells image `i` as tokens of `~i`.
  std::optional<Experts> experts;  ///< For a model that need not fit its device.

  static World roll(Dice& dice);

  TokenId end_token() const { return words; }
  bool is_recurrent() const { return settings.layout.state_blocks > 0; }

  /// An image as a conversation has it, with `gap` between its rows if the model has gaps.
  std::vector<TokenId> spell(int image, TokenId gap) const;

  /// With a window of one token, a sequence at a page's end has nothing that a cache could keep.
  bool has_state_at(TokenIndex point) const;

  /// Gives a request the prompt and the images that `spelling` stands for. What is left of an image that has been cut
  /// short becomes text, in both.
  void fill(std::span<TokenId> spelling, EngineRequest& request) const;
};

}  // namespace quire::testing
