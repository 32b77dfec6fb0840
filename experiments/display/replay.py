"""An episode as a GIF: the game, and beside it what the agent was told, saw, planned and did."""

import functools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from PIL import Image, ImageDraw, ImageFont

from ...envs import make
from ...programs import Trajectory

PANEL, MARGIN, LINE, COLUMNS = 400, 14, 18, 50  # pixels, pixels, pixels, characters
HEIGHT = 340
SCREEN = 80, 40  # the most characters and lines of a scene in words
PAPER, INKS, SHADES = 24, ((127, 184, 255), (255, 255, 255)), 8  # a grey; of headings and of texts; of each ink
FIRST_INK = 256 - len(INKS) * SHADES
STEP_MS, LAST_MS = 900, 2500


def write_gif(trajectory: Trajectory, path: Path | BinaryIO) -> None:
    """A game with pictures is played again to get them, for as long as it repeats what the agent saw."""
    views, notes = [], []
    with make(trajectory.env) as game:
        scene = game.reset(seed=trajectory.seed)[0]["text"] if game.render_mode == "rgb_array" else None
        for number, step in enumerate(trajectory.steps, 1):
            scene = scene if step.omitted or scene == step.scene else None
            if not step.omitted:
                action = step.action + " (blocked)" * step.blocked + " (no usable reply)" * step.parse_failed
                notes.append({"SUMMARY": step.summary, "PLAN": step.plan, f"ACTION {number}": action})
                views.append(_written(step.scene) if scene is None else Image.fromarray(game.render()))
            if scene is not None and game.accepts(step.action):
                scene = game.step(step.action)[0]["text"]
        views.append(views[-1] if scene is None else Image.fromarray(game.render()))
    notes.append({"END": f"return {trajectory.total_reward:.2f} after {len(trajectory.steps)} steps"})
    frames = [
        _frame(view, {"MISSION": trajectory.mission} | texts)
        for view, texts in zip(_indexed(views), notes, strict=True)
    ]
    durations = [STEP_MS] * (len(frames) - 1) + [LAST_MS]
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0, optimize=False)


def _written(scene: str) -> Image.Image:
    """In a fixed-width font, since a scene may hold a map."""
    import matplotlib

    lines = [part for line in scene.splitlines() for part in textwrap.wrap(line, SCREEN[0], drop_whitespace=False)][
        : SCREEN[1]
    ]
    view = Image.new("RGB", (7 * SCREEN[0] + 2 * MARGIN, max(HEIGHT, 15 * len(lines) + 2 * MARGIN)))
    draw, font = (
        ImageDraw.Draw(view),
        ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSansMono.ttf"), 11.6),
    )
    for row, line in enumerate(lines):
        draw.text((MARGIN, MARGIN + 15 * row), line, fill="#dddddd", font=font)
    return view


def _indexed(views: Sequence[Image.Image]) -> list[Image.Image]:
    """The views at one size and in one palette, which ends with the inks' shades. A repeated one is converted once."""
    width, height = max(view.width for view in views), max(HEIGHT, *(view.height for view in views))
    keys = [hash(view.tobytes()) for view in views]
    distinct = dict(zip(keys, views, strict=True))
    sheet = Image.new("RGB", (width, height * len(distinct)), (PAPER,) * 3)
    for at, view in enumerate(distinct.values()):
        sheet.paste(view, (0, at * height + (height - view.height) // 2))
    sheet = sheet.quantize(FIRST_INK, Image.Quantize.FASTOCTREE)
    shades = [PAPER + (part - PAPER) * shade // (SHADES - 1) for ink in INKS for shade in range(SHADES) for part in ink]
    sheet.putpalette([*(sheet.getpalette() or ()), *[0] * 768][: 3 * FIRST_INK] + shades)
    indexed = {key: sheet.crop((0, at * height, width, (at + 1) * height)) for at, key in enumerate(distinct)}
    return [indexed[key] for key in keys]


def _frame(view: Image.Image, texts: dict[str, str]) -> Image.Image:
    frame, y = view.crop((0, 0, view.width + PANEL, view.height)), MARGIN
    frame.paste(FIRST_INK, (view.width, 0, *frame.size))
    for heading, text in texts.items():
        if lines := textwrap.wrap(text, COLUMNS, max_lines=4, placeholder=" ..."):
            for at, line in enumerate([heading, *lines]):
                frame.paste(_line(line, ink=at > 0), (view.width + MARGIN, y))
                y += LINE
            y += LINE // 2
    return frame


@functools.lru_cache(1024)
def _line(text: str, ink: int) -> Image.Image:
    """Its pixels are places in the palette."""
    line = Image.new("L", (PANEL - MARGIN, LINE))
    ImageDraw.Draw(line).text((0, 0), text, fill=255, font=ImageFont.load_default(14))
    return line.point([FIRST_INK + ink * SHADES + cover * SHADES // 256 for cover in range(256)]).convert("P")
