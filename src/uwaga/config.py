"""The shape of a network, in terms that no family owns."""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "relu_squared"]
HeadKind = Literal["classify", "tag", "answer", "fill"]
Precision = Literal["float32", "bfloat16", "int8"]

ENDLESS = 500_000  # the context of a network that has no limit of its own


@dataclass(frozen=True)
class NormConfig:
    kind: Literal["layer", "rms"] = "layer"
    eps: float = 1e-5


@dataclass(frozen=True)
class AttentionConfig:
    heads: int
    kv_heads: int
    head_size: int
    scale: float | None = None  # of the scores; None is 1 / sqrt(head_size)
    causal: bool = True
    window: int | None = None  # a query sees only the keys fewer than this many positions away
    input_bias: bool = False
    output_bias: bool = False
    head_norm: NormConfig | None = None  # on each head of the queries and keys


@dataclass(frozen=True, kw_only=True)
class WindowConfig(AttentionConfig):
    """Attention within square windows of a grid of patches."""

    grid: tuple[int, int]
    side: int
    shift: int


@dataclass(frozen=True)
class MambaConfig:
    width: int  # inside the mixer
    state: int  # numbers for each channel
    taps: int  # of the convolution
    rank: int  # of the projection that gives each channel its time step
    bias: bool = False
    convolution_bias: bool = True
    selection_norm: NormConfig | None = None  # on the time steps, B and C, as in Jamba


@dataclass(frozen=True)
class RwkvConfig:
    width: int  # inside the mixer


@dataclass(frozen=True)
class LstmConfig:
    causal: bool = True  # if not, half of the width reads forwards, and half backwards


MixerConfig = AttentionConfig | MambaConfig | RwkvConfig | LstmConfig


@dataclass(frozen=True)
class FeedForwardConfig:
    width: int
    activation: Activation = "relu"
    gated: bool = False
    bias: bool = False


@dataclass(frozen=True)
class ChannelMixConfig(FeedForwardConfig):
    """RWKV's feed-forward, which also sees the token before."""

    activation: Activation = "relu_squared"


@dataclass(frozen=True)
class ExpertsConfig:
    """Several gated feed-forwards in place of one, of which each token uses a few."""

    number: int
    chosen: int
    blocks: range  # those that have them
    renormalised: bool  # whether the chosen ones' weights are made to sum to 1
    balance: float  # the weight of the load-balancing loss


@dataclass(frozen=True)
class LearnedPositions:
    offset: int = 0  # unused rows at the top of the table


@dataclass(frozen=True)
class SinusoidalPositions:
    base: float = 10_000.0
    interleaved: bool = True  # if not, all the sines come before the cosines


@dataclass(frozen=True)
class RelativePositions:
    buckets: int = 32
    reach: int = 128  # all greater distances share the last bucket


@dataclass(frozen=True)
class AlibiPositions:
    pass


@dataclass(frozen=True)
class LinearScaling:
    factor: float


@dataclass(frozen=True)
class Llama3Scaling:
    factor: float
    trained_context: int
    slow_turns: float  # a wave with fewer turns over the trained context is stretched in full
    fast_turns: float  # one with more is left alone


@dataclass(frozen=True)
class YarnScaling:
    factor: float
    trained_context: int
    slow_turns: float
    fast_turns: float
    amplitude: float
    whole_bounds: bool  # whether the blend starts and ends on whole dimensions


RotaryScaling = LinearScaling | Llama3Scaling | YarnScaling


@dataclass(frozen=True)
class RotaryPositions:
    base: float = 10_000.0
    scaling: RotaryScaling | None = None


PositionsConfig = LearnedPositions | SinusoidalPositions | RelativePositions | RotaryPositions | AlibiPositions


@dataclass(frozen=True)
class HeadConfig:
    kind: HeadKind
    outputs: int
    activation: Activation | None = None  # of a layer before the last, if there is one
    bias: bool = True
    last: bool = False  # whether a text is classified by its last row, which in a decoder alone has seen it all


@dataclass(frozen=True)
class ImageConfig:
    size: tuple[int, int]  # height and width, in pixels
    patch: tuple[int, int]
    channels: int

    @property
    def grid(self) -> tuple[int, int]:
        return self.size[0] // self.patch[0], self.size[1] // self.patch[1]

    @property
    def values(self) -> int:
        """In one patch."""
        return self.channels * self.patch[0] * self.patch[1]


@dataclass(frozen=True)
class Config:
    vocabulary: int
    width: int
    context: int
    mixers: tuple[MixerConfig, ...]  # one for each block
    feed_forward: FeedForwardConfig | None
    positions: PositionsConfig | None
    norm: NormConfig = NormConfig()
    norm_place: Literal["before", "after"] = "before"
    tied: bool = False  # whether the token embedding is also the output head; an encoder's, also the decoder's
    embedding_scale: float = 1.0
    residual_scale: float = 1.0
    logit_scale: float = 1.0
    embedding_norm: bool = False
    head_bias: bool = False
    experts: ExpertsConfig | None = None
    encoder: "Config | None" = None  # reads a source of up to `context` tokens, which each block then attends to
    types: int = 0  # kinds of segment, each with an embedding
    embedding_width: int | None = None  # if it is projected to `width`
    order: tuple[int, ...] = ()  # the block to use at each depth, if some are used again
    generates: bool = True  # if not, it reads each input whole, and the rest of these apply
    head: HeadConfig | None = None
    start: int = 0  # the token that a decoder's copy of the input begins with
    image: ImageConfig | None = None
    stages: tuple["Config", ...] = ()  # the blocks, if they work at several resolutions

    @property
    def hidden_width(self) -> int:
        return self.stages[-1].width if self.stages else self.width
