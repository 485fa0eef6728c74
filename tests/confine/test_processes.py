"""Exit statuses, streams, signals and terminals."""

import errno
import fcntl
import os
import platform
import shlex
import signal
import subprocess
import termios
from multiprocessing.connection import wait

import pytest
from confine.box import eventually, python, write

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import Loans

TICKING = "(while :; do date >> ticks.log; sleep 0.2; done) & echo ready; sleep 600"
COUNT_INTERRUPTS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print('ready', flush=True)
senders = [signal.sigwaitinfo([signal.SIGINT])]
while more := signal.sigtimedwait([signal.SIGINT], 0.4):
    senders.append(more)
print('got', len(senders))
"""


class Terminal:
    """Runs a program as the leader of a session on a new pseudo-terminal."""

    def __init__(self, argv):
        self.master, slave = os.openpty()
        self.process = subprocess.Popen(
            argv,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self.seen = ""

    def expect(self, text):
        while text not in self.seen:
            assert wait([self.master], 10), self.seen
            try:
                self.seen += os.read(self.master, 4096).decode()
            except OSError:
                pytest.fail(f"{text!r} is not in {self.seen!r}")

    def type(self, text):
        os.write(self.master, text.encode())

    def finish(self):
        assert self.process.wait(10) == 0
        os.close(self.master)


@pytest.mark.parametrize(
    ("command", "status"),
    [("exit 3", 3), ("kill -KILL $$", 137), (["absent"], 127), (["./plain"], 126), (["./a=b"], 7)],
)
def test_statuses_are_a_shells(box, command, status):
    write(box.workspace / "plain")
    write(box.workspace / "a=b", "exit 7").chmod(0o755)
    assert box.run(command).exit.status == status


def test_many_arguments(box):
    assert box.output(["sh", "-c", "echo $#", "sh", *map(str, range(20_000))]) == "20000\n"


@pytest.mark.parametrize("stream", [1, 2])
def test_large_output_passes_unchanged(box, stream):
    result = box.run(f"seq 1000000 >&{stream}")
    assert (result.out, result.err)[stream - 1] == "".join(f"{n}\n" for n in range(1, 1_000_001))


def test_order_is_kept_on_a_shared_pipe(box):
    argv = box.prepare("for n in $(seq 200); do echo $n; echo $n >&2; done")
    merged = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert merged == "".join(f"{n}\n{n}\n" for n in range(1, 201))


@pytest.mark.parametrize("stderr", [subprocess.DEVNULL, subprocess.STDOUT])
def test_a_closed_pipe_ends_the_writer(box, stderr):
    process = subprocess.Popen(box.prepare(["yes"]), stdout=subprocess.PIPE, stderr=stderr)
    process.stdout.readline()
    process.stdout.close()
    process.wait(10)
    assert box.outcome().status == 128 + signal.SIGPIPE


def test_closed_streams(box):
    box.output("echo out; cat", prelude="import os; os.close(0); os.close(1)")


def test_no_other_descriptor_is_inherited(box):
    with write(box.outside / "file").open("a") as file:
        assert box.output("ls /proc/$$/fd; true", pass_fds=[file.fileno()]) == "0\n1\n2\n"


def test_a_file_on_stdin_is_read_only_and_keeps_its_position(box):
    path = write(box.outside / "input", "one\ntwo\nthree\n")
    with path.open("rb", buffering=0) as file:
        file.seek(4)
        result = box.run("read line; echo $line; echo x > /proc/self/fd/0", stdin=file)
        assert (result.out, result.exit.status, file.read()) == ("two\n", 1, b"three\n")
    assert path.read_text() == "one\ntwo\nthree\n"


def test_a_folder_on_stdin_is_refused(box):
    prelude = f"import os; os.dup2(os.open({str(box.outside)!r}, os.O_RDONLY), 0)"
    with pytest.raises(SandboxError, match="stdin is a folder"):
        box.run("true", prelude=prelude)


@pytest.mark.parametrize("options", [{"staged": False}, {"spec": {"apart": True}}])
def test_survivors_are_ended_where_nothing_is_kept(box, options):
    exit = box.run("setsid sleep 600 & (trap '' TERM; exec sleep 600) &", **options).exit
    assert (exit.status, exit.survivors, exit.lingering) == (0, 2, None)
    assert not box.processes()


def test_a_process_that_is_finishing_may_finish(box):
    assert box.run("echo logged > >(sleep 0.02; cat > log)").exit.lingering is None
    assert (box.upper / "log").read_text() == "logged\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_signals_are_forwarded(box, number):
    process = box.start(
        python("import subprocess; p = subprocess.Popen(['sleep', '600']); print(flush=True); p.wait()")
    )
    process.send_signal(number)
    process.communicate(timeout=10)
    assert (box.outcome().status, box.outcome().interrupted) == (128 + number, number)
    assert not box.processes()


def test_a_command_that_ignores_sigterm_is_killed(box):
    process = box.start(f"trap '' TERM; {TICKING}")
    process.terminate()
    process.communicate(timeout=10)
    assert (box.outcome().status, box.outcome().interrupted) == (137, signal.SIGTERM)
    assert not box.processes()


def test_an_ignored_hangup_stays_ignored(box):
    prelude = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    assert box.output("kill -HUP $$; echo alive", prelude=prelude) == "alive\n"


def test_the_sandbox_dies_with_interlock(box):
    process = box.start(f"setsid sleep 600 & {TICKING}")
    assert box.processes()
    process.kill()
    process.communicate(timeout=10)
    assert eventually(lambda: not box.processes())


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/children"), reason="the kernel lists no children")
def test_a_killed_keeper_takes_the_sandbox_with_it(box):
    process = box.start(TICKING)
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        os.kill(int(children.read()), signal.SIGKILL)
    process.communicate(timeout=10)
    assert (box.outcome().status, box.processes()) == (137, [])


def test_ctrl_c_ends_everything(box):
    terminal = Terminal(box.prepare(TICKING))
    terminal.expect("ready")
    assert eventually((box.upper / "ticks.log").exists)
    terminal.type("\x03")
    terminal.finish()
    assert (box.outcome().status, box.outcome().interrupted) == (130, signal.SIGINT)
    assert not box.processes()


@pytest.mark.parametrize("typed", [True, False])
def test_a_command_that_handles_an_interrupt_gets_it_once(box, typed):
    terminal = Terminal(box.prepare(python(COUNT_INTERRUPTS)))
    terminal.expect("ready")
    if typed:
        terminal.type("\x03")
    else:
        terminal.process.send_signal(signal.SIGINT)
    terminal.expect("got 1")
    terminal.finish()
    assert (box.outcome().status, box.outcome().interrupted) == (0, None)


def test_the_terminal_works_but_takes_no_typing(box):
    code = """
import fcntl, os, termios
print('name', os.ttyname(0), 'said', open('/dev/tty').readline())
try: fcntl.ioctl(0, termios.TIOCSTI, b'x')
except OSError as error: print('refused', error.errno)
"""
    terminal = Terminal(box.prepare(python(code)))
    terminal.type("hello\n")
    terminal.expect("said hello")
    terminal.expect(f"refused {errno.EPERM}\r")
    terminal.finish()


def test_the_terminal_comes_back_from_an_interactive_shell(box):
    argv = box.prepare(["bash", "--norc", "-i"])
    terminal = Terminal(["bash", "--norc", "-c", '"$@"; echo back; read line; echo "read $line"', "-", *argv])
    terminal.type("sleep 0 | cat; echo $((6 * 7)); exit\n")
    terminal.expect("42")
    terminal.expect("back")
    terminal.type("more\n")
    terminal.expect("read more")
    terminal.finish()


def test_ctrl_z_suspends_the_job(box):
    job = shlex.join(box.prepare("echo ready; read line; echo got $line"))
    terminal = Terminal(["bash", "--norc", "-mc", f"{job}; echo suspended $?; fg"])
    terminal.expect("ready")
    terminal.type("\x1a")
    terminal.expect(f"suspended {128 + signal.SIGTSTP}")
    terminal.type("more\n")
    terminal.expect("got more")
    terminal.finish()


def test_commands_run_side_by_side(box):
    env = {"TMPDIR": str(write(box.root / "scratch/old").parent)}
    script = "ls $TMPDIR; read _; echo {0} > $TMPDIR/{0}; echo {0} > {1}/{0}"
    running = [box.start(script.format(n, box.root), env=env) for n in range(4)]
    for process in running:
        process.communicate("\n", timeout=10)
    assert box.output(f"cd {box.root}; cat [0-3] scratch/[0-3]").split() == list("01230123")


def test_kill_0_stays_inside(box):
    script = "sleep 600 & sleep 0.1; trap 'echo trapped' USR1; kill -USR1 0; wait $!; echo status $?"
    expected = f"status {128 + signal.SIGUSR1}"
    assert box.output(script) == f"trapped\n{expected}\n"
    terminal = Terminal(box.prepare(script))
    terminal.expect("trapped")
    terminal.expect(expected)
    terminal.finish()


def test_outside_processes_are_unseen(box):
    assert box.run(f"kill -0 {os.getpid()}").exit.status == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the call numbers are those of x86_64")
@pytest.mark.parametrize("call", ["250, 0, -2, 0", "425, 0, 0"], ids=["keyctl", "io_uring"])
def test_refused_calls(box, call):
    code = f"import ctypes; ctypes.CDLL(None, use_errno=True).syscall({call}); print(ctypes.get_errno())"
    assert box.output(python(code)) == f"{errno.ENOSYS}\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="machine code for x86_64")
def test_32_bit_calls_end_the_program(box):
    getpid = python("""
import ctypes, mmap
page = mmap.mmap(-1, 4096, prot=7)
page.write(bytes.fromhex('b814000000 cd80 c3'))
ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
""")
    if subprocess.run(getpid, cwd=box.outside).returncode:
        pytest.skip("this kernel has no 32-bit calls")
    result = box.run(getpid)
    assert result.exit.status == 128 + signal.SIGSYS
    assert "64-bit" in result.exit.hint


@pytest.mark.parametrize("target", ["0", "$$"])
def test_a_program_can_suspend_itself(box, target):
    job = shlex.join(box.prepare(f"kill -TSTP {target}; read line; echo got $line"))
    terminal = Terminal(["bash", "--norc", "-mc", f"{job}; echo suspended $?; fg"])
    terminal.expect(f"suspended {128 + signal.SIGTSTP}")
    terminal.type("more\n")
    terminal.expect("got more")
    terminal.finish()


@pytest.mark.parametrize("masks", [{}, {b"s3cret": b"[masked]"}])
def test_the_window_size_follows_the_terminal(box, masks):
    script = "trap 'stty size <&1' WINCH; echo ready; until read -t 0; do sleep 0.02; done; echo s3cret"
    terminal = Terminal(box.prepare(script, spec={"loans": Loans(masks=masks)}))
    terminal.expect("ready")
    termios.tcsetwinsize(terminal.master, (31, 97))
    terminal.expect("31 97\r\n")
    terminal.type("\n")
    terminal.expect("[masked]\r\n" if masks else "s3cret\r\n")
    terminal.finish()


def test_output_that_cannot_be_written_is_a_failure(box):
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    with (box.outside / "log").open("w") as log:
        subprocess.run(box.prepare("head -c 60000 /dev/zero", prelude=prelude), stdout=log, check=True)
    assert box.outcome().status
    assert "could not be written" in box.outcome().hint
