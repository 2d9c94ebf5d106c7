import signal
import sys

if __name__ == "__main__":
    # Hold SIGTERM until there is a handler, or a container's first process would drop it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    from tuneup_trainer.runtime.process import leave
    from tuneup_trainer.storagebench.cli import main

    leave(main(sys.argv[1:]))
