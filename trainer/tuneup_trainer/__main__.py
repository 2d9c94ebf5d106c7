import sys

from tuneup_trainer.cli import main
from tuneup_trainer.runtime.process import Process, leave

process = Process()
process.watch_signals()
leave(main(sys.argv[1:], process))
