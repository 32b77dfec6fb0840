PRAGMA user_version=1;
BEGIN TRANSACTION;
CREATE TABLE entries (key TEXT PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "entries" VALUES('id','0fe45e692d2d4ff48215679b03c1087e');
INSERT INTO "entries" VALUES('bd89b89308eaef9219689c96c0689182','{"model": "scripted", "message": {"role": "assistant", "parts": [{"type": "text", "text": "The blue ball is not in view."}]}, "finish_reason": "stop", "usage": {"input_tokens": 64, "output_tokens": 7, "total_tokens": 71}}');
INSERT INTO "entries" VALUES('3c0bd8110ec19a8812004de433acd47d','{"model": "scripted", "message": {"role": "assistant", "parts": [{"type": "text", "text": "PLAN: Reach the target.\nACTION: go forward"}]}, "finish_reason": "stop", "usage": {"input_tokens": 190, "output_tokens": 10, "total_tokens": 200}}');
INSERT INTO "entries" VALUES('5241cbb65b6dc526d2367739378e5b1f','{"requests": 2, "calls": 2, "tokens": 271, "trace": [], "trajectory": {"env": "babyai/goto", "seed": 500, "mission": "go to a blue ball", "steps": [{"scene": "a wall 1 step forward\na wall 3 steps left\na red ball 2 steps right", "action": "go forward", "pose": "(4, 6) facing south", "summary": "The blue ball is not in view.", "plan": "Reach the target.", "blocked": true}], "ending": "step_cap"}}');
COMMIT;
