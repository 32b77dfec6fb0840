"""The prompts that an agent starts from in a game, and the rules that its optimizer reads."""

from string import Template

from ...envs import TextEnv
from ...prompts import game_text, load, starting_prompt


def prompt_for(game: TextEnv, style: str, module: str) -> str:
    """The game's own, or else a general one with the game's texts filled in."""
    if own := game.prompts.get(module) or game_text(game.game, f"{style}/{module}"):
        return own
    listed = f"The actions are: {', '.join(game.actions)}." if game.actions else "An action is one short line of text."
    texts = {
        "about": game.about or game_text(game.game, "about") or "You play a game that is told in words.",
        "actions": game_text(game.game, "actions") or "$listed",
        "advice": game.advice or game_text(game.game, "advice") or load("general/advice"),
    }
    texts["actions"] = Template(texts["actions"]).substitute(listed=listed)
    return Template(starting_prompt("general", style, module)).substitute(texts)


def rules_for(game: TextEnv) -> str | None:
    return game.rules or game_text(game.game, "world") or game.about or None
