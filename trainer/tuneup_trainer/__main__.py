import io
import signal
import sys

if __name__ == "__main__":
    # The first process of a container drops signals that it has no handler for; held, they wait.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    from tuneup_trainer.cli.main import main
    from tuneup_trainer.runtime.process import Process, leave

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale spells users' text.
    process = Process()
    process.watch_signals()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    leave(main(sys.argv[1:], process))
