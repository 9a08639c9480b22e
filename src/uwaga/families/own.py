"""Networks with no twin in transformers, and the config.json that they are saved with.

That file's keys and our parameters' names are a stored format. A change to either needs a new version and a migration.
"""

from dataclasses import replace

from uwaga.config import AttentionConfig, Config, FeedForwardConfig, LstmConfig, SinusoidalPositions
from uwaga.errors import UwagaError
from uwaga.families.family import MAX_LAYERS, Family, Settings

FORMAT_VERSION = 1


def _transformer(settings: Settings) -> Config:
    """The encoder-decoder of "Attention Is All You Need" (Vaswani et al. 2017)."""
    width, heads, layers = settings.size("width"), settings.size("heads"), settings.size("layers", most=MAX_LAYERS)
    if width % heads or width % 2:
        settings.refuse("width", f"even multiples of heads, which is {heads}")
    if settings.get("norm_place") not in ("before", "after"):
        settings.refuse("norm_place", "after (Post-LN), before (Pre-LN)")
    attention = AttentionConfig(heads, heads, width // heads, input_bias=True, output_bias=True)
    encoder = Config(
        vocabulary=settings.size("vocabulary"),
        width=width,
        context=settings.size("context"),
        mixers=(replace(attention, causal=False),) * layers,
        feed_forward=FeedForwardConfig(settings.size("feed_forward"), settings.activation("activation", ""), bias=True),
        positions=SinusoidalPositions(),
        norm_place=settings.get("norm_place"),
        tied=True,
        embedding_scale=width**0.5,
    )
    return replace(encoder, mixers=(attention,) * layers, encoder=encoder)


def _lstm(settings: Settings) -> Config:
    return Config(
        vocabulary=settings.size("vocabulary"),
        width=settings.size("width"),
        context=settings.size("context"),
        mixers=(LstmConfig(),) * settings.size("layers", most=MAX_LAYERS),
        feed_forward=None,
        positions=None,
        tied=True,
    )


def _lstm_attention(settings: Settings) -> Config:
    """An encoder that reads both ways, and a decoder with additive attention (Bahdanau et al. 2015)."""
    decoder = _lstm(settings)
    if decoder.width % 2:
        settings.refuse("width", "even numbers, since each direction of the encoder has half")
    return replace(decoder, encoder=replace(decoder, mixers=(LstmConfig(causal=False),) * len(decoder.mixers)))


NETWORKS = {"transformer": _transformer, "lstm": _lstm, "lstm-attention": _lstm_attention}


def config(settings: Settings) -> Config:
    if settings.size("format_version") != FORMAT_VERSION:
        raise UwagaError(f"this model has format version {settings.get('format_version')}; upgrade uwaga to load it")
    read = NETWORKS.get(str(settings.get("network", "transformer"))) or settings.refuse("network", ", ".join(NETWORKS))
    return read(settings)


OWN = Family(architecture="uwaga", config=config, prefix="", modules=None)
