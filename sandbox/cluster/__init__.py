"""A real one-node Kubernetes cluster, a registry and fake-gcs-server, sealed in namespaces.

Everything, including the command that uses the cluster, runs in new network, mount and process
namespaces with no route out. Ending the first process ends them all.
"""

REGISTRY = "localhost:5001"
STORAGE = "http://localhost:4443"
API_SERVER = "127.0.0.1:6443"
CONTEXT = "tuneup-local"
NODE = "sandbox"
BRIDGE_ADDRESS = "10.88.0.1"
