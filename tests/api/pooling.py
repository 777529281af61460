"""The embedders and rerankers of tests/fixtures/pooling, and what sentence-transformers gives for them."""

import json
import shutil

import numpy as np

from harness import ROOT

POOLING = ROOT / "tests/fixtures/pooling"
EMBEDDINGS = "/v1/embeddings"
RERANK = "/v1/rerank"
REFERENCES = json.loads((POOLING / "references.json").read_text())
QUERY, TEXTS, LONG_TEXT = REFERENCES["query"], REFERENCES["texts"], REFERENCES["long_text"]


def embed(server, texts, **options):
    return [one["embedding"] for one in server.post(EMBEDDINGS, input=texts, **options)["data"]]


def scores(server, documents, query=QUERY, **options):
    """In the order of the documents."""
    results = server.post(RERANK, query=query, documents=documents, **options)["results"]
    return [result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])]


def reference_embeddings(server, **options):
    return embed(server, [*TEXTS, LONG_TEXT], truncate=True, **options)


def reference_logits(server, count):
    """The sixth document is cut, and with the seventh the query too."""
    found = scores(server, [*TEXTS, LONG_TEXT], truncate=True)
    if count > len(found):
        found += scores(server, [LONG_TEXT], LONG_TEXT[:3000], truncate=True)
    return [np.log(score / (1 - score)) for score in found[:count]]


def cosines(ours, theirs):
    ours, theirs = np.array(ours), np.array(theirs)
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


def with_pooling(name, folder, mode, **members):
    """A fixture's copy that pools in another way, and does not normalise."""
    shutil.copytree(POOLING / name, folder)
    (folder / "modules.json").write_text(json.dumps(json.loads((folder / "modules.json").read_text())[:2]))
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": mode} | members))
    return folder
