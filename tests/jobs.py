"""Functions run in processes of their own, which can be killed. They start quickly, as torch is imported once."""

import contextlib
import multiprocessing
import os
import socket
import time

import psutil
import torch

from vidbench.training import launcher

CONTEXT = multiprocessing.get_context("forkserver")
METHODS = ("vctn", "localizer", "mivc", "masked_transformer")
CONTEXT.set_forkserver_preload(
    ["pytest", "torch._dynamo", "vidbench.features.extract", *(f"vidbench.methods.{name}.train" for name in METHODS)]
)
PATIENCE = 300  # seconds


def _report(pipe, function, arguments, options):
    torch.set_num_threads(1)  # with no threads, this process can fork in its turn
    multiprocessing.set_start_method("fork", force=True)
    launcher.START_METHOD = "fork"
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
    try:
        pipe.send((function(*arguments, **options), None))
    except BaseException as error:
        pipe.send((None, error))
        raise


class Job:
    """A call to `function`, which starts at once."""

    def __init__(self, function, *arguments, **options):
        self.pipe, theirs = CONTEXT.Pipe(duplex=False)
        self.process = CONTEXT.Process(target=_report, args=(theirs, function, arguments, options))
        self.process.start()
        self.status = psutil.Process(self.process.pid)
        theirs.close()

    def result(self):
        """What the function returned. What it raised is raised here."""
        if not self.pipe.poll(PATIENCE):
            self.kill()
            raise TimeoutError("The job hangs.")
        value, error = self.pipe.recv()
        self.process.join()
        if error:
            raise error
        return value

    def kill(self):
        """Send SIGKILL, and return whether the job was still at work."""
        at_work = not self.pipe.poll()
        self.process.kill()
        self.process.join()
        return at_work

    def cpu_seconds(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return sum(self.status.cpu_times()[:2])
        return float("inf")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.003)


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
