"""Runs llama.cpp's converter, the first argument, on a model that has no tokenizer."""

import runpy
import sys
from pathlib import Path

del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).parent)
converter = runpy.run_path(sys.argv[0])


def count_tokens(model):
    model._set_vocab_none()
    model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])


for architecture in ("MambaForCausalLM", "JambaForCausalLM"):
    converter["get_model_class"](architecture).set_vocab = count_tokens
converter["main"]()
