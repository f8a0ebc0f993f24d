"""A run without its replay, as a tar stream. It may be packed while it trains."""

import io
import tarfile
import time
from pathlib import Path
from typing import IO

from headrace.config.files import to_yaml
from headrace.config.gateway import GatewaySettings
from headrace.config.schema import NetworkSettings
from headrace.runs.folder import RunFolder
from headrace.runs.status import saved_state


def write_archive(folder: RunFolder, stream: IO[bytes]) -> None:
    """Files are replaced whole or only grow, so one read of each gives a run that opens."""
    config = folder.config()
    # The copy is for another machine, where these addresses mean nothing.
    network = NetworkSettings(max_message_bytes=config.network.max_message_bytes)
    log = config.log.model_copy(update={"metrics_port": 0})
    elsewhere = config.model_copy(update={"store": None, "network": network, "gateway": GatewaySettings(), "log": log})
    _, is_finished = saved_state(folder, config)
    root = Path(config.run_name if not Path(config.run_name).is_absolute() else folder.path.name)
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        runs = dict.fromkeys([folder.path, *(agent.out for agent in config.agents())])
        for path in (path for run in runs for path in RunFolder(run).results()):
            if path.name == folder.summary_path.name and not is_finished:  # it is from before an extension
                continue
            try:
                content = to_yaml(elsewhere.portable()) if path == folder.config_path else path.read_bytes()
            except FileNotFoundError:  # not written yet, or just pruned
                continue
            member = tarfile.TarInfo(str(root / path.relative_to(folder.path)))
            member.size, member.mtime = len(content), int(time.time())
            archive.addfile(member, io.BytesIO(content))
