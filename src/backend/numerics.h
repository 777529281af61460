#pragma once

namespace quire {

/// The two differ only in attention and in products with float weights.
enum class Numerics {
  portable,  ///< The CPU backend's bits.
  native,    ///< The device's fastest units, in an order that the batch does not affect.
};

}  // namespace quire
