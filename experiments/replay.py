"""An episode as a GIF: the game, and beside it what the agent was told, saw, planned and did."""

import textwrap
from pathlib import Path
from typing import BinaryIO

from PIL import Image, ImageDraw, ImageFont

from ..envs import make
from ..programs import Trajectory

PANEL, MARGIN, LINE, COLUMNS = 400, 14, 18, 50  # pixels, pixels, pixels, characters
HEIGHT = 340
SCREEN = 80, 40  # the most characters and lines of a scene in words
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
    size = max(view.width for view in views), max(HEIGHT, *(view.height for view in views))
    frames = [
        _frame(view, size, {"MISSION": trajectory.mission} | texts) for view, texts in zip(views, notes, strict=True)
    ]
    durations = [STEP_MS] * (len(frames) - 1) + [LAST_MS]
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)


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


def _frame(grid: Image.Image, size: tuple[int, int], texts: dict[str, str]) -> Image.Image:
    frame = Image.new("RGB", (size[0] + PANEL, size[1]), "#181818")
    frame.paste(grid, (0, (frame.height - grid.height) // 2))
    draw, font, y = ImageDraw.Draw(frame), ImageFont.load_default(14), MARGIN
    for heading, text in texts.items():
        if lines := textwrap.wrap(text, COLUMNS, max_lines=4, placeholder=" ..."):
            for line, colour in [(heading, "#7fb8ff"), *((line, "white") for line in lines)]:
                draw.text((size[0] + MARGIN, y), line, fill=colour, font=font)
                y += LINE
            y += LINE // 2
    return frame.quantize(method=Image.Quantize.FASTOCTREE)
