name: tuneup
description: Fine-tuning runs as infrastructure code
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
