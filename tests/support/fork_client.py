"""Stands in for the `tenantry` command, and has tests/support/fork_server.py run it.

    python -I -S fork_client.py SOCKET PID_FD ARGUMENT...

The command gets this process's streams, environment, folder and process group, and this one ends as the command
does. SIGTERM is passed on. Other signals go to the command's process id, which is written to PID_FD unless that is `-`.
This file takes the built-in parts of `signal` and `socket`, since importing the rest would double its cost.
"""

import _signal as signal
import _socket as socket
import marshal
import os
import sys


def main(path, pid_fd, *arguments):
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(path)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, streams)])
    request = arguments, dict(os.environ), os.getcwd(), os.getpgrp(), pid_fd != "-"  # noqa: PTH109
    channel.sendall(marshal.dumps(request))
    answers = os.fdopen(channel.fileno(), "rb")
    pid = int(answers.readline())
    if pid:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the command through the process group.
        signal.signal(signal.SIGTERM, lambda number, _: os.kill(pid, number))
    if pid_fd != "-":
        os.write(int(pid_fd), str(pid or os.getpid()).encode())
        os.close(int(pid_fd))
    if not pid:
        os.execv(sys.executable, [sys.executable, "-m", "tenantry.cli", *arguments])
    code = int(answers.readline())
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
