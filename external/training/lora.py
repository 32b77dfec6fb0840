"""Trains a LoRA adapter on exported conversations, with TRL and PEFT. Its checkpoints hold no pickle that is read."""

import hashlib
import json
import logging
import math
import random
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ...envs.errors import BadInput
from ...envs.extras import require
from ...programs.runtime.digest import digest
from ..files import read_record, write_record
from ..lm.adapters import WEIGHTS, base_of, chat_text, load_base
from ..tracking.track import claimed

FORMAT = 1  # of training.json
STATE = "optimizer.safetensors"
IGNORED = -100  # as a label
Row = dict[str, Any]


class Training(BaseModel, extra="forbid", frozen=True):
    base: str
    stack: str | None = None  # an adapter to go on from
    rank: int = Field(default=16, ge=1, le=512)
    alpha: int = Field(default=32, ge=1)
    learning_rate: float = Field(default=1e-4, gt=0)
    epochs: int = Field(default=3, ge=1)
    batch_size: int = Field(default=4, ge=1)
    max_length: int = Field(default=10_000, ge=16)  # tokens
    held_out: float = Field(default=0.1, gt=0, lt=1)  # the share of the tasks
    checkpoint_steps: int = Field(default=20, ge=1)
    seed: int = 0


def labelled(tokenizer: Any, row: Row) -> dict[str, list[int]]:
    """Only the replies that `metadata.targets` lists are labelled; without that, all are."""
    messages = row["messages"]
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    text = chat_text(tokenizer, messages, prompting=False)
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    spans, after, targets = [], 0, (row.get("metadata") or {}).get("targets", replies)
    for at, message in enumerate(messages):
        content = message["content"].strip()
        if (begin := text.find(content, after)) >= 0:
            after = begin + len(content)
            spans += [(begin, after)] * (at in targets)
    # `start <= end` takes in the token that ends the turn.
    wanted = [any(stop > begin and start <= end for begin, end in spans) for start, stop in encoded["offset_mapping"]]
    ids = encoded["input_ids"]
    return {"input_ids": ids, "labels": [token if keep else IGNORED for token, keep in zip(ids, wanted, strict=True)]}


def train(
    rows: Sequence[Row], training: Training, out: Path, report: Callable[[int, int, float], None]
) -> dict[str, Any]:
    """Writes the adapter to `out`, going on from its last checkpoint. `report` gets each held-out loss, with the step
    and the number of steps."""
    tasks = tasks_of(rows)
    if len(tasks) < 2:
        raise BadInput("Training needs rows of 2 tasks or more, since some are held out.")
    held = set(
        random.Random(training.seed).sample(tasks, min(len(tasks) - 1, math.ceil(training.held_out * len(tasks))))
    )
    stacked = training.stack and Path(training.stack).expanduser()
    if stacked:
        base_of(stacked, training.base)
    about = training.model_dump(exclude={"checkpoint_steps"}) | {"data": digest(rows)}
    about["stack"] = stacked and hashlib.sha256((stacked / WEIGHTS).read_bytes()).hexdigest()
    with claimed(out):
        if (record := out / "training.json").exists():
            stored = read_record(record, FORMAT, "settings", "result")
            if changed := [name for name, value in stored["settings"].items() if about.get(name) != value]:
                raise BadInput(
                    f"{out} holds a training with another {changed[0]}. Restore it, or choose another --out."
                )
            if stored["result"]:
                return stored["result"]
        elif (out / WEIGHTS).exists():
            raise BadInput(f"{out} holds an adapter already. Choose another --out.")
        model, tokenizer = load_base(training.base)
        parts = [
            [labelled(tokenizer, row) for at, row in enumerate(rows) if (_task(row, at) in held) == side]
            for side in (False, True)
        ]
        fitting = [
            [row for row in part if len(row["labels"]) <= training.max_length and set(row["labels"]) != {IGNORED}]
            for part in parts
        ]
        if not all(fitting):
            raise BadInput(f"Too few rows have a reply within max_length ({training.max_length} tokens).")
        if dropped := len(rows) - sum(map(len, fitting)):
            logging.getLogger("rapoa").warning(
                "%d rows are longer than max_length or have no reply, and are left out.", dropped
            )
        write_record(record, FORMAT, {"settings": about, "result": None})
        losses = _fit(model, tokenizer, fitting, training, out, report)
        result = {
            "adapter": str(out),
            "base": training.base,
            "rows": len(fitting[0]),
            "held_out_rows": len(fitting[1]),
            "held_out_loss": losses,
        }
        write_record(record, FORMAT, {"settings": about, "result": result})
        shutil.rmtree(out / "checkpoints", ignore_errors=True)
    return result


def tasks_of(rows: Sequence[Row]) -> list[str]:
    return sorted({_task(row, at) for at, row in enumerate(rows)})


def _task(row: Row, at: int) -> str:
    return str((row.get("metadata") or {}).get("task", at))


def _fit(
    model: Any, tokenizer: Any, parts: Any, training: Training, out: Path, report: Callable[[int, int, float], None]
) -> list[float]:
    """The held-out loss before the first step and after each epoch."""
    trl, peft, datasets, transformers = (
        require(name, "training") for name in ("trl", "peft", "datasets", "transformers")
    )
    datasets.disable_progress_bars()
    transformers.set_seed(training.seed)
    if training.stack:
        model = peft.PeftModel.from_pretrained(model, Path(training.stack).expanduser(), is_trainable=True)
    else:
        lora = peft.LoraConfig(
            r=training.rank,
            lora_alpha=training.alpha,
            lora_dropout=0,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
        )
        model = peft.get_peft_model(model, lora)
    torch, cuda = require("torch", "training"), model.device.type == "cuda"
    settings = trl.SFTConfig(
        output_dir=str(out / "checkpoints"),
        num_train_epochs=training.epochs,
        learning_rate=training.learning_rate,
        per_device_train_batch_size=1,  # so that a long row needs no padded neighbours in memory
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=training.batch_size,
        warmup_steps=0.05,
        weight_decay=0.01,
        max_length=None,
        save_steps=training.checkpoint_steps,
        save_total_limit=2,
        bf16="bfloat16" in str(model.dtype) if cuda else torch.cpu.get_capabilities().get("avx512_bf16", False),
        use_cpu=not cuda,
        activation_checkpointing=cuda,
        seed=training.seed,
        report_to="none",
        disable_tqdm=True,
        dataset_kwargs={"skip_prepare_dataset": True},
    )

    class Reporter(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_evaluate = float(state.epoch).is_integer()  # before any checkpoint, which then has the loss

        def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
            report(state.global_step, state.max_steps, metrics["eval_loss"])

    train_rows, held_rows = map(datasets.Dataset.from_list, parts)
    trainer = _trainer(trl.SFTTrainer)(
        model,
        settings,
        train_dataset=train_rows,
        eval_dataset=held_rows,
        processing_class=tokenizer,
        callbacks=[Reporter()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    first = trainer.evaluate()["eval_loss"]
    whole = [path.parent for path in (out / "checkpoints").glob("checkpoint-*/trainer_state.json") if _parses(path)]
    latest = max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)
    trainer.train(resume_from_checkpoint=latest and str(latest))
    model.save_pretrained(out)
    return [
        first,
        *{
            entry["step"]: entry["eval_loss"]
            for entry in trainer.state.log_history
            if "eval_loss" in entry and entry["step"]
        }.values(),
    ]


def _parses(path: Path) -> bool:
    """A checkpoint's state is its last file, so one that was cut off has none, or half of one."""
    try:
        return bool(json.loads(path.read_bytes()))
    except ValueError:
        return False


def _trainer(trainer: Any) -> Any:
    """A trainer whose optimizer is stored as safetensors. There is no dropout, so no random state needs storing."""
    files = require("safetensors.torch", "training")

    class Trainer(trainer):
        def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
            state = self.optimizer.state_dict()
            tensors = {f"{at}.{name}": value for at, values in state["state"].items() for name, value in values.items()}
            files.save_file(tensors, Path(output_dir, STATE))
            Path(output_dir, "schedule.json").write_text(
                json.dumps([state["param_groups"], self.lr_scheduler.state_dict()])
            )

        def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
            if checkpoint:
                state: dict[int, dict[str, Any]] = {}
                for key, value in files.load_file(Path(checkpoint, STATE)).items():
                    state.setdefault(int(key.partition(".")[0]), {})[key.partition(".")[2]] = value
                groups, schedule = json.loads(Path(checkpoint, "schedule.json").read_bytes())
                self.optimizer.load_state_dict({"state": state, "param_groups": groups})
                self.lr_scheduler.load_state_dict(schedule)

        def _send_telemetry(self) -> None: ...

        def _save_rng_state(self, output_dir: str) -> None: ...

        def _load_rng_state(self, checkpoint: str | None) -> None: ...

    return Trainer
