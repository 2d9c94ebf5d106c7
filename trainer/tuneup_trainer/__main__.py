import io
import sys

from tuneup_trainer.cli import main
from tuneup_trainer.runtime.process import Process, leave

if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale can spell users' text.
process = Process()
process.watch_signals()
leave(main(sys.argv[1:], process))
