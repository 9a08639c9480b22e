"""Tiny bases with adapters whose pairs are far from zero."""

import torch

from tests.support import encoder, encoder_decoder, random_ids, reference
from uwaga.checkpoint import Checkpoint, adapters
from uwaga.nn import outline
from uwaga.ops.eager import fill

IDS, TARGET = random_ids(40), random_ids(9, seed=1)
DECODERS = ["gpt2", "llama", "bloom", "gpt_bigcode", "gpt_neo", "mamba", "rwkv", "jamba", "mixtral"]
ENCODERS = {
    **dict.fromkeys(("bert", "distilbert", "roberta"), "ForSequenceClassification"),
    **{"albert": "ForTokenClassification", "electra": "ForMaskedLM"},
    **dict.fromkeys(("vit", "swin"), "ForImageClassification"),
}
FAMILIES = [*DECODERS, "t5", "bart", *ENCODERS]


def base(family, **settings):
    if family in ENCODERS:
        return encoder(family, ENCODERS[family], **settings)
    return (reference if family in DECODERS else encoder_decoder)(family, **settings)


def saved(model, folder):
    model.save_pretrained(folder)
    return folder


def inputs(config):
    """For a network, with a batch of one."""
    if image := config.image:
        return [torch.randn(1, image.channels, *image.size, generator=torch.Generator().manual_seed(0))]
    return [torch.tensor([each]) for each in ([IDS, TARGET] if config.encoder and config.generates else [IDS])]


def their_logits(model, given):
    names = ["pixel_values"] if given[0].is_floating_point() else ["input_ids", "decoder_input_ids"]
    return model.eval()(**dict(zip(names, given, strict=False))).logits[0]


def engine_logits(model, given):
    return model.logits(*(each[0] if each.is_floating_point() else each[0].tolist() for each in given))


def filled(source):
    fill(network := outline(source.config), source.blocks, torch.float32, torch.device("cpu"))
    return network


def disturb(network, seed=0, size=0.05):
    """Moves all that would be trained."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for each in network.parameters():
            if each.requires_grad:
                each += size * torch.randn(each.shape, generator=generator)
    return network


def adapt(base_folder, folder, rank=3, seed=0, size=0.05, **options):
    """Saves an adapter, and returns its network."""
    network = filled(source := Checkpoint(base_folder))
    adapters.attach(source, network, rank, seed, **options)
    adapters.save(folder, source, disturb(network, seed, size))
    return network
