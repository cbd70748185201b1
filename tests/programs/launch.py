"""Runs a program on several processes as torchrun does, and can kill it at a given step.

Importing torch and a trainer takes longer than all that these programs then do. So the ranks are forked from one
server that has imported them already. The long tests use torchrun itself.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import threading
from contextlib import suppress
from unittest.mock import patch

import psutil

from tests.support import LONG, ROOT, free_port

_IMPORTED = ["torch._dynamo", "torch.distributed.checkpoint", "lightning", "tokmap.hf", "tests.programs.launch"]
_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


def launch(program, ranks, *arguments, kill_at=None, by_torchrun=LONG > 1):
    """All that the ranks print, up to their end or up to a line of the step `kill_at`."""
    command = [str(ROOT / program), *map(str, arguments)]
    reader, writer = multiprocessing.Pipe(duplex=False)
    pids, wait = (_by_torchrun if by_torchrun else _by_forking)(command, ranks, writer)
    writer.close()
    processes, log, is_killed = list(map(psutil.Process, pids)), "", False
    (watchdog := threading.Timer(600, _kill, [processes])).start()
    with reader, open(reader.fileno(), closefd=False) as lines:
        for line in lines:
            log += line
            if is_killed := f"step {kill_at} rank" in line:
                _kill(processes)
                break
        codes = wait()
    watchdog.cancel()
    assert is_killed if kill_at else not any(codes), log
    return log


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


def _by_torchrun(command, ranks, output):
    flags = ["--nproc-per-node", str(ranks), "--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))  # for programs that use `tests`
    process = subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *flags, *command],
        stdout=output.fileno(),
        stderr=subprocess.STDOUT,
        env=os.environ | _ENVIRONMENT | {"PYTHONPATH": path},
    )
    return [process.pid], lambda: [process.wait()]


def _by_forking(command, ranks, output):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_IMPORTED)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "TORCHELASTIC_RUN_ID": "none"}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks), "GROUP_RANK": "0", **_ENVIRONMENT}
    processes = [
        context.Process(target=_run_rank, args=(command, shared | {"RANK": rank, "LOCAL_RANK": rank}, output))
        for rank in map(str, range(ranks))
    ]
    with patch.dict(os.environ, _ENVIRONMENT):  # the first rank starts the server, whose imports read these
        for process in processes:
            process.start()

    def wait():
        for process in processes:
            process.join()
        return [process.exitcode for process in processes]

    return [process.pid for process in processes], wait


def _run_rank(command, environment, output):
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.argv = command
    sys.path.insert(0, os.path.dirname(command[0]))
    runpy.run_path(command[0], run_name="__main__")
