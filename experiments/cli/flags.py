"""Every command's flags. This imports nothing heavy."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

Add = Callable[..., Any]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"rapoa: {message}. See `{self.prog} --help`.\n")


def parser() -> Parser:
    top = Parser(prog="rapoa", description="Make LLM agents better without touching their weights.", allow_abbrev=False)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for declare in (_single, _batches, _acon, _arc, _tools):
        declare(commands)
    return top


def _command(under: Any, name: str, summary: str, *groups: Callable[[Add], None]) -> Add:
    add = under.add_parser(name, help=summary, description=summary, allow_abbrev=False).add_argument
    for group in groups:
        group(add)
    return add


def _family(commands: Any, name: str, summary: str) -> Any:
    parent = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    return parent.add_subparsers(dest="action", required=True, metavar="ACTION")


def _json(add: Add) -> None:
    add("--json", action="store_true", help="print one JSON object; progress goes to standard error")


def _models(add: Add) -> None:
    add("config", nargs="?", metavar="CONFIG", help="a YAML file, or quickstart, smoke, ...; flags override it")
    add("--program", metavar="FILE", help="start from a saved program")
    add("--model", help="a served id, provider/model, or a hub id or folder (default: the embedded model)")
    add("--api-base", action="append", metavar="URL", help="a server, or a file that lists some; repeatable")
    add("--workers", metavar="N", help="episodes played at once")
    add("--patience", metavar="SECONDS", help="how long to wait for a failing server (default: 180)")
    add("--set", action="append", metavar="KEY=VALUE", help="any other setting; repeatable")
    _json(add)


def _game(add: Add) -> None:
    add("--env", help="a task such as crafter/default, or my_module:factory (default: babyai/goto)")
    add("--agent", help="spa (default), robust-cot, chat, code, or a program of your own, as my_module:Class")
    add("--prompts", help="the starting prompts: plain (default) or guided")


def _data(add: Add) -> None:
    add("--dataset", metavar="FILE|NAME", help="CSV, JSON, JSONL, Parquet or a hub id, in place of --env")
    add("--test-dataset", metavar="FILE|NAME", help="(default: the data set's test split, or a fifth of the file)")
    add("--signature", metavar="TEXT", help='the columns that go in and come out, as in "ticket -> desk"')
    add("--instructions", metavar="TEXT", help="the starting prompt")
    add("--metric", metavar="MODULE:NAME", help="(default: exact match of the outputs, or a game's return)")


def _proposer(add: Add) -> None:
    add("--proposer", metavar="MODULE:NAME", help="a function of your own that writes RAPOA's edits")


def _dry_run(add: Add) -> None:
    add("--dry-run", action="store_true", help="estimate episodes, tokens, money and time, and play nothing")


def _folder(add: Add) -> None:
    add("--out", metavar="DIR", help="the run folder; the same command with the same folder resumes")
    add("--max-tokens", metavar="N", help="a cap on all the tokens of the run folder")
    add("--max-cost", metavar="DOLLARS", help="a cap on what the run folder costs")
    add("--max-minutes", metavar="N", help="start no model call after this time")


def _playing(add: Add) -> None:
    for group in (_models, _game, _folder):
        group(add)
    add("--seeds", dest="test_seeds", metavar="SEEDS", help="the fresh seeds (default: 500-519)")
    _dry_run(add)


def _search(add: Add) -> None:
    _playing(add)
    add("--cycles", metavar="N", help="the most rounds of proposals")
    add("--max-episodes", metavar="N", help="the most episodes that a search may play")
    add("--seed", metavar="N", help="the run's seed (default: 0)")


def _protocol(add: Add) -> None:
    add("--protocol", help="race (default) or paper")


def _optimizer(add: Add) -> None:
    add("--optimizer", help="rapoa (default), or DSPy's gepa, mipro, simba, copro, bootstrap or fewshot")


def _jobs(add: Add) -> None:
    add("--jobs", type=int, metavar="N", help="jobs that run at once (default: 4, or what the cluster holds)")
    add("--ray", metavar="ADDRESS", help="run the jobs on this Ray cluster")


def _single(commands: Any) -> None:
    summary = "Compile a program, then test start and result on fresh examples."
    _command(commands, "optimize", summary, _search, _data, _protocol, _proposer, _optimizer)
    add = _command(commands, "evaluate", "Test a starting program, or a saved one.", _playing, _data)
    add("--gif", nargs="?", const="", metavar="DIR", help="write a replay of each episode (default: OUT/gifs)")
    add = _command(commands, "export", "Print a result's prompts and demonstrations, for use without DSPy.", _json)
    add("source", metavar="RUN", help="a run's folder or name, or a saved program")
    add("--register", metavar="NAME", help="also store them in MLflow's prompt registry, as NAME.PREDICTOR")


def _batches(commands: Any) -> None:
    shared = _search, _data, _proposer, _jobs
    add = _command(commands, "compare", "Run optimizers side by side, on the same task and budget.", *shared)
    add("--optimizers", metavar="NAMES", help="of rapoa,rapoa-paper,gepa,mipro,simba,copro,bootstrap,fewshot")
    add("--run-seeds", metavar="SEEDS", help="one run of each optimizer for each (default: 0-2)")
    add("--episodes", metavar="N|all", help="with --dataset alone, which is `rapoa arc compare`: the budget")
    summary = "Search for the best threshold, and other settings, with Optuna."
    add = _command(commands, "sweep", summary, *shared, _protocol)
    add("--trials", metavar="N", help="how many the study should have in all (default: 8, or the whole grid)")
    add("--search", action="append", metavar="KEY=VALUES", help="a,b,c or LOW..HIGH (default: threshold=0..0.2)")
    add("--validation-seeds", metavar="SEEDS", help="the seeds that choose the best trial (default: 9000-9039)")
    summary = "Run conditions x tasks x run seeds: spa_guided, balrog, ..., or your own file."
    add = _command(commands, "campaign", summary, *shared, _protocol)
    add("--run-seeds", metavar="SEEDS", help="one run of each condition and task for each (default: 0)")
    add("--transfer", action="store_true", default=None, help="also play each result on the other tasks")
    add("--gif", action="store_true", help="write a replay of each episode of the unoptimized agents")


def _acon(commands: Any) -> None:
    def compression(add: Add) -> None:
        add(
            "--compression",
            metavar="KIND",
            help="none, history (default), observation, both, fifo, retrieval, llmlingua",
        )
        add("--threshold", dest="tokens", metavar="TOKENS", help="compress what is longer (default: 4096 and 1024)")

    acon = _family(commands, "acon", "Compress an agent's context, learn how, and distil the result.")
    _command(acon, "run", "Play an agent with compression, and measure its context.", _playing, compression)
    add = _command(acon, "optimize", "Learn the compressors' guidelines.", _search, compression)
    add("--from", dest="runs", nargs="+", metavar="RUN", help="also learn from these folders of `rapoa acon run`")
    _command(acon, "teach", "Play enough tasks to distil an agent, and export their calls.", _playing, compression)
    add = _command(acon, "export", "Write the calls of the tasks that a teacher passed as training data.", _json)
    add("runs", nargs="+", metavar="RUN", help="the --out folders of `rapoa acon run`")
    add("--out", metavar="DIR", help="where compressor.jsonl and agent.jsonl go (default: the first RUN)")
    add = _command(acon, "distill", "Train a LoRA adapter on exported data.", _json)
    add("data", metavar="FILE", help="compressor.jsonl or agent.jsonl")
    add("--base", "--model", required=True, metavar="MODEL", help="the student: a hub id or folder")
    add("--stack", metavar="ADAPTER", help="go on from this adapter")
    add("--epochs", metavar="N", help="(default: 3)")
    add("--out", metavar="DIR", help="the adapter's folder; the same command resumes (default: beside FILE)")
    add("--set", action="append", metavar="KEY=VALUE", help="any other setting; repeatable")
    _command(acon, "setup", "Install AppWorld in an environment of its own, and download its data.", _json)


def _arc(commands: Any) -> None:
    def questions(add: Add) -> None:
        _models(add)
        _folder(add)
        _dry_run(add)
        add(
            "--dataset",
            metavar="NAME|FILE",
            help="gsm8k (default), hotpotqa, drop, medqa, mmlu, aime25, gaia, a hub id or a file",
        )
        add("--embedder", metavar="MODEL", help="(default: sentence-transformers/all-MiniLM-L6-v2)")
        add("--tools", metavar="NAMES", help="of calculator,python,search,ocr, or none (default: the first two)")

    def training(add: Add) -> None:
        add("--test-dataset", metavar="NAME|FILE", help="(default: the data set's test split, or a fifth of the file)")
        add(
            "--episodes",
            metavar="N|all",
            help="of training; all is each question once (default: 600, or 2000 with ppo and grpo)",
        )
        add("--algorithm", help="thompson (default), ppo or grpo")
        add("--atoms", metavar="KIND|FILE", help="built-in (default), generated, none, or a JSON file of your own")
        add("--token-price", metavar="X", help="the score that a doubling of the tokens must earn (default: 0.03)")
        add("--mask", action=argparse.BooleanOptionalAction, help="rule out choices that have no effect (default: on)")
        add("--entropy-coef", metavar="X", help="(default: 0.05)")
        add("--tool-bonus", metavar="X", help="the reward for each tool call that works (default: 0.1)")
        add("--batch-size", metavar="N", help="episodes between two updates (default: 32)")
        add("--seed", metavar="N", help="the run's seed (default: 0)")

    arc = _family(commands, "arc", "Learn which workflow, tools, budget and prompts each question deserves.")
    _command(arc, "train", "Train the two policies, then test them.", questions, training)
    add = _command(arc, "evaluate", "Test a trained program, or one fixed workflow.", questions)
    add("--workflow", metavar="NAME", help="direct, reason, verify, routing, sectioning, voting, orchestrator, ...")
    add("--episodes", metavar="N|all", help="how many questions (default: all)")
    summary = "Set ARC beside fixed workflows, searches, a bandit, GEPA and MIPROv2."
    add = _command(arc, "compare", summary, questions, training, _jobs)
    add("--run-seeds", metavar="SEEDS", help="one run of each optimizer for each (default: 0)")
    add("--optimizers", metavar="NAMES", help="of arc,bandit,best-fixed,grid,greedy,gepa,mipro and the workflows")


def _tools(commands: Any) -> None:
    add = _command(commands, "status", "Show the progress, cost and time left of runs.", _json)
    add("folder", nargs="?", metavar="DIR", help="a run's folder, or a campaign's name (default: those in runs/)")
    add("--watch", action="store_true", help="keep it up to date until nothing is running")
    add = _command(commands, "report", "Draw figures and tables from the tracking store.", _json)
    add("groups", nargs="*", metavar="NAME", help="the names of run folders to cover (default: all runs)")
    add("--out", metavar="DIR", default="runs/report", help="where to write (default: runs/report)")
    summary = "Test the task, each role's model and the tracking store."
    _command(commands, "check", summary, _models, _game, _data, _protocol, _proposer, _optimizer)
    add = _command(commands, "serve", "Start vLLM, or the embedded model, as a server on 127.0.0.1.")
    add("--model", help="a hub id or folder (default: the adapters' base, openai/gpt-oss-20b, or the embedded model)")
    add("--port", type=int, default=8000, help="(default: 8000)")
    add("--lora", action="append", metavar="NAME=FOLDER", help="an adapter, served as the model NAME; repeatable")
    add("--vllm", metavar="PROGRAM", help="use this installed vllm")
    add("--vllm-args", metavar="FLAGS", help="more flags, as in --vllm-args='--max-model-len 65536'")
    add("--embedded", action="store_true", help="serve the embedded model, or the adapters, with no need for a GPU")
    add = _command(commands, "ui", "Open the MLflow UI on this project's store.")
    add("--port", type=int, default=5000, help="on 127.0.0.1 (default: 5000)")
