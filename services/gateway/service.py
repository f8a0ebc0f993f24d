"""The gateway service: lets clients join the one run that its config describes."""

import logging
import threading
from collections.abc import Sequence

from headrace.config.identity import changes
from headrace.config.projects import Request, continued_config
from headrace.errors import ConfigError
from headrace.network import LOOPBACK
from headrace.runs.folder import RunFolder
from headrace.runtime import Runtime, Stopped
from headrace.services.gateway.clients import Seat
from headrace.services.gateway.core import Gateway
from headrace.services.gateway.courier import Courier
from headrace.services.gateway.lines import Lines
from headrace.services.gateway.protocol import Refusal
from headrace.services.gateway.server import Joined, Server
from headrace.services.gateway.tokens import find_token
from headrace.wire.links import Link

log = logging.getLogger(__name__)

START_SECONDS = 15.0


class GatewayService:
    def __init__(self, runtime: Runtime, index: int | None, shards: Sequence[Link]) -> None:
        self._runtime, config = runtime, runtime.config
        self._started = threading.Event()
        token, about_token = find_token(RunFolder(config.out).token_path)
        runtime.on_close((lines := Lines()).close)
        server = Server(config.gateway, config.network.bind or LOOPBACK, token, self._admit, runtime.pulse)
        runtime.on_close(server.close)
        print(f"The gateway listens on {server.url}\n{about_token}", flush=True)
        runtime.claim(index)
        run = runtime.join_run()
        self._gateway = Gateway(config, run.spaces, lines.say)
        self._courier = Courier(runtime, self._gateway, run, shards)
        self._started.set()

    def tick(self) -> None:
        try:
            with self._runtime.pulse.seeing_through():
                self._courier.run()
                self._gateway.close("the gateway is stopping")
                self._courier.deliver()
        finally:
            if lost := self._gateway.outbox.steps:
                log.warning("%d steps that were answered have not reached replay", lost)
        raise Stopped

    def _admit(self, request: Request, _: Seat | None) -> Joined:
        """Whatever project it names."""
        if not self._started.wait(START_SECONDS):
            raise Refusal("busy", "the run's updater and replay have not started yet")
        config, advice = self._gateway.config, "this gateway's run follows its config file"
        if request.retrain:
            raise ConfigError(f"retrain: {advice}")
        for key, change in changes(config, continued_config(request, config, self._gateway.spaces)).items():
            raise ConfigError(f"{key}: cannot change ({change}), as {advice}")
        return Joined(self._gateway, *self._gateway.join(request.client))
