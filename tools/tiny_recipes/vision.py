"""The tiny models that see images."""

from dataclasses import dataclass, field, replace

from tiny_recipes.common import COMMON, Json
from tiny_recipes.gemma import GEMMA3_TEXT, GEMMA4, GEMMA4_COMMON, GEMMA4_MOE
from tiny_recipes.llama import MINISTRAL3_ROPE
from tiny_recipes.qwen import QWEN3, QWEN3_5, QWEN3_5_MOE
from tiny_tokenizer import VOCABULARY_SIZE

VOCABULARY: Json = {"vocab_size": VOCABULARY_SIZE + 32}
HALVES: Json = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@dataclass(frozen=True)
class Processor:
    """How to make the `transformers` class that writes a prompt."""

    name: str
    options: Json = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)  # The classes of its processors of sound and video.
    roles: dict[str, str] = field(default_factory=dict)  # Tokens that it finds by name.
    plain_tokens: tuple[str, ...] = ()
    holds_preprocessor: bool = False  # In processor_config.json.


@dataclass(frozen=True)
class Recipe:
    config: Json
    preprocessor: Json
    tokens: list[str]  # The first stands for an image's tokens.
    placeholder: str
    processor: Processor | None = None  # Without one, the prompts have no marks around their images.
    renames: dict[str, str] = field(default_factory=dict)  # From the names in memory to the published ones.
    mistakes: list[Json] = field(default_factory=list)  # Changes to the vision config that must be noticed.


def ids(*keys: str) -> Json:
    return {key: VOCABULARY_SIZE + at for at, key in enumerate(keys)}


def qwen(model_type: str, architecture: str, text: Json, vision: Json) -> Recipe:
    return Recipe(
        {"model_type": model_type, "architectures": [architecture], "tie_word_embeddings": text["tie_word_embeddings"]}
        | ids("image_token_id", "vision_start_token_id", "vision_end_token_id", "video_token_id")
        | {
            "text_config": {key: value for key, value in text.items() if key != "architectures"} | VOCABULARY,
            "vision_config": {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "patch_size": 4}
            | {"spatial_merge_size": 2, "temporal_patch_size": 2, "num_position_embeddings": 25, "in_channels": 3}
            | {
                "out_hidden_size": text["hidden_size"],
                "hidden_act": "gelu_pytorch_tanh",
                "deepstack_visual_indexes": [],
            }
            | vision,
        },
        {"image_processor_type": "Qwen2VLImageProcessor", "size": {"shortest_edge": 256, "longest_edge": 16384}}
        | {"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2}
        | HALVES,
        ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"],
        "<|vision_start|><|image_pad|><|vision_end|>",
    )


QWEN3_VL_ROPE: Json = {
    "rope_type": "default",
    "rope_theta": 1000.0,
    "mrope_interleaved": True,
    "mrope_section": [12, 10, 10],
}
SMALL: Json = COMMON | VOCABULARY | {"intermediate_size": 32}


QWEN3_VL_MOE = replace(
    qwen(
        "qwen3_vl_moe",
        "Qwen3VLMoeForConditionalGeneration",
        SMALL
        | {"model_type": "qwen3_vl_moe_text", "head_dim": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
        | {"rms_norm_eps": 1e-6}
        | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "norm_topk_prob": True}
        | {"rope_parameters": QWEN3_VL_ROPE | {"mrope_section": [6, 5, 5]}},
        {"hidden_size": 16, "deepstack_visual_indexes": [0]},
    ),
    processor=Processor("Qwen3VLProcessor", parts={"video_processor": "Qwen3VLVideoProcessor"}),
)
# Flat, like the published configs. Its windows of 3 x 3 tokens divide neither image.
QWEN2_5_VL = Recipe(
    SMALL
    | {"model_type": "qwen2_5_vl", "architectures": ["Qwen2_5_VLForConditionalGeneration"], "rope_theta": 1000.0}
    | {"num_attention_heads": 2, "num_key_value_heads": 1, "use_sliding_window": False, "sliding_window": 32768}
    | {"rope_scaling": {"type": "mrope", "mrope_section": [2, 4, 10]}}
    | ids("image_token_id", "vision_start_token_id", "vision_end_token_id", "video_token_id")
    | {
        "vision_config": {"depth": 3, "hidden_size": 24, "intermediate_size": 36, "num_heads": 2, "patch_size": 4}
        | {"out_hidden_size": 64, "in_chans": 3, "spatial_patch_size": 4, "tokens_per_second": 2}
        | {"window_size": 24, "fullatt_block_indexes": [1], "hidden_act": "silu"}
    },
    {"image_processor_type": "Qwen2VLImageProcessor", "min_pixels": 256, "max_pixels": 16384}
    | {"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2, "image_mean": [0.48, 0.46, 0.41]}
    | {"image_std": [0.27, 0.26, 0.28]},
    QWEN3_VL_MOE.tokens,
    QWEN3_VL_MOE.placeholder,
    Processor("Qwen2_5_VLProcessor", parts={"video_processor": "Qwen2VLVideoProcessor"}),
    {"model.visual.": "visual.", "model.language_model.": "model."},
    [{"window_size": 32}, {"fullatt_block_indexes": []}, {"fullatt_block_indexes": [0, 1, 2]}],
)

LLAVA_NAMES = {
    "model.language_model.": "language_model.model.",
    "lm_head.": "language_model.lm_head.",
    "model.multi_modal_projector.": "multi_modal_projector.",
    "model.vision_tower.": "vision_tower.",
}


def mistral3(text: Json, vision: Json, own: Json) -> Recipe:
    merge = own["spatial_merge_size"]
    return Recipe(
        {"model_type": "mistral3", "architectures": ["Mistral3ForConditionalGeneration"], "vision_feature_layer": -1}
        | ids("image_token_index")
        | own
        | {
            "text_config": SMALL | {"head_dim": 32, "num_attention_heads": 2, "num_key_value_heads": 1} | text,
            "vision_config": {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 40, "head_dim": 16}
            | {"num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 80, "patch_size": 4}
            | {"rope_theta": 10000.0}
            | vision,
        },
        {"image_processor_type": "PixtralImageProcessor", "size": {"longest_edge": 80}, "patch_size": 4}
        | {"image_mean": [0.48, 0.46, 0.41], "image_std": [0.27, 0.26, 0.28]},
        ["[IMG]", "[IMG_BREAK]", "[IMG_END]"],
        "[IMG]",
        Processor("PixtralProcessor", {"patch_size": 4, "spatial_merge_size": merge}),
        LLAVA_NAMES,
        [{"rope_theta": 100.0}],
    )


MISTRAL3 = mistral3(
    {"model_type": "mistral", "sliding_window": None, "rope_theta": 1000.0},
    {"hidden_act": "gelu"},
    {"spatial_merge_size": 2, "tie_word_embeddings": False},
)
MINISTRAL3_VISION = mistral3(
    {"model_type": "ministral3", "sliding_window": None, "tie_word_embeddings": True}
    | {"rope_parameters": MINISTRAL3_ROPE},
    {"hidden_act": "silu", "hidden_size": 16, "head_dim": 8},
    {"spatial_merge_size": 3, "tie_word_embeddings": True, "multimodal_projector_bias": True},
)

# Gemma's vocabularies have no spare rows, which llama.cpp's converter would cut.
# An image is longer than the window. Like the published tokenizer, this one has tokens for runs of line breaks.
GEMMA3_SIGLIP = Recipe(
    {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"], "mm_tokens_per_image": 16}
    | ids("image_token_index", "boi_token_index", "eoi_token_index")
    | {
        "text_config": GEMMA3_TEXT
        | {"vocab_size": VOCABULARY_SIZE + 6}
        | {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 32, "query_pre_attn_scalar": 32}
        | {"sliding_window": 12, "sliding_window_pattern": 2},
        "vision_config": {"model_type": "siglip_vision_model", "hidden_size": 32, "intermediate_size": 48}
        | {"image_size": 48, "patch_size": 4, "num_attention_heads": 2, "num_hidden_layers": 2}
        | {"vision_use_head": False},
    },
    {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 48, "width": 48}, "image_seq_length": 16}
    | {"resample": 2, "do_pan_and_scan": None}
    | HALVES,
    ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
    "<start_of_image>",
    Processor(
        "Gemma3Processor",
        {"image_seq_length": 16},
        roles={"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"},
        plain_tokens=("\n\n", "\n\n\n", "\n\n\n\n"),
    ),
    LLAVA_NAMES | {"model.vision_tower.": "vision_tower.vision_model."},
)


GEMMA4_VOCABULARY = VOCABULARY_SIZE + 7


def gemma4(name: str, text: Json, vision: Json, mistakes: list[Json]) -> Recipe:
    model_type = "gemma4_unified" if "Unified" in name else "gemma4"
    text = {key: value for key, value in text.items() if key != "architectures"}
    return Recipe(
        {"model_type": model_type, "architectures": [f"{name}ForConditionalGeneration"], "tie_word_embeddings": True}
        | ids("image_token_id", "boi_token_id", "eoi_token_id", "video_token_id", "audio_token_id")
        | {"audio_config": {"audio_embed_dim": 8} if "Unified" in name else None}
        | {
            "text_config": text | {"model_type": f"{model_type}_text", "vocab_size": GEMMA4_VOCABULARY},
            "vision_config": {"patch_size": 4, "pooling_kernel_size": 3} | vision,
        },
        {"image_processor_type": f"{name}ImageProcessor", "patch_size": 4, "pooling_kernel_size": 3}
        | {"max_soft_tokens": 70, "do_normalize": False, "image_mean": [0.0] * 3, "image_std": [1.0] * 3},
        ["<|image|>", "<|image>", "<image|>", "<|video|>", "<|audio|>", "<|audio>", "<audio|>"],
        "<|image|>",
        Processor(
            f"{name}Processor",
            parts={"feature_extractor": f"{name}AudioFeatureExtractor", "video_processor": f"{name}VideoProcessor"},
            roles={"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
            | {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"},
            holds_preprocessor=True,
        ),
        {"model.embed_vision.multimodal_embedder.": "model.embed_vision."}
        | {f"model.embed_vision.{part}": f"model.vision_embedder.{part}" for part in ("patch_", "pos_")},
        mistakes,
    )


GEMMA4_TOWER: Json = (
    {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "position_embedding_size": 210}
    | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 12}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}
)
# Like E2B: causal, with inputs for each layer and clipped matrices.
GEMMA4_VISION = gemma4(
    "Gemma4",
    GEMMA4.config
    | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": GEMMA4_VOCABULARY}
    | {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "num_kv_shared_layers": 0},
    GEMMA4_TOWER | {"use_clipped_linears": True},
    [{"use_clipped_linears": False}, {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}}],
)
# Like 26B-A4B: an image, which is longer than the window, is seen whole in the window layers.
GEMMA4_MOE_VISION = gemma4(
    "Gemma4",
    GEMMA4_MOE.config | {"use_bidirectional_attention": "vision", "num_experts": 3},
    GEMMA4_TOWER | {"standardize": True, "num_hidden_layers": 1, "num_key_value_heads": 4},
    [{"standardize": False}],
)
GEMMA4_UNIFIED = gemma4(
    "Gemma4Unified",
    {key: value for key, value in GEMMA4_COMMON.items() if key != "vocab_size_per_layer_input"}
    | {"layer_types": ["sliding_attention", "full_attention"], "num_kv_shared_layers": 0, "sliding_window": 80}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    {"mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 70},
    [],
)

RECIPES = {
    "qwen3_vl_moe": QWEN3_VL_MOE,
    "qwen2_5_vl": QWEN2_5_VL,
    "mistral3": MISTRAL3,
    "ministral3_vision": MINISTRAL3_VISION,
    "gemma3_siglip": GEMMA3_SIGLIP,
    "gemma4_vision": GEMMA4_VISION,
    "gemma4_moe_vision": GEMMA4_MOE_VISION,
    "gemma4_unified": GEMMA4_UNIFIED,
    "qwen3_5_vision": qwen("qwen3_5", "Qwen3_5ForConditionalGeneration", QWEN3_5.config, {}),
    "qwen3_5_moe_vision": qwen(
        "qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", QWEN3_5_MOE.config, {"hidden_size": 24, "depth": 1}
    ),
    "qwen3_vl": qwen(
        "qwen3_vl",
        "Qwen3VLForConditionalGeneration",
        QWEN3.config
        | {
            "model_type": "qwen3_vl_text",
            "rope_parameters": QWEN3_VL_ROPE,
            "num_hidden_layers": 3,
            "intermediate_size": 32,
            "layer_types": ["full_attention"] * 3,
        },
        {"depth": 3, "hidden_size": 16, "deepstack_visual_indexes": [0, 1]},
    ),
    "smolvlm": Recipe(
        {"model_type": "idefics3", "architectures": ["Idefics3ForConditionalGeneration"], "tie_word_embeddings": False}
        | {"image_token_id": VOCABULARY_SIZE, "scale_factor": 2, "pad_token_id": 0}
        | {
            "text_config": COMMON | VOCABULARY | {"model_type": "llama", "intermediate_size": 64},
            "vision_config": {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
            | {"num_attention_heads": 2, "image_size": 32, "patch_size": 4},
        },
        {"image_processor_type": "Idefics3ImageProcessor", "resample": 1, "do_image_splitting": True}
        | {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
        | HALVES,
        ["<image>", "<fake_token_around_image>", "<global-img>"]
        + [f"<row_{row}_col_{column}>" for row in range(1, 4) for column in range(1, 4)],
        "<image>",
    ),
}
