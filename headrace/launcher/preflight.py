"""What `check` reports before any training, and what `train` refuses or warns of."""

import logging
import shutil
from collections.abc import Sequence

from headrace.config.loading import check_spaces
from headrace.config.schema import POPULATION, Config, EnvSettings, ReplaySettings
from headrace.config.section import suggestion
from headrace.envs.costs import Costs
from headrace.envs.examination import Examination, Finding
from headrace.errors import ConfigError
from headrace.runs.folder import RunFolder
from headrace.spaces import Spaces, row_bytes
from headrace.system import memory_bytes

log = logging.getLogger(__name__)


def replay_bytes(config: Config, spaces: Spaces, rows: int) -> int:
    links = 4 + 4 * (spaces.observation.frames > 1) + 8 * config.algo.learns_from_queue
    return rows * (row_bytes(config.stored_layout(spaces)) + links + 4 * config.replay.prioritized)


def describe_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


class Preflight:
    def __init__(self, thorough: bool = False) -> None:
        self._thorough = thorough

    def probe(self, env: EnvSettings, timeout: float) -> Spaces:
        from headrace.launcher.probe import examine_afresh  # also run as a script, so importing us must not import it

        self.examination = (
            examine_afresh(env, self._thorough, timeout)
            if env.id
            else Examination(spaces=env.described_spaces, summary="its clients run the env", findings=[])
        )
        return self.examination.spaces

    def findings(self, config: Config, others: Sequence[Config] = ()) -> list[Finding]:
        """`others` are for further seeds, whose replays need the disk too."""
        of_envs, spaces = self._uncured(config), self.examination.spaces
        by_env = {config.env.model_dump_json(): spaces}
        agents = [agent for each in (config, *others) for agent in each.agents()]
        for agent in agents:  # a population has further envs
            if (env := agent.env.model_dump_json()) not in by_env:
                by_env[env], found = self._of_member(agent)
                of_envs += found
        room = _room([(agent, by_env[agent.env.model_dump_json()]) for agent in agents])
        return of_envs + _ignored(config, spaces) + self._of_keys(config) + self._of_eval_env(config) + room

    def clear(self, config: Config, *others: Config) -> None:
        """For training."""
        findings = self.findings(config, others)
        for finding in findings:
            if finding.is_error:
                raise ConfigError(finding.text)
        for finding in findings:
            log.warning("Warning: %s", finding.text)

    def _of_member(self, agent: Config) -> tuple[Spaces, list[Finding]]:
        other = Preflight(self._thorough)
        spaces = other.probe(agent.env, agent.recovery.timeout)
        check_spaces(agent, spaces)
        named = [each.model_copy(update={"text": f"{agent.env.id}: {each.text}"}) for each in other._uncured(agent)]
        return spaces, named

    def _uncured(self, config: Config) -> list[Finding]:
        of_env = self.examination.findings
        return [f for f in of_env if not f.cured_by or getattr(config.preprocess, f.cured_by) == "none"]

    def _of_keys(self, config: Config) -> list[Finding]:
        """A key may be absent from a few steps for good reason, so it is doubted only where another is like it."""
        shown, cost = self.examination.info_keys, Costs(config).field
        wanted = dict.fromkeys(config.eval.info, "eval.info") | ({cost.key: "env.cost_key"} if cost.setting else {})
        findings = []
        for key in wanted.keys() - shown:
            usual = "did you mean cost?" if key == cost.key and "cost" in shown else "?"
            if (hint := suggestion(key, shown, otherwise=usual)) != "?":
                findings.append(Finding(text=f"{wanted[key]}: the env's info has shown no {key}; {hint}"))
        return findings

    def _of_eval_env(self, config: Config) -> list[Finding]:
        try:
            if config.eval.env and not self.examination.spaces.matches(
                Preflight().probe(config.eval.env, config.recovery.timeout)
            ):
                raise ConfigError("env: its spaces differ from those of the training env")
        except ConfigError as error:
            return [Finding(text=f"eval.{error}", is_error=True)]
        return []


def _ignored(config: Config, spaces: Spaces) -> list[Finding]:
    """No error, so that one file can serve several algorithms."""
    findings, usual = [], config.algo.usual(spaces.action.discrete)
    for key in config.algo.ignores:
        section, name = key.split(".")
        settings = getattr(config, section)
        if getattr(settings, name) != usual.get(key, type(settings).model_fields[name].default):
            findings.append(Finding(text=f"{key} has no effect on {config.algo.name}"))
    return findings


def _room(agents: list[tuple[Config, Spaces]]) -> list[Finding]:
    """The default capacity counts only as far as the run will fill it."""
    config, folders = agents[0][0], [RunFolder(each.out) for each, _ in agents]
    capacity = config.replay.capacity
    rows = min(capacity, config.last_step()) if capacity == ReplaySettings().capacity else capacity
    sizes = [replay_bytes(each, spaces, rows) for each, spaces in agents]
    needed = max(sizes)
    files = [file for folder in folders for shard in folder.shards() for file in folder.shard_path(shard).iterdir()]
    disk = next(path for path in (config.out, *config.out.parents) if path.exists())
    room = shutil.disk_usage(disk).free + sum(file.stat().st_blocks * 512 for file in files)
    need = f"replay.capacity: {rows:,} steps need {describe_bytes(needed)}"
    if sum(sizes) > room:
        noun = "agents" if config.out.parent.name == POPULATION else "seeds"
        each = f" for each of {len(agents)} {noun}" * (len(agents) > 1)
        return [Finding(text=f"{need}{each}, but the disk of {disk} has {describe_bytes(room)} free", is_error=True)]
    if needed > memory_bytes():
        return [Finding(text=f"{need}, more than the memory's {describe_bytes(memory_bytes())}, so sampling will slow")]
    return []
