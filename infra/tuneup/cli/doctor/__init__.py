"""`tuneup doctor`: whether this machine can deploy, with the fix for each fault."""
