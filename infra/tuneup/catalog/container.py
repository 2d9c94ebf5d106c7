"""What the image and the pod that runs it must agree on."""

USER_ID = 65532
# GKE mounts the driver here, and a plain Python image does not look there.
DRIVER_LIBRARIES = "/usr/local/nvidia/lib64"
