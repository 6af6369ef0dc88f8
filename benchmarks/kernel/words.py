"""Real word embeddings: the vector that DistilGPT2 (Apache-2.0) learnt for each of its tokens."""

import json

import numpy as np

from knnscore_kernels.arrays import Floats


def word_embeddings() -> Floats:
    """[50,257, 768] embeddings. The first call downloads the model."""
    from huggingface_hub import hf_hub_download

    # The file holds the length of a JSON header, that header, and then the arrays.
    with open(hf_hub_download("distilbert/distilgpt2", "model.safetensors"), "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entry = header["transformer.wte.weight"]
        start, end = entry["data_offsets"]
        values = np.fromfile(file, "<f4", count=(end - start) // 4, offset=start)
    return values.reshape(entry["shape"]).astype(np.float64)
