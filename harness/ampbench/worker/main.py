"""The worker's entry: answers the harness's commands, one JSON line each way.

Commands and replies have pipes of their own, so nothing that a workload prints can reach them.
"""

import atexit
import faulthandler
import json
import os
import runpy
import signal
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from ampbench.worker import timed_model  # noqa: F401 (so that a fork server has it for every round)
from ampbench.worker.failure import SEE_THE_LOG, describe_failure
from ampbench.worker.forking import report_as_rank, serve_forks
from ampbench.worker.session import Session


def main() -> None:
    session = Session()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # as at a terminal
    if sys.argv[1] == "module":  # as `python -m`, without the current folder on the path
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if sys.argv[1] in ("fork-server", "rank"):
        kind, adapter, channel = sys.argv[1:]
        if adapter:
            session.load(adapter)
        pipes = serve_forks(int(channel) if kind == "fork-server" else report_as_rank(channel))
    else:
        pipes = int(sys.argv[1]), int(sys.argv[2])
    if pipes:
        _serve(session, *pipes)
    # Tearing a framework's modules down takes longer than many a round.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def _serve(session: Session, command_fd: int, reply_fd: int) -> None:
    for descriptor in (command_fd, reply_fd):
        os.set_inheritable(descriptor, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the harness asks where a hung worker stands
    with suppress(OSError):
        # When memory runs out, Linux should end this worker and not the harness or a bystander.
        Path("/proc/self/oom_score_adj").write_text("1000")

    commands, replies = os.fdopen(command_fd), os.fdopen(reply_fd, "w")
    while not session.main_thread_job:
        if not _answer(session, commands, replies):
            return

    def answer_the_rest() -> None:
        while _answer(session, commands, replies):
            pass
        sys.stdout.flush()
        os._exit(0)  # without the script's exit handlers, since it has been stopped in mid-step

    (answering := threading.Thread(target=answer_the_rest)).start()
    session.main_thread_job()
    answering.join()


def _answer(session: Session, commands: TextIO, replies: TextIO) -> bool:
    """Gives False if there is no more command."""
    if not (line := commands.readline()):
        return False
    command = json.loads(line)
    try:
        reply = {"result": session.carry_out(command["name"], command["arguments"])}
    except BaseException as error:  # a workload may call sys.exit
        if not str(error).endswith(SEE_THE_LOG):  # whose last line must stay the script's
            traceback.print_exc()
        failure = describe_failure(error, session.adapter_type)
        if session.protection and failure.status == "failed":
            failure = replace(failure, reason=session.protection.explained(str(failure.reason)))
        reply = {"failure": failure}
    if session.protection:
        session.protection.note_imports()
    for stream in (sys.__stdout__, sys.__stderr__):  # so that the log is whole when the reply is read
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    print(json.dumps(reply, default=vars), file=replies, flush=True)
    return True
