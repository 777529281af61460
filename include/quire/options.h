#pragma once

#include <chrono>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace quire {

enum class Quantize { as_stored, q8_0, q4_0, q4 };

/// Where draft tokens come from. `automatic` takes prompt lookup, beside `draft_model` or else the model's MTP layer.
enum class Speculate { off, lookup, mtp, automatic };

struct DeviceChoice {
  /// `automatic` takes a CUDA GPU that passes its self-check and can run the model, or else the CPU.
  enum class Kind { cpu, vulkan, cuda, automatic };

  Kind kind = Kind::cpu;
  std::optional<int> number;  ///< Of a CUDA or Vulkan device; by default the best.
  std::vector<int> further;   ///< More CUDA devices, which take the layers that those before have no room for.
};

/// Under both, a reply is the same in any batch. They differ only in attention and in products with float weights.
enum class Numerics {
  portable,  ///< The CPU's bits, on the CPU and on CUDA.
  native,    ///< The device's fastest units, whose bits are those of that kind of device.
};

/// Where state is kept beyond the process, and which workers it is exchanged with.
struct TierOptions {
  std::optional<std::string> cache_dir;
  std::size_t cache_dir_size = 0;  ///< 0 keeps the size that the folder has been given before, or else takes 10 GiB.

  std::optional<std::string> cache_store;  ///< redis://HOST:PORT
  std::string store_password;              ///< For an address that has none.
  std::chrono::nanoseconds cache_store_expiry = std::chrono::hours(1);

  std::vector<std::string> peers;  ///< HOST:PORT
  std::string peer_key;            ///< Without it, nothing is handed over or pulled.
  std::chrono::nanoseconds handover_expiry = std::chrono::minutes(1);
};

/// A LoRA adapter: a folder of PEFT or mlx-lm, or a GGUF file.
struct AdapterOptions {
  std::string name;  ///< By which a request chooses it. With none, it is for the requests that choose none.
  std::string path;
};

/// An engine's settings. Each is named for its flag, which is how errors refer to it. Empty members are chosen at
/// start-up.
struct EngineOptions {
  /// For `keep`: a chat's leading system messages and tools, up to half of `max_kv_size`; 4 tokens of any other prompt.
  static constexpr int kKeepSystem = std::numeric_limits<int>::min();

  DeviceChoice device;
  std::optional<int> threads;
  Quantize quantize = Quantize::as_stored;

  std::optional<int> max_context;           ///< Tokens of prompt plus reply.
  std::optional<std::size_t> cache_memory;  ///< Bytes of the pool: live and cached state together.
  bool prefix_cache = true;
  int kv_bits = 16;                ///< 16, 8 or 4.
  std::optional<int> max_kv_size;  ///< Tokens that a sequence keeps.
  int keep = kKeepSystem;          ///< How many of those are its first tokens.
  TierOptions tiers;

  std::optional<int> max_num_seqs;       ///< Sequences that run at once.
  std::optional<int> prefill_step_size;  ///< The most prompt tokens in one step.
  int max_queue = 2048;                  ///< Sequences that may wait beyond those that run.
  Speculate speculate = Speculate::automatic;

  std::optional<std::string> mmproj;  ///< The file with a GGUF model's encoder of images.
  bool find_mmproj = true;            ///< Without that, take the one beside the model, if it can be used.

  /// By default native if the model runs on GPUs of one kind, apart from quantized experts, and otherwise portable.
  std::optional<Numerics> numerics;

  // The first two default to what is free.
  std::optional<std::size_t> gpu_memory;         ///< The most bytes to take on each GPU, for everything.
  std::optional<std::size_t> weight_memory;      ///< The most bytes of the host's memory for weights.
  std::optional<std::size_t> host_cache_memory;  ///< Bytes of the host's memory for what a GPU's pool evicts.

  std::optional<std::string> draft_model;  ///< A path or a hub's name: a smaller model with the same vocabulary.

  std::vector<AdapterOptions> adapters;  ///< --lora
};

}  // namespace quire
