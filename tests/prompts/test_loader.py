import pytest
from rapoa.envs import make
from rapoa.prompts import starting_prompt


@pytest.mark.parametrize("style", ["plain", "guided"])
def test_acting_prompts_list_every_action_and_name_no_other_module(style):
    for module in ("actor", "player"):
        assert all(action in starting_prompt("babyai", style, module) for action in make("babyai/goto").actions)
    assert "descriptor" not in starting_prompt("babyai", style, "actor")
    assert "actor" not in starting_prompt("babyai", style, "descriptor")


def test_an_unknown_style_names_the_known_ones():
    with pytest.raises(ValueError, match="plain, guided"):
        starting_prompt("babyai", "fancy", "actor")
