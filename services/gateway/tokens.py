"""The token that clients must show, on loopback too, since any web page can reach that."""

import secrets
from pathlib import Path

from headrace.errors import ConfigError
from headrace.network import read_secret


def find_token(kept_in: Path) -> tuple[str, str]:
    """The token, and a line that tells the user of it. One that is generated is kept, so that clients can come back."""
    for variable in ("HEADRACE_TOKEN", "HEADRACE_SECRET"):
        if token := read_secret(variable):
            return token, f"The token is that in {variable}"
    try:
        kept_in.parent.mkdir(parents=True, exist_ok=True)
        kept_in.touch(mode=0o600)
        if not (token := kept_in.read_text(encoding="utf-8-sig").strip()):
            kept_in.write_text(token := secrets.token_hex(16))
    except OSError as error:
        raise ConfigError(f"cannot keep a token in {kept_in}: {error.strerror}; set HEADRACE_TOKEN") from None
    return token, f"Token: {token}"
