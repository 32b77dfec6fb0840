"""`rapoa acon setup`."""

from typing import Any

from ....external.bridges.appworld import install
from ....external.bridges.appworld.server import can_isolate
from ...config.sources import load_dotenv
from ...display.terminal import Output, errors, plain


def setup(flags: dict[str, Any]) -> Output:
    load_dotenv()
    errors.print(plain(f"Installing AppWorld in {install.home()}, and downloading its data."))
    install.install()
    data = {"root": str(install.root()), "downloaded": install.download(), "isolated": can_isolate()}
    return Output(data, [plain(f"Ready, with the data in {data['root']}. Try `rapoa acon run --env appworld/dev`.")])
