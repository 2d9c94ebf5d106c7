# The trainer's dependencies without CUDA. tuneup adds the trainer's code as a further layer.
ARG BASE=python:3.12.12-slim-bookworm
FROM ${BASE}
COPY install_torch.py requirements.txt /opt/pins/
RUN ["python", "/opt/pins/install_torch.py", "/opt/torch"]
ENV PATH=/opt/torch/bin:${PATH}
RUN ["/opt/torch/bin/python", "-m", "pip", "install", "--no-cache-dir", "--no-deps", \
     "--only-binary=:all:", "--root-user-action=ignore", "-r", "/opt/pins/requirements.txt"]
