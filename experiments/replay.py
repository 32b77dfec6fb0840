"""An episode as a GIF: the grid, and beside it what the agent was told, saw, planned and did."""

import textwrap
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image, ImageDraw, ImageFont

from ..envs import make
from ..programs import Trajectory

PANEL, MARGIN, LINE, COLUMNS = 400, 14, 18, 50  # pixels, pixels, pixels, characters
HEIGHT = 340
STEP_MS, LAST_MS = 900, 2500


def write_gif(trajectory: Trajectory, path: Path | BinaryIO) -> None:
    game = make(trajectory.env)
    game.reset(seed=trajectory.seed)
    frames = []
    for number, step in enumerate(trajectory.steps, 1):
        action = step.action + " (blocked)" * step.blocked + " (no usable reply)" * step.parse_failed
        texts = {"MISSION": trajectory.mission, "SUMMARY": step.summary, "PLAN": step.plan, f"ACTION {number}": action}
        frames.append(_frame(game.render(), texts))
        if step.action in game.actions:
            game.step(step.action)
    outcome = f"return {trajectory.total_reward:.2f} after {len(trajectory.steps)} steps"
    frames.append(_frame(game.render(), {"MISSION": trajectory.mission, "END": outcome}))
    durations = [STEP_MS] * len(trajectory.steps) + [LAST_MS]
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)


def _frame(pixels: Any, texts: dict[str, str]) -> Image.Image:
    grid = Image.fromarray(pixels)
    frame = Image.new("RGB", (grid.width + PANEL, max(grid.height, HEIGHT)), "#181818")
    frame.paste(grid, (0, (frame.height - grid.height) // 2))
    draw, font, y = ImageDraw.Draw(frame), ImageFont.load_default(14), MARGIN
    for heading, text in texts.items():
        if lines := textwrap.wrap(text, COLUMNS, max_lines=4, placeholder=" ..."):
            for line, colour in [(heading, "#7fb8ff"), *((line, "white") for line in lines)]:
                draw.text((grid.width + MARGIN, y), line, fill=colour, font=font)
                y += LINE
            y += LINE // 2
    return frame.quantize(method=Image.Quantize.FASTOCTREE)
