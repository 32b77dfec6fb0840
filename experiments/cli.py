"""The command line. A command's module is imported only when it runs, so `--help` is instant."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"rapoa: {message}. See `{self.prog} --help`.\n")


def parser() -> Parser:
    top = Parser(prog="rapoa", description="Make LLM agents better by editing their prompts.", allow_abbrev=False)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def family(name: str, summary: str) -> Any:
        parent = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        return parent.add_subparsers(dest="action", required=True, metavar="ACTION")

    def command(name: str, summary: str, shared: bool = True, under: Any = commands) -> Any:
        add = under.add_parser(name, help=summary, description=summary, allow_abbrev=False).add_argument
        if shared:
            add("config", nargs="?", metavar="CONFIG", help="a YAML file, or quickstart, smoke, ...; flags override it")
            add("--env", help="a task such as crafter/default, or my_module:factory (default: babyai/goto)")
            add("--agent", help="spa (default), robust-cot, code, or my_module:Class")
            add("--prompts", help="the starting prompts: plain (default) or guided")
            add("--program", metavar="FILE", help="start from a saved agent instead")
            add("--model", help="a served id, provider/model, or a hub id or folder (default: the embedded model)")
            add("--api-base", action="append", metavar="URL", help="a server, or a file that lists some; repeatable")
            add("--workers", metavar="N", help="episodes played at once")
            add("--patience", metavar="SECONDS", help="how long to wait for a failing server (default: 180)")
            add("--set", action="append", metavar="KEY=VALUE", help="any other setting; repeatable")
            add("--json", action="store_true", help="print one JSON object; progress goes to standard error")
        return add

    optimize = command("optimize", "Compile an agent, then evaluate start and result on fresh seeds.")
    optimize("--optimizer", help="rapoa (default), or DSPy's gepa, mipro, simba, copro or bootstrap")
    evaluate = command("evaluate", "Play a starting agent, or a saved one, on fresh seeds.")
    evaluate("--gif", nargs="?", const="", metavar="DIR", help="write a replay of each episode (default: OUT/gifs)")
    compare = command("compare", "Run optimizers side by side, on the same agent, seeds and budget.")
    compare(
        "--optimizers", metavar="NAMES", help="of rapoa,rapoa-paper,gepa,mipro,simba,copro,bootstrap (default: all)"
    )
    sweep = command("sweep", "Search for the best threshold, and other settings, with Optuna.")
    sweep("--trials", metavar="N", help="how many the study should have in all (default: 8, or the whole grid)")
    sweep("--search", action="append", metavar="KEY=VALUES", help="a,b,c or LOW..HIGH (default: threshold=0..0.2)")
    sweep("--validation-seeds", metavar="SEEDS", help="the seeds that choose the best trial (default: 9000-9039)")
    campaign = command("campaign", "Run conditions x tasks x run seeds: spa_guided, balrog, ..., or your own file.")
    campaign("--gif", action="store_true", help="write a replay of each episode of the unoptimized agents")
    campaign("--transfer", action="store_true", default=None, help="also play each result on the other tasks")
    acon = family("acon", "Compress an agent's context, learn how, and distil the result.")
    acon_run = command("run", "Play an agent with compression, and measure its context.", under=acon)
    acon_optimize = command("optimize", "Learn the compressors' guidelines.", under=acon)
    for add in (acon_run, acon_optimize):
        add(
            "--compression",
            metavar="KIND",
            help="none, history (default), observation, both, fifo, retrieval or llmlingua",
        )
        add(
            "--threshold",
            dest="tokens",
            metavar="TOKENS",
            help="compress what is longer (default: history 4096, observations 1024)",
        )
    export = command("export", "Write the calls of the tasks that a teacher passed as training data.", False, acon)
    export("runs", nargs="+", metavar="RUN", help="the --out folders of `rapoa acon run`")
    export("--out", metavar="DIR", help="where compressor.jsonl and agent.jsonl go (default: the first RUN)")
    distill = command("distill", "Train a LoRA adapter on exported data.", False, acon)
    distill("data", metavar="FILE", help="compressor.jsonl or agent.jsonl")
    distill("--base", "--model", required=True, metavar="MODEL", help="the student: a hub id or folder")
    distill("--stack", metavar="ADAPTER", help="go on from this adapter")
    distill("--epochs", metavar="N", help="(default: 3)")
    distill("--out", metavar="DIR", help="the adapter's folder; the same command resumes (default: beside FILE)")
    distill("--set", action="append", metavar="KEY=VALUE", help="any other setting; repeatable")
    setup = command("setup", "Install AppWorld in an environment of its own, and download its data.", False, acon)
    for add in (compare, campaign):
        add("--run-seeds", metavar="SEEDS", help="one run for each (default: 0-2 in compare, 0 in a campaign)")
    for add in (compare, sweep, campaign):
        add("--jobs", type=int, metavar="N", help="jobs that run at once (default: 4, or what the cluster holds)")
        add("--ray", metavar="ADDRESS", help="run the jobs on this Ray cluster")
    for add in (optimize, sweep, campaign):
        add("--protocol", help="race (default) or paper")
    for add in (optimize, compare, sweep, campaign, acon_optimize):
        add("--cycles", metavar="N", help="the most rounds of proposals")
        add("--max-episodes", metavar="N", help="the most episodes that a search may play")
        add("--seed", metavar="N", help="the run's seed (default: 0)")
    for add in (optimize, evaluate, compare, sweep, campaign, acon_run, acon_optimize):
        add("--seeds", dest="test_seeds", metavar="SEEDS", help="the fresh seeds (default: 500-519)")
        add("--out", metavar="DIR", help="the run folder; the same command with the same folder resumes")
        add("--max-tokens", metavar="N", help="a cap on all the tokens of the run folder")
        add("--max-cost", metavar="DOLLARS", help="a cap on what the run folder costs")
        add("--max-minutes", metavar="N", help="start no model call after this time")
        add("--dry-run", action="store_true", help="estimate episodes, tokens, money and time, and play nothing")
    status = command("status", "Show the progress, cost and time left of runs.", shared=False)
    status("folder", nargs="?", metavar="DIR", help="a run's folder, or a campaign's name (default: those in runs/)")
    status("--watch", action="store_true", help="keep it up to date until nothing is running")
    report = command("report", "Draw figures and tables from the tracking store.", shared=False)
    report("groups", nargs="*", metavar="NAME", help="the names of run folders to cover (default: all runs)")
    report("--out", metavar="DIR", default="runs/report", help="where to write (default: runs/report)")
    for add in (status, report, export, distill, setup):
        add("--json", action="store_true", help="print one JSON object")
    command("check", "Test the environment, each role's model and the tracking store.")
    serve = command("serve", "Start vLLM, or the embedded model, as a server on 127.0.0.1.", shared=False)
    serve("--model", help="a hub id or folder (default: openai/gpt-oss-20b, or the embedded model's)")
    serve("--port", type=int, default=8000, help="(default: 8000)")
    serve("--lora", action="append", metavar="NAME=FOLDER", help="an adapter, served as the model NAME; repeatable")
    serve("--vllm", metavar="PROGRAM", help="use this installed vllm")
    serve("--vllm-args", metavar="FLAGS", help="more flags, as in --vllm-args='--max-model-len 65536'")
    serve("--embedded", action="store_true", help="serve the embedded model, which needs no GPU")
    ui = command("ui", "Open the MLflow UI on this project's store.", shared=False)
    ui("--port", type=int, default=5000, help="on 127.0.0.1 (default: 5000)")
    return top


def run(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    flags = {name: value for name, value in vars(parser().parse_args(argv)).items() if value is not None}
    from ..programs import BudgetSpent, Outage, SetupError
    from .terminal import BAD_INPUT, INTERRUPTED, OUTAGE, complain, show

    command, as_json = importlib.import_module(f".{flags.pop('command')}", __package__), flags.pop("json", False)
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints must not spoil the result
            result = command.run(flags)
        show(result, as_json)
    except (ValueError, OSError, SetupError) as error:
        return complain(error, BAD_INPUT)
    except (Outage, BudgetSpent) as error:
        return complain(error, OUTAGE)
    except KeyboardInterrupt as error:
        return complain(error, INTERRUPTED)
    return result.status


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run()
    if status > 2:  # it was stopped. Everything is saved, so do not wait for calls that may never return
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
