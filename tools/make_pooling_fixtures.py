"""Writes tests/fixtures/pooling: tiny embedders and rerankers, and what sentence-transformers gives for them and for
four published models.

Needs torch, transformers 5, sentence-transformers, sentencepiece, protobuf and llama.cpp's source.
"""

import argparse
import importlib
import io
import json
import logging
import shutil
import string
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any
from unittest import mock

import sentencepiece
import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from make_gguf_fixtures import Recipe, convert
from reference import FIXTURES
from tiny_tokenizer import write_tokenizer

FOLDER = FIXTURES / "pooling"
CORPUS = (FIXTURES / "english_and_code.txt").read_text(encoding="utf-8")
QUERY = "How does the cache keep a page?"
TEXTS = [
    "a",
    "The cache keeps each page until its room is needed.",
    "  Naïve CAFÉ owners don't\tre-use it;\n they pay 1,024.50 € (ﬁne!) ",
    "Ｑｕｉｒｅ 缓存页面 кэш καλημέρα 🙂",
    "The binder counts the sheets before the work begins, since a missing leaf cannot be put back.",
]
LONG_TEXT = " ".join(CORPUS[:6000].split())
MODES = ("cls", "lasttoken", "mean", "max", "mean_sqrt_len_tokens", "weightedmean")
ENCODER = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 3}
WHOLE_PIECES = "the cache page keep is its each until room need ##s ##ed ##ing ##er ##ive count sheet 缓 存"
JUDGE_PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web '
    "search query, retrieve relevant passages that answer the query\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
PUBLISHED_EMBEDDERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
PUBLISHED_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def write_json(file: Path, value: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


def rounded(values: Any) -> Any:
    return [rounded(value) for value in values] if hasattr(values, "__len__") else round(float(values), 5)


def write_word_pieces(folder: Path) -> int:
    letters = string.ascii_lowercase + string.digits
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = dict.fromkeys(
        [*special, *letters, *string.punctuation, *(f"##{one}" for one in letters), *WHOLE_PIECES.split()]
    )
    tokenizer = Tokenizer(models.WordPiece({token: at for at, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", "model_max_length": 128})
    return len(tokens)


def write_unigram(folder: Path) -> int:
    """SentencePiece trains it, with a few of NFKC's rules."""
    written = io.BytesIO()
    rules = {"FB01": "66 69", "9": "20", "A": "20"} | {f"{0xFEE0 + at:X}": f"{at:X}" for at in range(0x41, 0x7B)}
    with tempfile.NamedTemporaryFile("w") as table:
        table.write("".join(f"{before}\t{after}\n" for before, after in rules.items()))
        table.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS.splitlines()),
            model_writer=written,
            vocab_size=200,
            normalization_rule_tsv=table.name,
            minloglevel=2,
        )
    trained = importlib.import_module("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(written.getvalue())
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [*((token, 0.0) for token in special), *((one.piece, one.score) for one in trained.pieces[3:])]
    tokenizer = Tokenizer(models.Unigram([*pieces, ("<mask>", 0.0)], 3, False))
    character_map = normalizers.Precompiled(trained.normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = normalizers.Sequence([character_map, normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([*special, "<mask>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "XLMRobertaTokenizer", "model_max_length": 128})
    (folder / "sentencepiece.bpe.model").write_bytes(written.getvalue())
    return len(pieces) + 1


def write_qwen_tokenizer(folder: Path, ends_texts: bool) -> None:
    write_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    described = json.loads(tokenizer.to_str())
    described["model"]["vocab"] |= {"yes": 320, "no": 321}
    tokenizer = Tokenizer.from_str(json.dumps(described))
    if ends_texts:
        tokenizer.post_processor = processors.TemplateProcessing("$A <|endoftext|>", None, [("<|endoftext|>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}
    write_json(folder / "tokenizer_config.json", config)


def save_random(model: Any, folder: Path) -> None:
    """Its norms and biases matter too. The values are those of bf16, so that a GGUF file can be small and exact."""
    torch.manual_seed(zlib.crc32(folder.name.encode()))
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            is_scale = "norm" in name.lower() and name.endswith("weight")
            tensor.normal_(1 if is_scale else 0, 0.15)
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)


def write_modules(folder: Path, mode: str, *further: str, include_prompt: bool = True) -> None:
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    names = ["Transformer", "Pooling", *further]
    modules = [
        {
            "idx": at,
            "name": str(at),
            "path": f"{at}_{name}" if at else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for at, name in enumerate(names)
    ]
    write_json(folder / "modules.json", modules)
    flags = {
        "cls": "cls_token", "mean": "mean_tokens", "max": "max_tokens", "weightedmean": "weightedmean_tokens"
    }  # fmt: skip
    pooling = {f"pooling_mode_{flags.get(one, one)}": one == mode for one in MODES}
    write_json(
        folder / "1_Pooling/config.json",
        {"word_embedding_dimension": width, "include_prompt": include_prompt} | pooling,
    )
    if "Dense" in further:
        activation = "torch.nn.modules.activation.Tanh"
        dense = {"in_features": width, "out_features": 24, "bias": True, "activation_function": activation}
        write_json(folder / "2_Dense/config.json", dense)
        tensors = {"linear.weight": torch.randn(24, width) / 7, "linear.bias": torch.randn(24) / 7}
        save_file(tensors, folder / "2_Dense/model.safetensors")


def embed(model: Path | str, **options: Any) -> Any:
    embedder = SentenceTransformer(str(model), device="cpu", model_kwargs={"dtype": torch.float32})
    return rounded(embedder.encode([*TEXTS, LONG_TEXT], batch_size=1, **options))


def rerank(model: Path | str) -> Any:
    encoder = CrossEncoder(str(model), device="cpu", model_kwargs={"dtype": torch.float32})
    pairs = [*((QUERY, text) for text in [*TEXTS, LONG_TEXT]), (LONG_TEXT[:3000], LONG_TEXT)]
    return rounded(encoder.predict(pairs, batch_size=1, activation_fn=torch.nn.Identity()))


def new_folder(name: str) -> Path:
    (FOLDER / name).mkdir(parents=True)
    return FOLDER / name


def make_bert(references: dict[str, Any]) -> None:
    folder = new_folder("bert")
    config = transformers.BertConfig(vocab_size=write_word_pieces(folder), max_position_embeddings=128, **ENCODER)
    save_random(transformers.BertModel(config), folder)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 96, "do_lower_case": False})
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "query: "}})
    for mode in MODES:
        write_modules(folder, mode)
        references[f"bert/{mode}"] = embed(folder)
    write_modules(folder, "mean", include_prompt=False)
    references["bert/unpooled_prompt"] = embed(folder, prompt_name="query")
    write_modules(folder, "mean", "Normalize")
    references["bert"] = embed(folder)
    references["bert/prompt"] = embed(folder, prompt_name="query")

    folder = new_folder("bert_reranker")
    write_word_pieces(folder)
    config.num_labels = 1
    save_random(transformers.BertForSequenceClassification(config), folder)
    references["bert_reranker"] = rerank(folder)


def make_roberta(references: dict[str, Any]) -> None:
    folder = new_folder("xlm_roberta")
    config = transformers.XLMRobertaConfig(
        vocab_size=write_unigram(folder), max_position_embeddings=130, type_vocab_size=1, layer_norm_eps=1e-5, **ENCODER
    )
    save_random(transformers.XLMRobertaModel(config), folder)
    write_modules(folder, "cls", "Normalize")
    references["xlm_roberta"] = embed(folder)

    dense = Path(shutil.copytree(folder, FOLDER / "xlm_roberta_dense"))
    write_modules(dense, "mean", "Dense", "Normalize")
    references["xlm_roberta_dense"] = embed(dense)

    folder = new_folder("xlm_roberta_reranker")
    write_unigram(folder)
    config.num_labels = 1
    save_random(transformers.XLMRobertaForSequenceClassification(config), folder)
    references["xlm_roberta_reranker"] = rerank(folder)


def make_qwen(references: dict[str, Any]) -> None:
    shape = ENCODER | {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.Qwen3Config(
        vocab_size=322, head_dim=32, max_position_embeddings=512, tie_word_embeddings=True, **shape
    )
    folder = new_folder("qwen3_embedder")
    write_qwen_tokenizer(folder, ends_texts=True)
    save_random(transformers.Qwen3Model(config), folder)
    # As it is published.
    write_json(
        folder / "config.json",
        json.loads((folder / "config.json").read_text()) | {"architectures": ["Qwen3ForCausalLM"]},
    )
    write_modules(folder, "mean")
    references["qwen3_embedder/mean"] = embed(folder)
    write_modules(folder, "lasttoken", "Normalize")
    references["qwen3_embedder"] = embed(folder)

    folder = new_folder("qwen3_reranker")
    write_qwen_tokenizer(folder, ends_texts=False)
    save_random(transformers.Qwen3ForCausalLM(config), folder)
    model = transformers.Qwen3ForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    with torch.no_grad():
        last = [
            model(torch.tensor([tokenizer.encode(JUDGE_PROMPT.format(QUERY, text)).ids])).logits[0, -1]
            for text in TEXTS
        ]
    references["qwen3_reranker"] = rounded([(logits[320] - logits[321]).item() for logits in last])


def convert_all() -> None:
    converter = importlib.import_module("convert_hf_to_gguf")
    for name in ("bert", "xlm_roberta", "xlm_roberta_reranker"):
        command = ["convert", str(FOLDER / name), "--outfile", str(FOLDER / f"{name}.gguf"), "--outtype", "bf16"]
        with (
            mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value="bert-bge"),
            mock.patch.object(sys, "argv", command),
        ):
            converter.main()
    convert(FOLDER / "qwen3_embedder", Recipe(dropped={"add_eos_token": True}), FOLDER / "qwen3_embedder.gguf")
    # The converter knows a reranker by its README.
    readme = FOLDER / "qwen3_reranker/README.md"
    readme.write_text("# Qwen3-Reranker\n")
    convert(readme.parent, Recipe(), FOLDER / "qwen3_reranker.gguf")
    for used in [readme, *FOLDER.glob("*/sentencepiece.bpe.model")]:
        used.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="the folder that holds convert_hf_to_gguf.py")
    llama_cpp = parser.parse_args().llama_cpp
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    logging.disable(logging.INFO)
    shutil.rmtree(FOLDER, ignore_errors=True)
    references: dict[str, Any] = {"query": QUERY, "texts": TEXTS, "long_text": LONG_TEXT}
    for make in (make_bert, make_roberta, make_qwen):
        make(references)
    convert_all()
    references |= {name: embed(name) for name in PUBLISHED_EMBEDDERS}
    references[PUBLISHED_RERANKER] = rerank(PUBLISHED_RERANKER)
    lines = (f"{json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in references.items())
    (FOLDER / "references.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
