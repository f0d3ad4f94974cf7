"""Reloads the served model when its file changes."""

import gc
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pusu.errors import PusuError
from pusu.formatting import escape_controls
from pusu.messages import CauseMessage, Message
from pusu.model.serialization import load_model
from pusu.translation import translate_message
from pusu.web.server.lease import FileLease
from pusu.web.server.service import PredictionService

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.25


class ModelReloader:
    """A request reads `service` once, so it is served entirely by the old model or entirely by the new one."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self.is_stale = False
        """Whether the file has changed and could not be loaded."""
        self._fingerprint = self._read_fingerprint()
        self.service = self._load_service()

    def _read_fingerprint(self) -> tuple[int, ...] | None:
        try:
            stat = self.path.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _load_service(self) -> PredictionService:
        lease = FileLease()
        service = PredictionService(load_model(self.path, lease.acquire))
        service.warm_up()
        self._lease = lease
        return service

    def reload_if_changed(self) -> None:
        # The fingerprint is read before the file, so a change during loading is detected by the next poll.
        if (fingerprint := self._read_fingerprint()) == self._fingerprint:
            if self._lease.has_waiting_writer:  # it proceeds once no request uses the mapped model
                with suppress(PusuError):
                    self.service = self._load_service()
                gc.collect()
            return
        self._fingerprint, name = fingerprint, escape_controls(str(self.path))
        try:
            self.service, self.is_stale = self._load_service(), False
        except Exception as error:  # no failure to load the new file invalidates the old model
            self.is_stale = True
            cause = CauseMessage(error) if isinstance(error, PusuError) else Message(t"{name} gave {error!r}")
            logger.warning(translate_message(t"Still serving the old model: {cause}."))
        else:
            row_count = f"{self.service.model.total_weight:,.0f}"
            logger.info(translate_message(t"Now serving the new {name}, which has learned {row_count} rows."))
        gc.collect()  # the old model's arrays are large, but too few to trigger a collection

    @contextmanager
    def watch_file(self) -> Iterator[None]:
        stopped = threading.Event()

        def poll_file() -> None:
            while not stopped.wait(_POLL_INTERVAL_SECONDS):
                self.reload_if_changed()

        threading.Thread(target=poll_file, name="pusu-reload", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
