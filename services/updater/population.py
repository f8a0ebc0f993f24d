"""What a population has beyond its agents' own runs: the shared group, and one run that sums them up."""

import time
from collections import defaultdict
from functools import partial
from itertools import product
from statistics import fmean

from headrace.config.schema import Config
from headrace.envs.drivers import probe_spaces
from headrace.groups import save_portable_group
from headrace.runs.folder import Row, RunFolder
from headrace.runs.progress import milestones_reached, read_progress
from headrace.runs.status import least_of
from headrace.runs.summary import Summary, returns_among
from headrace.runtime import Runtime
from headrace.services.updater.agent import Agent
from headrace.services.updater.journal import Journal
from headrace.services.updater.pool import Pool
from headrace.spaces import Spaces
from headrace.store.records import Control

RETURNS = ("episode_return", "eval_return")


def sum_up(config: Config, rows: dict[int, Row], earlier: dict[int, Row] | None = None) -> Row:
    """From a row of each agent: the means, and the returns by env and by agent.

    An agent with no return in its row counts with an `earlier` one, or the mix of envs would change from row to row.
    """
    ids, agents = [env.id for env in config.agent_envs], range(len(config.agent_envs))
    teams, first = {"": agents}, 0
    for member in config.population:
        team = agents[first : (first := first + member.agents)]
        teams[f"/{member.env.id}" + f" (from agent {team[0]})" * (ids.count(member.env.id) > len(team))] = team
    teams |= {f"/agent-{agent}": agents[agent : agent + 1] for agent in agents}
    names = dict.fromkeys(name for row in rows.values() for name in row if name not in RETURNS)
    means = {name: fmean(row[name] for row in rows.values() if name in row) for name in names}
    for name, (suffix, agents) in product(RETURNS, teams.items()):
        known = [(earlier or {}).get(agent, {}) | rows.get(agent, {}) for agent in agents]
        if any(name in rows.get(agent, {}) for agent in agents) and all(name in row for row in known):
            means[name + suffix] = fmean(row[name] for row in known)
    return means


class Population:
    def __init__(self, runtime: Runtime, spaces: Spaces | None) -> None:
        self._runtime, self._config = runtime, runtime.config
        self._folder = RunFolder(self._config.out)
        runtime.on_close(self._folder.lock("updater").close)
        self._incarnation = self._folder.begin(self._config, spaces or probe_spaces(self._config.env)).incarnation
        self._rows: dict[int, dict[int, Row]] = defaultdict(dict)  # by step and agent
        self._earlier: dict[int, Row] = defaultdict(dict)  # by agent
        self._latest: Row = {}
        self._control: Control | None = None
        self._saved_at = time.monotonic()

    def gather(self, agents: list[Agent]) -> None:
        config, self._agents = self._config, agents
        self._journal = Journal(self._folder, agents[0].updater.model.algorithm.reports, self._incarnation)
        self._written = [int(agent.recorder.journal.last_row.get("env_steps", 0)) for agent in agents]
        for number, (agent, own) in enumerate(zip(agents, config.agents(), strict=True)):
            for cells in read_progress(RunFolder(own.out))[1]:  # the others may not have come as far before a stop
                if (env_steps := int(cells.pop("env_steps"))) > int(self._journal.last_row.get("env_steps", 0)):
                    self._add(number, env_steps, {name: float(cell) for name, cell in cells.items() if cell})
            agent.recorder.journal.on_write = partial(self._add, number)
        if name := config.algo.shared_group:
            Pool([agent.updater.all_optimizers[name] for agent in agents])
        self._runtime.on_close(self._close)

    def publish(self, controls: list[Control]) -> None:
        self._write_rows()
        finished = all(control.finished for control in controls)
        if finished and not (self._control and self._control.finished):
            self._finish()
        if time.monotonic() - self._saved_at > self._config.log.checkpoint_seconds:
            self._save()
        counts = ("env_steps", "updates", "trained_steps", "finishing")
        least = {name: min(getattr(control, name) for control in controls) for name in counts}
        control = controls[0].model_copy(update=least | {"finished": finished, "latest": dict(self._latest)})
        if control != self._control:
            self._runtime.board.publish(control)
            self._control = control

    def _add(self, agent: int, env_steps: int, row: Row) -> None:
        """Agents end at somewhat different steps, but in one row. Where they ended before an extension is left out."""
        config = self._config
        if env_steps >= config.last_step() or not env_steps % config.log.every or not env_steps % config.eval.every:
            self._rows[min(env_steps, config.last_step())][agent] = row
        self._written[agent] = max(self._written[agent], env_steps)

    def _write_rows(self) -> None:
        for env_steps in sorted(step for step in self._rows if step <= min(self._written)):
            rows = self._rows.pop(env_steps)
            means = sum_up(self._config, rows, self._earlier)
            self._journal.add(env_steps, means)
            self._latest |= means
            for agent, row in rows.items():
                self._earlier[agent] |= row
        self._journal.write()

    def _save(self) -> None:
        if self._config.algo.shared_group:
            save_portable_group(self._config, self._agents[0].updater.model, self._folder)
        self._saved_at = time.monotonic()

    def _finish(self) -> None:
        summaries = [summary for own in self._config.agents() if (summary := RunFolder(own.out).summary())]
        scores = sum_up(self._config, {agent: summary.scores() for agent, summary in enumerate(summaries)})
        least = least_of([agent.updater.counters for agent in self._agents])
        self._save()
        self._folder.write_summary(
            Summary(
                env_steps=least.env_steps,
                updates=least.updates,
                reapplied_updates=0,
                wall_seconds=max(summary.wall_seconds for summary in summaries),
                eval_return=scores.get("eval_return"),
                returns=returns_among(scores),
                best=None,
                milestones=milestones_reached(self._folder, self._config.eval.milestones),
            )
        )
        self._latest |= scores

    def _close(self) -> None:
        self._save()
        self._journal.close()
