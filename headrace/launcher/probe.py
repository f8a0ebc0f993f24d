"""Reads an env's spaces as the services will see them, whatever the caller has imported or registered before."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from headrace.config.files import read_yaml, to_yaml
from headrace.config.schema import EnvSettings
from headrace.envs.drivers import probe_spaces
from headrace.errors import ConfigError
from headrace.launcher.interpreter import fresh_interpreter
from headrace.spaces import Spaces


def probe_afresh(env: EnvSettings) -> Spaces:
    with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
        question, answer = Path(folder, "question"), Path(folder, "answer")
        question.write_bytes(to_yaml(env.model_dump()))
        command = fresh_interpreter("headrace.launcher.probe", question, answer)
        child = subprocess.run(**command, capture_output=True, text=True, errors="replace")
        if not answer.exists():
            raise ConfigError(f"env: making {env.id} ended the process ({child.returncode}): {child.stderr[-500:]}")
        result = json.loads(answer.read_bytes())
    if "error" in result:
        raise ConfigError(result["error"])
    return Spaces.model_validate(result)


def answer_question(question: Path, answer: Path) -> None:
    try:
        result = probe_spaces(EnvSettings.model_validate(read_yaml(question))).model_dump(mode="json")
    except ConfigError as error:
        result = {"error": str(error)}
    answer.write_text(json.dumps(result))


if __name__ == "__main__":
    answer_question(*map(Path, sys.argv[1:]))
