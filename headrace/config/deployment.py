"""What a deployment tells its containers, so that the config file can be the one that trains on a laptop."""

import os
from pathlib import Path

from headrace.config.loading import Overrides, load_config
from headrace.config.schema import Config
from headrace.errors import ConfigError

VARIABLES = {
    "HEADRACE_NAME": "name",
    "HEADRACE_STORE": "store",
    "HEADRACE_BIND": "network.bind",
    "HEADRACE_ADVERTISE": "network.advertise",
    "HEADRACE_DATA_PORT": "network.port",
    "HEADRACE_METRICS_PORT": "log.metrics_port",
    "HEADRACE_SHARDS": "topology.shards",
}


def load_service_config(path: Path | None, overrides: Overrides = ()) -> Config:
    """Without a path it is the file in HEADRACE_CONFIG. The run then lies in runs/, by default under that name."""
    default_name = None
    if path is None:
        if not os.environ.get("HEADRACE_CONFIG"):
            raise ConfigError("name a config file or a run, or set HEADRACE_CONFIG")
        path = Path(os.environ["HEADRACE_CONFIG"])
        default_name = path.stem
        # The laptop's folder is not on the container's volume, and here no other learner shares our cores.
        overrides = [("out", None), ("topology.learners", 1), *overrides]
    variables = [(key, value) for variable, key in VARIABLES.items() if (value := os.environ.get(variable))]
    config = load_config(path, [*variables, *overrides], probe=None, default_name=default_name)
    topology: dict[str, object] = {"mode": "sync"} if config.topology.mode == "single" else {}  # the same update
    if default_name and config.population:  # their number is not known, so each sampler serves all agents
        topology["samplers"] = 1
    return config.model_copy(update={"topology": config.topology.model_copy(update=topology)})
