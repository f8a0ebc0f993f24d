"""The errors that users see."""


class ConfigError(ValueError):
    """The config, the environment or the run's folder cannot work. The message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(line.strip() for line in message.splitlines()))


class InUse(ConfigError):
    """Another process holds a lock on the run's folder."""


class RunFailed(RuntimeError):
    """Training started and could not go on."""


class StoreDown(RunFailed):
    """Redis does not answer. Services wait for it to come back."""


class Superseded(RunFailed):
    """A service was silent for so long that another has its index. It can start again under a new one."""
