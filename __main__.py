from tuneup.program import run

run()
