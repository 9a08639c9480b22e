"""Marian (Junczys-Dowmunt et al. 2018), as in OPUS-MT: BART's names, with sines in place of its positions."""

from dataclasses import replace

from uwaga.config import Config, SinusoidalPositions
from uwaga.families import bart
from uwaga.families.family import Settings


def config(settings: Settings) -> Config:
    settings = Settings({"vocab_size": 58101, **settings.values})
    encoder, decoder = (
        replace(bart.stack(settings, side), positions=SinusoidalPositions(interleaved=False), embedding_norm=False)
        for side in ("encoder", "decoder")
    )
    if encoder.width % 2:
        settings.refuse("d_model", "even numbers")
    shared = settings.flag("share_encoder_decoder_embeddings", True)
    vocabulary = encoder.vocabulary if shared else settings.size("decoder_vocab_size", encoder.vocabulary)
    return replace(decoder, vocabulary=vocabulary, encoder=replace(encoder, tied=shared))


MARIAN = replace(
    bart.BART,
    architecture="MarianMTModel",
    config=config,
    ignored=r"(en|de)coder\.embed_positions\.weight",  # older files hold the table of sines
    generation={"decoder_start_token_id": 58100, "eos_token_id": 0},
)
