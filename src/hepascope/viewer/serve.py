"""`hepascope view`: starting and stopping the server."""

import os
import secrets
import socket
import threading
from contextlib import suppress
from typing import Self

import uvicorn

from hepascope.errors import InputError
from hepascope.runtime.progress import say
from hepascope.steps.setup import Location
from hepascope.viewer.routes import build_app
from hepascope.viewer.session import Session

_LOOPBACK = "127.0.0.1"
_PORTS = range(20_000, 30_000)


class Viewer:
    """A running viewer. Its `address` holds the token, and so is all that is needed to see the study."""

    def __init__(self, study: Location, port: int | None) -> None:
        self._session = Session(study)
        # A study keeps its port, so the browser finds the outlines that a stopped viewer could not save.
        port = _PORTS[int(self._session.key, 16) % len(_PORTS)] if port is None else port
        if not 0 <= port < 2**16:
            raise InputError(f"--port {port} is not a port. Give one up to 65535, or 0 for any free one.")
        try:
            listener = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). If the viewer is running already, use "
                "its address; otherwise give another --port."
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each tile waits 40 ms for an ACK
        token = secrets.token_urlsafe(24)
        self.address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"
        options = {"log_config": None, "access_log": False, "lifespan": "off", "ws": "none", "proxy_headers": False}
        self._server = uvicorn.Server(uvicorn.Config(build_app(self._session, token), **options))  # type: ignore[arg-type]
        # In a thread, since a notebook's own event loop holds the main one.
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        while self._thread.is_alive():
            self._thread.join(0.5)  # on Windows, Ctrl+C does not end a wait without a limit

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._session.close()


def view(study: Location, *, port: int | None = None, wait: bool = True) -> Viewer:
    """Serve a study, or a folder of predictions, to this machine's browser until interrupted.

    Without `wait`, return at once; the viewer then runs until its `close()`.
    """
    viewer = Viewer(study, port)
    say(f"Open this address in a browser on this machine:\n  {viewer.address}")
    if wait:
        say("Press Ctrl+C to stop.")
        with viewer, suppress(KeyboardInterrupt):
            viewer.wait()
    return viewer
