"""Real sentence embeddings: docstrings of installed libraries, through all-MiniLM-L6-v2.

The model is the Sentence-Transformers project's (Apache-2.0), in Xenova's ONNX export.
"""

import ast
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from knnscore_kernels.arrays import Floats

_MODEL = "Xenova/all-MiniLM-L6-v2"
_CACHE = Path("build/benchmarks/sentences.npy")
_SENTENCES = 50_000
_LIBRARIES = ("numpy", "scipy", "sklearn", "pandas", "apache_beam", "tensorflow")
_SENTENCE = re.compile(r"[A-Z][a-z]*(?: [\w',()-]+){5,24}\.")


def sentence_embeddings() -> Floats:
    """[50,000, 384] embeddings. The first call downloads the model and takes a minute or two."""
    if not _CACHE.exists():
        sentences = sorted(set(_docstring_sentences()))
        chosen = np.random.default_rng(0).permutation(len(sentences))[:_SENTENCES]
        embedded = _embed(sorted((sentences[index] for index in chosen), key=len))
        _CACHE.parent.mkdir(parents=True, exist_ok=True)
        np.save(_CACHE, embedded.astype(np.float32))
    return np.asarray(np.load(_CACHE), np.float64)


def _docstring_sentences() -> Iterator[str]:
    files = [*Path(sysconfig.get_path("stdlib")).glob("*.py")]
    for library in _LIBRARIES:
        files += Path(sysconfig.get_path("purelib"), library).rglob("*.py")
    for file in files:
        try:
            module = ast.parse(file.read_bytes())
        except SyntaxError:
            continue
        for node in ast.walk(module):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                yield from _SENTENCE.findall(" ".join((ast.get_docstring(node) or "").split()))


def _embed(sentences: list[str]) -> Floats:
    """The mean of each sentence's token vectors."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json"))
    tokenizer.padding = None
    encode = tokenizer.compile().encode_batch
    model = onnxruntime.InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    means = []
    for start in range(0, len(sentences), 64):
        encoded = [sentence.ids for sentence in encode(sentences[start : start + 64])]
        longest = max(map(len, encoded))
        ids = np.array([[*sentence, *[0] * (longest - len(sentence))] for sentence in encoded])
        mask = (ids != 0).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = model.run(None, inputs)[0]
        means.append((tokens * mask[:, :, None]).sum(axis=1) / mask.sum(axis=1, keepdims=True))
    return np.concatenate(means)
