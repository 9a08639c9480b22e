"""Seeded tiny models and tokenizers, made on the spot."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from uwaga.nn import Network

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
PRECISIONS = ["float32", "bfloat16", "int8"]
VOCABULARY, CONTEXT = 300, 200
LLAMA = {
    "hidden_size": 72,
    "intermediate_size": 172,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
}
SHAPES = {"gpt2": {"n_embd": 60, "n_head": 4, "n_layer": 2, "n_positions": CONTEXT}}
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def perturb(module, seed=0):
    """Default weights are near the identity and hide faults, so every one is drawn afresh."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            gain = parameter.ndim == 1 and name.endswith("weight")
            parameter.copy_(
                1 + 0.2 * noise if gain else noise * (0.2 if parameter.ndim == 1 else noise.shape[1] ** -0.5)
            )
    return module.eval()


def reference(family="llama", seed=0, **settings):
    ids = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(family, **{**ids, **SHAPES.get(family, LLAMA), **settings})
    return perturb(transformers.AutoModelForCausalLM.from_config(config), seed)


def network(config, seed=0):
    return perturb(Network(config), seed)


def weights_of(module):
    return lambda name: iter([module.get_parameter(name).detach()])


def random_ids(count, seed=0, vocabulary=VOCABULARY):
    return torch.randint(vocabulary, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def error(got, want):
    """The largest difference, relative to the largest value."""
    assert got.shape == want.shape
    return float((got - want).detach().abs().max() / want.detach().abs().max())


def edit_json(file, *dropped, **changes):
    values = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps({key: value for key, value in values.items() if key not in dropped} | changes))


def byte_tokenizer():
    """One token for each byte and a few merges, then <s>, <|im_start|> and <|im_end|>. It adds <s> itself."""
    merges = [("E", "N"), ("?", "Ċ"), ("Ġ", "H"), ("ĠH", "E"), ("2", "0")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<|im_start|>", "<|im_end|>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", len(pieces))])
    return tokenizer


def piece_tokenizer():
    """In the manner of SentencePiece: ▁ for a space, one dropped at the start, and bytes for unknown characters."""
    merges = [("▁", "a"), ("▁", "O"), ("u", "p"), ("▁", "up")]
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁Onceupoatim", *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<s>", "<|im_start|>", "<|im_end|>"])
    return tokenizer


def tokenizer_files(tokenizer, **settings):
    settings = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": TEMPLATE, **settings}
    return {"tokenizer.json": tokenizer.to_str().encode(), "tokenizer_config.json": json.dumps(settings).encode()}


def save_with_tokenizer(model, folder, tokenizer=None):
    model.save_pretrained(folder)
    for name, content in tokenizer_files(tokenizer or byte_tokenizer()).items():
        (folder / name).write_bytes(content)
    return folder
