"""How a long job reports to its user, and learns that it was cancelled."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from PIL import Image

Preview = Callable[[], Image.Image]  # a function, so that a preview nobody watches costs nothing


class Progress:
    """The default shows no progress and is never cancelled. The command line and ComfyUI each override it."""

    def report(self, task: str, done: int, total: int, preview: Preview | None = None) -> None:
        self.check()

    def check(self) -> None:
        """Raises if the job has been cancelled."""

    def note(self, text: str) -> None:
        """Tells the user something that the result alone would not show."""
        logging.getLogger("kinemask").warning(text)

    def wait_for[T](self, job: Callable[[], T], meanwhile: Callable[[], None] | None = None) -> T:
        """Runs a call that blocks on the network, and stays open to cancelling."""
        result: Future[T] = Future()

        def work() -> None:
            try:
                result.set_result(job())
            except BaseException as error:
                result.set_exception(error)

        # Python joins a pool's threads at exit, so a cancelled command would hang. A daemon thread is dropped.
        threading.Thread(target=work, daemon=True).start()
        while not wait([result], timeout=0.2).done:
            (meanwhile or self.check)()
        return result.result()
