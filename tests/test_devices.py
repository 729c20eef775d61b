"""Several processes against one: on one machine, as two machines on loopback, and under torchrun."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import tiny
import torch
from jobs import PATIENCE, Job, has_ended, wait_until
from toy import Points, assert_same_training, train

from vidbench.core.errors import DataError, RunError, SettingsError
from vidbench.training import pulse
from vidbench.training.runs import Run
from vidbench.training.tensors import read_tensors, within

TESTS = Path(__file__).parent
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
TWO_STAGES = ("train", "second")


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return train(tmp_path_factory.mktemp("alone"))


@pytest.fixture
def port():
    """A free port, the next of which is free too."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, socket.socket() as second:
            number = first.getsockname()[1]
            with contextlib.suppress(OSError):
                second.bind(("127.0.0.1", number + 1))
                return number


def two_machines(folder, port, examples=None, second=None, **given):
    shared = {"machines": 2, "rendezvous": f"127.0.0.1:{port}", **given}
    return [
        Job(train, folder, examples, machine_rank=rank, **shared | own) for rank, own in enumerate([{}, second or {}])
    ]


def test_two_processes_in_small_pieces_take_the_steps_of_one(tmp_path, alone):
    assert_same_training(Job(train, tmp_path, devices=2, micro_batch=2, workers=1).result(), alone)


def first_gradients(trainer, folder, **given):
    """Adam's first moments after one step on all the examples, which are a tenth of the gradients."""
    torch.nn.modules.batchnorm._BatchNorm.forward = lambda norm, x: x
    run = tiny.train(trainer, folder, epochs=1, batch_size=1000, **given)
    [checkpoint] = run.path.glob("checkpoint/*")
    state = within(read_tensors(checkpoint)[0], "optimizer/")
    return {name: x.numpy() for name, x in state.items() if name.endswith("exp_avg")}, run.history[-1]["loss"]


@pytest.mark.parametrize(
    ("trainer", "given"),
    [
        ("vctn", {"objective": "infonce"}),
        ("vctn", {"objective": "byol"}),
        ("finetune", {}),
        *tiny.WITHOUT_CHANCE.items(),
    ],
)
def test_each_method_has_the_gradients_of_the_whole_batch(tmp_path, trainer, given):
    tiny.parameters(trainer)  # makes what both jobs read
    one, two = (Job(first_gradients, trainer, tmp_path / str(n), devices=n, **given).result() for n in (1, 2))
    largest = max(abs(gradient).max() for gradient in one[0].values())
    assert largest > 0 and two[1] == pytest.approx(one[1], rel=1e-5)
    torch.testing.assert_close(two[0], one[0], atol=2e-4 * largest, rtol=0)


def test_scst_on_two_devices_predicts_each_video_once(tmp_path):
    run = Job(tiny.train, "scst", tmp_path, devices=2).result()
    assert [row["stage"] for row in run.history] == ["train"] + ["scst"] * 5
    assert sorted(run.predictions) == run.splits["test"]


def fail_in_one(rank):
    if os.environ.get("RANK", str(rank)) == str(rank):
        raise DataError("a file has gone")


def test_a_run_resumes_on_other_numbers_of_devices(tmp_path, alone):
    for epoch, devices in [(1, 2), (2, 1)]:
        with pytest.raises(DataError, match=r"^a file has gone$"):
            Job(train, tmp_path, Points(partial(fail_in_one, 0), trouble_from=epoch), devices=devices).result()
        assert len(Run(tmp_path).history) == epoch
    assert_same_training(Job(train, tmp_path, devices=3).result(), alone)


def test_more_devices_than_examples_are_refused(tmp_path):
    with pytest.raises(SettingsError, match="Use fewer devices"):
        Job(train, tmp_path, devices=2, batch_size=1).result()


def stalled(folder):
    """A job on two devices that has saved its first epoch and hangs in the second, and its two processes."""
    job = Job(train, folder, Points(partial(time.sleep, PATIENCE)), devices=2)
    wait_until((folder / "history.jsonl").exists)
    return job, [child for child in job.status.children() if "resource_tracker" not in str(child.cmdline())]


@pytest.mark.parametrize(
    ("victim", "sent", "outcome"),
    [
        ("child", signal.SIGKILL, pytest.raises(RunError, match=r"(?s)SIGKILL.*all were stopped")),
        ("parent", signal.SIGINT, pytest.raises(KeyboardInterrupt)),
        ("parent", signal.SIGTERM, pytest.raises(RunError, match="stopped by SIGTERM")),
        ("parent", signal.SIGKILL, pytest.raises(EOFError)),
    ],
)
def test_the_end_of_one_process_is_the_end_of_all(tmp_path, alone, victim, sent, outcome):
    job, children = stalled(tmp_path)
    assert len(children) == 2
    (job.status if victim == "parent" else children[1]).send_signal(sent)
    with outcome:
        job.result()
    wait_until(lambda: all(map(has_ended, children)))
    assert_same_training(train(tmp_path), alone)


def test_one_machine_opens_no_port_to_the_network(tmp_path):
    job, children = stalled(tmp_path)
    sockets = [each for process in (job.status, *children) for each in process.net_connections()]
    job.kill()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} <= {"127.0.0.1", "::1"}


def handlers_around_training(folder):
    before = [signal.getsignal(each) for each in signal.Signals]
    train(folder, devices=2)
    return before == [signal.getsignal(each) for each in signal.Signals]


def test_launching_leaves_the_signal_handlers_as_they_were(tmp_path):
    assert Job(handlers_around_training, tmp_path).result()


def test_two_machines_resume_one_machines_run_through_two_stages(tmp_path, port):
    with pytest.raises(DataError):
        train(tmp_path / "run", Points(partial(fail_in_one, 0)))
    expected = train(tmp_path / "alone", stages=TWO_STAGES)
    for _ in ("resumed", "already finished"):
        for job in two_machines(tmp_path / "run", port, stages=TWO_STAGES, second={"devices": 2}):
            assert_same_training(job.result(), expected)


def test_a_failure_on_one_machine_ends_the_other(tmp_path, port):
    first, second = two_machines(tmp_path, port, Points(partial(fail_in_one, 1)))
    with pytest.raises(DataError, match="a file has gone"):
        second.result()
    with pytest.raises(RunError, match="all were stopped"):
        first.result()


def train_with_a_quick_pulse(*arguments, **given):
    pulse.BEAT_SECONDS = 0.05
    return train(*arguments, **given)


@pytest.mark.parametrize("vanishing", [0, 1])
def test_a_machine_that_vanishes_ends_the_other(tmp_path, port, vanishing):
    shared = {"examples": Points(partial(time.sleep, PATIENCE)), "machines": 2, "rendezvous": f"127.0.0.1:{port}"}
    jobs = [Job(train_with_a_quick_pulse, tmp_path, machine_rank=rank, **shared) for rank in range(2)]
    wait_until((tmp_path / "history.jsonl").exists)
    frozen = [jobs[vanishing].status, *jobs[vanishing].status.children()]
    try:
        for process in frozen:
            process.suspend()  # its connections stay open, as when the power goes
        with pytest.raises(RunError, match="Another machine has stopped answering"):
            jobs[1 - vanishing].result()
    finally:
        for process in frozen:
            process.kill()


def test_machines_with_other_settings_are_refused(tmp_path, port):
    for job in two_machines(tmp_path, port, second={"lr": 0.5, "workers": 1}):
        with pytest.raises(RunError, match=r"The machines differ in lr\."):
            job.result()


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(RunError, match=r"cannot meet at 127\.0\.0\.1"):
        Job(train, tmp_path, machines=2, rendezvous=f"127.0.0.1:{taken.getsockname()[1]}").result()


def test_torchrun(tmp_path, port):
    script = tmp_path / "script.py"
    script.write_text(
        "import json, os, pathlib, toy\n"
        f"result = toy.train('run', stages={TWO_STAGES})\n"
        "pathlib.Path(os.environ['RANK']).write_text(json.dumps(result))\n"
    )
    place = ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *place, script]
    environment = os.environ | ON_LOOPBACK | {"PYTHONPATH": str(TESTS)}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=PATIENCE)
    expected = train(tmp_path / "alone", stages=TWO_STAGES)
    for rank in "01":
        assert_same_training(json.loads((tmp_path / rank).read_text()), expected)


def test_two_papermill_runs_are_two_machines(tmp_path, port):
    changes = tiny.WITHOUT_CHANCE["localizer"] | {"epochs": 2, "batch_size": 5}
    expected = tiny.train("localizer", tmp_path / "alone", **changes)
    given = (
        tiny.parameters("localizer") | changes | {"run_dir": "run", "machines": 2, "rendezvous": f"127.0.0.1:{port}"}
    )
    machines = []
    for rank in range(2):
        (folder := tmp_path / f"machine {rank}").mkdir()
        options = [str(word) for pair in (given | {"machine_rank": rank}).items() for word in ("-p", *pair)]
        command = [sys.executable, "-m", "papermill", TESTS.parent / "nbs/train_localizer.ipynb", "out.ipynb", *options]
        machines.append(subprocess.Popen(command, cwd=folder, env=os.environ | ON_LOOPBACK))
    try:
        assert [machine.wait(PATIENCE) for machine in machines] == [0, 0]
    finally:
        for machine in machines:
            machine.kill()

    run = Run(tmp_path / "machine 0/run")
    assert not (tmp_path / "machine 1/run").exists()
    found, wanted = (read_tensors(each.path / "checkpoint/train.safetensors")[0] for each in (run, expected))
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-4)
    assert run.predictions["results"].keys() == expected.predictions["results"].keys()
