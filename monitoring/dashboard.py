"""Builds grafana/headrace.json from the types that Grafana generates from its schema. `make dashboard` runs it."""

import itertools
import json
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.common import ReduceDataOptions, VizLegendOptions
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as models

PATH = Path(__file__).parent / "grafana" / "headrace.json"
SOURCE = models.DataSourceRef(type_val="prometheus", uid="prometheus")


def of_run(metric: str, *matchers: str) -> str:
    return "headrace_" + metric + "{" + ", ".join(['run="$run"', *matchers]) + "}"


def rate(metric: str, *matchers: str) -> str:
    return f"rate({of_run(metric, *matchers)}[$__rate_interval])"


def figure(title: str, query: str, legend: str, width: int, shown: common.BigValueTextMode) -> stat.Panel:
    """Of this moment."""
    target = prometheus.Dataquery().ref_id("A").expr(query).legend_format(legend).instant()
    panel = stat.Panel().title(title).datasource(SOURCE).with_target(target).span(width).height(4).text_mode(shown)
    panel.color_mode(common.BigValueColorMode.NONE).graph_mode(common.BigValueGraphMode.NONE)
    return panel.reduce_options(ReduceDataOptions().calcs(["lastNotNull"]))


def curves(title: str, queries: dict[str, str], unit: str = "short", about: str = "") -> timeseries.Panel:
    """`queries` are by their legend."""
    panel = timeseries.Panel().title(title).description(about).datasource(SOURCE).unit(unit).span(8).height(8)
    panel.legend(VizLegendOptions().show_legend(True).placement(common.LegendPlacement.BOTTOM))
    for letter, (legend, query) in zip("ABCDEFGH", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend))
    return panel


def build() -> dashboard.Dashboard:
    text = common.BigValueTextMode
    alive = f"count by (role) ({of_run('service_info')}) or 0 * max by (role) ({of_run('services_needed')})"
    silence = 'label_replace(absent(%s), "verdict", "no updater is running", "", "")'
    bottleneck = f"max by (verdict) ({of_run('bottleneck')}) or {silence % of_run('bottleneck')}"
    progress = f"min({of_run('env_steps')}) / max({of_run('target_steps')})"
    losses = of_run("training", 'name=~".*loss"')
    others = of_run("training", 'name!~".*loss|multiplier|meta_gain|inner_step"')
    multiplier = of_run("training", 'name="multiplier"')
    greedy, meta = of_run("return", 'kind="eval"', 'agent!=""'), of_run("training", 'name=~"meta_.*|inner_step"')
    rows: dict[str, list[stat.Panel | timeseries.Panel]] = {
        "Now": [
            figure("Bottleneck", bottleneck, "{{verdict}}", 13, text.NAME),
            figure("Alive", alive, "{{role}}", 8, text.VALUE_AND_NAME).orientation(common.VizOrientation.VERTICAL),
            figure("Progress", progress, "steps", 3, text.VALUE).unit("percentunit"),
        ],
        "Is it learning?": [
            curves(
                "Return",
                {"{{kind}}": f"avg by (kind) ({of_run('return')})"},
                about="episode: while training, with exploration. eval: greedy.",
            ),
            curves("Losses", {"{{name}}": f"avg by (name) ({losses})"}),
            curves("Values and entropy", {"{{name}}": f"avg by (name) ({others})"}),
        ],
        "Is it safe? (empty if the env has no cost)": [
            curves(
                "Cost per episode",
                {"{{kind}}": f"max by (kind) ({of_run('cost')})"},
                about="episode: while training, with exploration. eval: greedy. limit: algo.cost_limit.",
            ),
            curves("Multiplier", {"λ, mean over states": f"max({multiplier})"}),
            curves("Episodes over the limit", {"greedy": f"max({of_run('over_limit')})"}, "percentunit"),
            curves("Cost paid in training", {"total": f"max({of_run('cost_paid')})"}),
            curves("Means of info", {"{{key}}": f"max by (key) ({of_run('eval_info')})"}, about="Those in eval.info."),
        ],
        "A population (empty in other runs)": [
            curves("Return by env", {"{{env}}": f"avg by (env) ({greedy})"}),
            curves("Return by agent", {"{{agent}} on {{env}}": f"max by (agent, env) ({greedy})"}),
            curves("Meta loss and gain", {"{{name}} on {{env}}": f"avg by (name, env) ({meta})"}),
        ],
        "How fast?": [
            curves(
                "Steps and updates per second",
                {
                    "env steps": f"sum({rate('replay_rows_added_total')})",
                    "updates": f"sum({rate('updates_applied_total')})",
                },
            ),
            curves(
                "Who waits for whom",
                {"{{role}} for {{waiting_for}}": f"avg by (role, waiting_for) ({rate('wait_seconds_total')})"},
                "percentunit",
            ),
            curves(
                "Replay fill",
                {"filled": f"sum({of_run('replay_size')}) / sum({of_run('replay_capacity')})"},
                "percentunit",
            ),
        ],
        "Do learners keep up with outside clients? (the last two need a gateway)": [
            curves("Updates owed", {"owed": f"max({of_run('updates_owed')})"}),
            curves("Updates per step, so far", {"ratio": f"max({of_run('update_ratio')})"}),
            curves(
                "Clients, and steps that wait for replay",
                {"clients": f"sum({of_run('gateway_clients')})", "steps": f"sum({of_run('gateway_queued_steps')})"},
            ),
            curves("Clients' errors per second", {"{{code}}": f"sum by (code) ({rate('gateway_errors_total')})"}),
        ],
        "Is it well?": [
            curves(
                "Staleness",
                {
                    "gradients, mean": f"sum({rate('staleness_sum')}) / sum({rate('staleness_count')})",
                    "samplers' policy, worst": f"max({of_run('sampler_policy_lag')})",
                },
                about="Updates made since the weights in use.",
            ),
            curves("Drops per second", {"{{reason}}": f"sum by (reason) ({rate('dropped_total')})"}),
            curves("Gradient norms", {"{{group}}": f"max by (group) ({of_run('gradient_norm')})"}),
            curves("Services alive", {"{{role}}": alive}),
            curves("CPU cores per process", {"{{role}}": f"avg by (role) ({rate('process_cpu_seconds_total')})"}),
            curves(
                "Memory per process",
                {"{{role}}": f"max by (role) ({of_run('process_resident_memory_bytes')})"},
                "bytes",
            ),
        ],
    }
    runs = dashboard.QueryVariable("run").label("Run").datasource(SOURCE)
    # The runs that were live at the end of the time range.
    runs.query("query_result(count by (run) (headrace_service_info))").regex('/run="(.*)"/')
    runs.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    board = dashboard.Dashboard("Headrace").uid("headrace").refresh("5s").time("now-15m", "now").with_variable(runs)
    board.tooltip(models.DashboardCursorSync.CROSSHAIR)
    ids = itertools.count(1)
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return board


def as_json() -> str:
    return json.dumps(build().build(), cls=JSONEncoder, sort_keys=True, indent=1) + "\n"


if __name__ == "__main__":
    PATH.write_text(as_json())
