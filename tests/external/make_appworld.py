"""Run by AppWorld's own Python: makes a root with two tasks of ours, since its real ones cannot be redistributed."""

import json
import os
from datetime import datetime
from pathlib import Path

from appworld.apps import get_all_apps
from appworld.collections.api_docs import ApiDocCollection
from appworld.collections.models import ModelCollection

DATA, NOW = Path(os.environ["APPWORLD_ROOT"], "data"), datetime(2023, 5, 18, 12)
BOSS = {"first_name": "Ida", "last_name": "Moss", "email": "ida@example.com", "phone_number": "5550100"}
TITLES = {"note_1": "Milk", "note_2": "Bread"}
REQUIREMENT = "a note has the title"
EVALUATION = """
def evaluate(test, public_data, private_data, main_user, models, ground_truth_answer):
    with test({requirement!r}):
        assert [note.title for note in models.end.simple_note.Note.all()] == [{title!r}]
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


docs = ApiDocCollection.build(load_apps=tuple(get_all_apps(skip_admin=True)))
for app, apis in docs.items():
    write(DATA / f"api_docs/standard/{app}.json", {name: {**doc, "canary_string": ""} for name, doc in apis.items()})
(DATA / "base_dbs").mkdir(parents=True)
models = ModelCollection.load(to_db_home_path=str(DATA / "base_dbs"), load_apps=get_all_apps(), create_db=True)
person = BOSS | {"birthday": "1990-01-01", "sex": "female"}
models.admin.MainUser.create_save(**person)
models.supervisor.Supervisor.create_save(**person)
models.supervisor.Task.create_save(supervisor_id=1, instruction="Write a note.")
models.supervisor.AccountPassword.create_save(supervisor_id=1, account_name="simple_note", password="sesame")
user = {name: BOSS[name] for name in ("first_name", "last_name", "email")}
models.simple_note.User.create_save(**user, password="sesame", verified=True, created_at=NOW, last_logged_in=NOW)
for app in ("simple_note", "supervisor"):
    for doc in map(dict, docs[app].values()):
        models.api_docs.ApiDoc.create_save(app_name_=doc.pop("app_name"), **doc)

for task, title in TITLES.items():
    folder = DATA / "tasks" / task
    for app in get_all_apps():
        write(folder / f"dbs/{app}.jsonl", "")
    instruction = f'Make a note with the title "{title}" in Simple Note.'
    files = {
        "specs.json": {
            "instruction": instruction,
            "supervisor": BOSS,
            "datetime": NOW.isoformat(),
            "db_version": "0.1.0",
        },
        "ground_truth/metadata.json": {
            "mode": "minimal",
            "difficulty": 1,
            "num_apps": 1,
            "num_apis": 2,
            "num_solution_code_lines": 3,
        },
        "ground_truth/public_data.json": {},
        "ground_truth/private_data.json": {},
        "ground_truth/answer.json": "null",
        "ground_truth/test_data.json": [{"requirement": REQUIREMENT, "label": "no_op_fail"}],
        "ground_truth/evaluation.py": EVALUATION.format(requirement=REQUIREMENT, title=title),
    }
    for name, content in files.items():
        write(folder / name, content)
write(DATA / "datasets/train.txt", "\n".join(TITLES))
