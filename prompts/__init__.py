"""Prompt texts as files, and their loader."""

from .loader import STYLES, load, starting_prompt, world_rules

__all__ = ["STYLES", "load", "starting_prompt", "world_rules"]
