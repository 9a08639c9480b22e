"""transformers on a GPU: seeded models of real shapes, its two ways to serve them, and its log-probabilities."""

import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, GenerationConfig

DEVICE = "cuda"
LLAMA = {"model_type": "llama", "vocab_size": 128_256, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA |= {"max_position_embeddings": 8192, "bos_token_id": None}
SHAPES = {
    "llama-1b": LLAMA
    | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
    "llama-8b": LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    "t5-base": {"model_type": "t5", "d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
    | {"decoder_start_token_id": 0},
}
# cuDNN's attention makes a new plan for each length, which would slow every step of a first run.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def seeded(shape):
    """It has no end token, so each reply has the length that is asked for."""
    config = AutoConfig.for_model(**SHAPES[shape], eos_token_id=None)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return kind.from_config(config, dtype=torch.bfloat16).eval()


@sdpa_kernel(BACKENDS)
def generate(model, requests):
    """As one padded batch, which runs until its longest reply ends."""
    longest, count = max(len(prompt) for prompt, _ in requests), max(count for _, count in requests)
    ids = torch.tensor([[0] * (longest - len(prompt)) + prompt for prompt, _ in requests], device=DEVICE)
    found = model.generate(ids, attention_mask=(ids > 0).long(), max_new_tokens=count, do_sample=False, pad_token_id=0)
    assert found.shape[1] == count + (1 if model.config.is_encoder_decoder else longest)


@sdpa_kernel(BACKENDS)
def continuous(model, requests, patience):
    """The seconds that it takes once warm, or None if that is more than `patience`."""
    settings = GenerationConfig(do_sample=False, eos_token_id=-1, max_new_tokens=max(count for _, count in requests))
    with model.continuous_batching_context_manager(settings, block=True) as manager:

        def serve(some):
            start = time.perf_counter()
            wanted = {manager.add_request(prompt, max_new_tokens=count): count for prompt, count in some}
            while wanted and time.perf_counter() < start + patience:
                if result := manager.get_result(timeout=0.05):
                    assert len(result.generated_tokens) == wanted.pop(result.request_id, None), result.error
            for name in wanted:
                manager.cancel_request(name)
            return None if wanted else time.perf_counter() - start

        return serve([(prompt[::-1], 4) for prompt, _ in requests[:8]]) and serve(requests)


@torch.no_grad()
@sdpa_kernel(BACKENDS)
def logprobs(model, checked):
    """Of the tokens of each prompt's completion, end to end."""
    found = []
    for prompt, completion in checked:
        tokens = completion.tokens
        given = {"input_ids": prompt + tokens[:-1]}
        if model.config.is_encoder_decoder:
            given = {"input_ids": prompt, "decoder_input_ids": [0, *tokens[:-1]]}
        logits = model(**{name: torch.tensor([ids], device=DEVICE) for name, ids in given.items()}).logits[0]
        found.append(logits[-len(tokens) :].float().log_softmax(1)[range(len(tokens)), tokens].cpu())
    return torch.cat(found)
