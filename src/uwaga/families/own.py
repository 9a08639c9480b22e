"""Networks with no twin in transformers, and the config.json that they are saved with.

That file's keys and our parameters' names are a stored format. A change to either needs a new version and a migration.
"""

from dataclasses import replace

from uwaga.config import (
    AlibiPositions,
    AttentionConfig,
    Config,
    FeedForwardConfig,
    LearnedPositions,
    LstmConfig,
    NormConfig,
    PositionsConfig,
    RelativePositions,
    RotaryPositions,
    SinusoidalPositions,
)
from uwaga.errors import UwagaError
from uwaga.families.family import MAX_LAYERS, Family, Settings

FORMAT_VERSION = 2
POSITIONS: dict[str, PositionsConfig | None] = {
    "sinusoidal": SinusoidalPositions(),
    "learned": LearnedPositions(),
    "rotary": RotaryPositions(),
    "relative": RelativePositions(),
    "alibi": AlibiPositions(),
    "none": None,
}


def version(settings: Settings) -> int:
    """The oldest format that can hold these settings. The second added the positions and the key/value heads."""
    return 2 if settings.get("positions") or settings.get("kv_heads") else 1


def _attending(settings: Settings, biased: bool, head_norm: NormConfig | None = None) -> Config:
    """A decoder, with all that a user may choose about it."""
    width, heads = settings.size("width"), settings.size("heads")
    if width % heads or width % 2:
        settings.refuse("width", f"even multiples of heads, which is {heads}")
    if heads % (kv_heads := settings.size("kv_heads", heads)):
        settings.refuse("kv_heads", f"divisors of heads, which is {heads}")
    if settings.get("norm_place") not in ("before", "after"):
        settings.refuse("norm_place", "after (Post-LN), before (Pre-LN)")
    if (scheme := str(settings.get("positions", "sinusoidal"))) not in POSITIONS:
        settings.refuse("positions", ", ".join(POSITIONS))
    if scheme == "rotary" and width // heads % 2:
        settings.refuse("width", f"with rotary positions, multiples of twice heads, which is {heads}")
    attention = AttentionConfig(
        heads, kv_heads, width // heads, input_bias=biased, output_bias=biased, head_norm=head_norm
    )
    activation = settings.activation("activation", "", relu_squared="relu_squared")
    return Config(
        vocabulary=settings.size("vocabulary"),
        width=width,
        context=settings.size("context"),
        mixers=(attention,) * settings.size("layers", most=MAX_LAYERS),
        feed_forward=FeedForwardConfig(settings.size("feed_forward"), activation, bias=biased),
        positions=POSITIONS[scheme],
        norm_place=settings.get("norm_place"),
        embedding_scale=width**0.5,
    )


def _transformer(settings: Settings) -> Config:
    """The encoder-decoder of "Attention Is All You Need" (Vaswani et al. 2017)."""
    decoder = replace(_attending(settings, biased=True), tied=True)
    unmasked = tuple(replace(each, causal=False) for each in decoder.mixers if isinstance(each, AttentionConfig))
    return replace(decoder, encoder=replace(decoder, mixers=unmasked))


def _gpt(settings: Settings) -> Config:
    """A decoder that learns quickly: no biases, and RMSNorm also on queries and keys (Henry et al. 2020)."""
    norm = NormConfig("rms", 1e-6)
    decoder = _attending(settings, biased=False, head_norm=norm)
    return replace(decoder, norm=norm, tied=settings.flag("tie_word_embeddings"))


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


NETWORKS = {"transformer": _transformer, "gpt": _gpt, "lstm": _lstm, "lstm-attention": _lstm_attention}


def config(settings: Settings) -> Config:
    if settings.size("format_version") > FORMAT_VERSION:
        raise UwagaError(f"this model has format version {settings.get('format_version')}; upgrade uwaga to load it")
    read = NETWORKS.get(str(settings.get("network", "transformer"))) or settings.refuse("network", ", ".join(NETWORKS))
    return read(settings)


OWN = Family(architecture="uwaga", config=config, prefix="", modules=None)
