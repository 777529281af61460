"""The benchmark's GGUF files must be those that llama.cpp's converter would write, which made the fixtures."""

from pathlib import Path

from gguf import GGUFReader

from bench import real_models

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"


def tensors(path):
    return {each.name: (each.tensor_type, list(each.shape), each.data.tobytes()) for each in GGUFReader(path).tensors}


def settings(path, *prefixes):
    return {name: field.contents() for name, field in GGUFReader(path).fields.items() if name.startswith(prefixes)}


def test_a_language_model_is_converted_as_the_converter_does(tmp_path):
    ours, theirs = tmp_path / "model.gguf", FIXTURES / "gguf/smolvlm.gguf"
    real_models.write_language_model(FIXTURES / "models/smolvlm", ours)
    assert tensors(ours) == tensors(theirs)
    names = ("llama.", "tokenizer.ggml.token", "tokenizer.ggml.merges", "tokenizer.ggml.eos", "tokenizer.chat")
    assert settings(ours, *names) == settings(theirs, *names)


def test_an_encoder_is_converted_as_the_converter_does(tmp_path):
    ours, theirs = tmp_path / "encoder.gguf", FIXTURES / "gguf/mmproj-smolvlm.gguf"
    real_models.write_encoder(FIXTURES / "models/smolvlm", ours, "f16")
    assert tensors(ours) == tensors(theirs)
    assert settings(ours, "clip.") == settings(theirs, "clip.")
