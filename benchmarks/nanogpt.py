"""The recipe that nanoGPT's README gives for a CPU, in plain PyTorch: a small GPT-2 with no biases, on characters.

It keeps its last weights, not its best, so that the held-out text chooses nothing.
"""

import math
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

LAYERS, HEADS, WIDTH, CONTEXT, BATCH = 4, 4, 128, 64, 12
STEPS, WARMUP, PEAK_RATE, LAST_RATE = 2000, 100, 1e-3, 1e-4
EVALUATE_EVERY, EVALUATION_BATCHES = 250, 20


def _linear(inputs, outputs, deviation=0.02):
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=deviation)
    return layer


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        residual = 0.02 / math.sqrt(2 * LAYERS)
        self.project = nn.Sequential(nn.LayerNorm(WIDTH, bias=False), _linear(WIDTH, 3 * WIDTH))
        self.join = _linear(WIDTH, WIDTH, residual)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH, bias=False), _linear(WIDTH, 4 * WIDTH), nn.GELU(), _linear(4 * WIDTH, WIDTH, residual)
        )

    def forward(self, x):
        heads = (each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in self.project(x).chunk(3, 2))
        x = x + self.join(functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class GPT(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(vocabulary, WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH, bias=False))

    def forward(self, windows):
        """The loss of each id after a window's first."""
        x = self.blocks(functional.embedding(windows[:, :-1], self.tokens) + self.places[: windows.shape[1] - 1])
        return functional.cross_entropy(x.flatten(0, 1) @ self.tokens.T, windows[:, 1:].flatten(), reduction="none")


def encoded(*files):
    """The ids of each file, and then the size of their vocabulary."""
    texts = [Path(file).read_text(encoding="utf-8") for file in files]
    ids = {character: at for at, character in enumerate(sorted(set("".join(texts))))}
    return *(torch.tensor([ids[character] for character in text]) for text in texts), len(ids)


def _batch(ids):
    return ids[torch.randint(len(ids) - CONTEXT, (BATCH, 1)) + torch.arange(CONTEXT + 1)]


def _rate(step, steps):
    if step < WARMUP:
        return PEAK_RATE * (step + 1) / (WARMUP + 1)
    return LAST_RATE + (PEAK_RATE - LAST_RATE) * (1 + math.cos(math.pi * (step - WARMUP) / (steps - WARMUP))) / 2


@torch.no_grad()
def _evaluate(network, step, *splits):
    losses = (sum(network(_batch(ids)).mean() for _ in range(EVALUATION_BATCHES)) for ids in splits)
    print(f"Step {step:,}: losses", *(f"{each / EVALUATION_BATCHES:.4f}" for each in losses), flush=True)


def main(train_file, held_out_file, weights, steps, threads):
    torch.set_num_threads(threads)
    torch.manual_seed(1337)
    train, held_out, vocabulary = encoded(train_file, held_out_file)
    network = GPT(vocabulary)
    groups = [
        {"params": [each for each in network.parameters() if each.ndim == axes], "weight_decay": decay}
        for axes, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))  # nanoGPT fuses it only on a GPU
    for step in range(steps):
        if step % EVALUATE_EVERY == 0:
            _evaluate(network, step, train, held_out)
        for group in optimizer.param_groups:
            group["lr"] = _rate(step, steps)
        network(_batch(train)).mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    _evaluate(network, steps, train, held_out)
    torch.save(network.state_dict(), weights)


if __name__ == "__main__":
    main(*sys.argv[1:4], *map(int, sys.argv[4:]))
