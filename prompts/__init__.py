"""Prompt texts as files, and their loader."""

from .loader import STYLES, game_text, load, starting_prompt

__all__ = ["STYLES", "game_text", "load", "starting_prompt"]
