"""Prints how many rows replay has, how many are distinct, and how many lack the step before them."""

import json
from pathlib import Path

from tallied import SCALE

from headrace.services.replay.ledger import StoredRows

stored = StoredRows(Path("runs/tallied/replay/agent-0/shard-0"))
rows = {tuple(row) for row in (stored.array("observation")[: stored.written] / SCALE).astype(int).tolist()}
print(json.dumps([stored.written, len(rows), sum(step > 0 and (env, step - 1) not in rows for env, step in rows)]))
