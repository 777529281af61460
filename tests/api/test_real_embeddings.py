"""Published embedders and a published reranker, against sentence-transformers."""

import numpy as np
import pytest

from harness import Server, pull
from pooling import REFERENCES, cosines, reference_embeddings, reference_logits


@pytest.mark.parametrize(
    "model",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_embeddings_agree(model):
    with Server(pull(model), "--threads", 2) as server:
        found = reference_embeddings(server)
    assert cosines(found, REFERENCES[model]).min() > 0.9999
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), np.linalg.norm(REFERENCES[model], axis=1), rtol=1e-3)


def test_a_cross_encoder_agrees():
    model = "cross-encoder/ms-marco-MiniLM-L6-v2"
    with Server(pull(model), "--threads", 2) as server:
        np.testing.assert_allclose(reference_logits(server, len(REFERENCES[model])), REFERENCES[model], atol=0.01)
