"""Providers that LiteLLM reaches. It takes seconds to import, so that waits until one is named."""

from pathlib import Path
from typing import Any

from ...programs import SetupError
from .embedded import DEFAULT_MODEL

KEYLESS = ("lm_studio", "hosted_vllm", "llamafile")  # the user's own servers
# LiteLLM refuses these unless its table lists them for the model. A server that speaks OpenAI's protocol can judge.
SERVERS_JUDGE = ("reasoning_effort", "thinking", "verbosity", "frequency_penalty", "presence_penalty", "seed")


def is_hosted(model: str) -> bool:
    provider = model.partition("/")[0]
    if model == DEFAULT_MODEL or provider in (model, "embedded") or Path(model).expanduser().is_dir():
        return False
    import litellm

    return provider in litellm.provider_list


def hosted_settings(model: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as LiteLLM needs them, once it is sure that there is a key."""
    import litellm
    from litellm.constants import openai_compatible_providers

    litellm.suppress_debug_info = True
    provider, _, name = model.partition("/")
    missing = [] if "api_key" in settings else litellm.validate_environment(model)["missing_keys"]
    if missing := [each for each in missing if not (provider in KEYLESS and each.endswith("_KEY"))]:
        raise SetupError(
            f"{model} is a hosted model and needs {' and '.join(missing)}; set that in the environment. "
            "If your own server has it, give its address (--api-base)."
        )
    if provider in ("openai", "azure", "openrouter", *openai_compatible_providers):
        known = litellm.get_supported_openai_params(name, provider) or ()
        if unlisted := [each for each in SERVERS_JUDGE if each in settings and each not in known]:
            moved = {each: settings.pop(each) for each in unlisted}
            settings["extra_body"] = moved | settings.get("extra_body", {})
    return settings
