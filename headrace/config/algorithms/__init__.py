"""One settings class per algorithm. They live apart from the algorithms so that checking a config needs no torch."""

from typing import get_type_hints

from headrace.config.algorithms.base import AlgoSettings as AlgoSettings
from headrace.config.algorithms.constrained import FacSettings, RacSettings, SacLagrangianSettings, SacShapedSettings
from headrace.config.algorithms.exploration import EpsilonSettings as EpsilonSettings
from headrace.config.algorithms.exploration import NoiseSettings as NoiseSettings
from headrace.config.algorithms.metagenrl import MetaGenRlSettings
from headrace.config.algorithms.mpg import MpgSettings
from headrace.config.algorithms.sequential import A3cSettings, AcerSettings
from headrace.config.algorithms.standard import DdpgSettings as DdpgSettings
from headrace.config.algorithms.standard import DqnSettings as DqnSettings
from headrace.config.algorithms.standard import SacSettings as SacSettings
from headrace.config.algorithms.standard import Td3Settings as Td3Settings
from headrace.config.algorithms.tabular import QLearningSettings
from headrace.config.section import suggestion
from headrace.errors import ConfigError
from headrace.imports import import_object

ALGORITHMS: dict[str, type[AlgoSettings]] = {
    "sac": SacSettings,
    "td3": Td3Settings,
    "ddpg": DdpgSettings,
    "dqn": DqnSettings,
    "sac-lagrangian": SacLagrangianSettings,
    "fac": FacSettings,
    "rac": RacSettings,
    "sac-shaped": SacShapedSettings,
    "mpg": MpgSettings,
    "acer": AcerSettings,
    "a3c": A3cSettings,
    "q-learning": QLearningSettings,
    "metagenrl": MetaGenRlSettings,
}


def settings_class(name: str) -> type[AlgoSettings]:
    """That of a user's own algorithm is the one that its constructor's `settings` is annotated with."""
    if name.lower() in ALGORITHMS:
        return ALGORITHMS[name.lower()]
    if ":" not in name:
        raise ValueError(f"unknown algorithm {name}; {suggestion(name, ALGORITHMS)}")
    try:
        algorithm = import_object(name, "algo")
    except ConfigError as error:
        raise ValueError(str(error).removeprefix("algo: ")) from error
    settings = get_type_hints(algorithm.__init__).get("settings")
    if not (isinstance(settings, type) and issubclass(settings, AlgoSettings) and hasattr(settings, "group_names")):
        raise ValueError(
            f"{name} should be an Algorithm, with its settings' class as the type of `settings` in __init__"
        )
    return settings


def default_algorithm(discrete_actions: bool) -> str:
    return "dqn" if discrete_actions else "sac"
