"""Prompt texts as files, and their loader."""

from .loader import STYLES, default_prompt, game_text, load, starting_prompt, style_of

__all__ = ["STYLES", "default_prompt", "game_text", "load", "starting_prompt", "style_of"]
