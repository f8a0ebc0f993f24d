"""What every service has around it: a loop, a heartbeat, an HTTP endpoint and a way to stop."""

from headrace.runtime.loop import Runtime
from headrace.runtime.pulse import Pulse, Stopped

__all__ = ["Pulse", "Runtime", "Stopped"]
