"""A picture of the losses, or the rewards. Pillow draws it, since a plotting library is slow to import."""

import math
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

Record = Mapping[str, float]

SIZE, LEFT, TOP, RIGHT, BOTTOM = (1600, 960), 130, 100, 1530, 840  # drawn at twice the size, for smooth lines
CURVES = {"loss": ("training loss", "#2a6fdb"), "eval_loss": ("held-out loss", "#e0661a")}
REWARDS = {"reward": ("training reward", "#2a6fdb"), "eval_reward": ("held-out reward", "#e0661a")}
INK, GRID = "#333333", "#e4e4e4"


def plot(records: Sequence[Record]) -> Image.Image:
    kinds = REWARDS if "reward" in records[0] else CURVES
    curves = {key: [(each["step"], each[key]) for each in records if key in each] for key in kinds}
    trained, held_out = curves.values()
    steps = _ticks(0, records[-1]["step"], least=1)
    shown = [loss for _, loss in trained[len(trained) // 20 * (kinds is CURVES) :] + held_out]  # not the first fall
    losses = _ticks(min(shown, default=0), max(shown, default=1), least=1e-4)

    def place(step: float, loss: float) -> tuple[float, float]:
        height = (loss - losses[0]) / (losses[-1] - losses[0])
        return LEFT + (RIGHT - LEFT) * step / steps[-1], BOTTOM - (BOTTOM - TOP) * min(height, 10)

    image = Image.new("RGB", SIZE, "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(28)
    for step in steps:
        draw.line([foot := place(step, losses[0]), place(step, losses[-1])], GRID, 2)
        draw.text((foot[0], BOTTOM + 16), f"{step:,.0f}", INK, font, "mt")
    for loss in losses:
        draw.line([start := place(0, loss), place(steps[-1], loss)], GRID, 2)
        draw.text((LEFT - 16, start[1]), f"{round(loss, 6):g}", INK, font, "rm")
    draw.text(((LEFT + RIGHT) / 2, BOTTOM + 64), "step", INK, font, "mt")
    for key, (_, colour) in kinds.items():
        draw.line(points := [place(*point) for point in curves[key]], colour, 4, "curve")
        for point in points if len(points) <= 40 else []:
            draw.circle(point, 7, colour)
    draw.rectangle((0, 0, SIZE[0], TOP - 16), "white")
    for at, (key, (label, colour)) in enumerate(each for each in kinds.items() if curves[each[0]]):
        draw.line([(x := LEFT + 480 * at, 48), (x + 48, 48)], colour, 6)
        draw.text((x + 64, 48), f"{label}, last {curves[key][-1][1]:.4g}", INK, font, "lm")
    return image.reduce(2)


def _ticks(low: float, high: float, least: float) -> list[float]:
    """Round numbers, at least that far apart, that span both."""
    rough = max((high - low) / 8, least, abs(high) * 1e-4)
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
    first = math.floor(low / gap)
    return [at * gap for at in range(first, max(math.ceil(high / gap), first + 1) + 1)]
