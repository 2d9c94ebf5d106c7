"""The node: containerd, the kubelet, the scheduler and DNS."""

import shutil
from pathlib import Path

from sandbox.cache import cached
from sandbox.cluster import BRIDGE_ADDRESS, NODE, REGISTRY, base_image, layers
from sandbox.cluster.control_plane import CERTIFICATE
from sandbox.cluster.services import Services, mount, run
from tuneup.image.source import dependency_tag

BRIDGE = "pods"
SOCKET = "/run/containerd/containerd.sock"

# The kubelet would change these for the whole machine, so it is shown files that have these values.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def start(services: Services, base_files: Path) -> None:
    kubeconfig = f"--kubeconfig={services.folder / 'kubeconfig'}"
    _shield_the_machine(services)
    base = base_image.publish(services, base_files)

    def unpack(folder: Path) -> None:
        image = layers.build(base)
        _start_containerd(services, folder, pause_image=base)
        layers.pull(SOCKET, base)
        layers.pull(SOCKET, image)
        services.stop("containerd")
        Path(SOCKET).unlink()

    pins = [dependency_tag("cpu", base), str(shutil.which("containerd"))]
    layers.share(cached("trainer-image", pins, unpack), services.folder / "containerd")
    _start_containerd(services, services.folder / "containerd", pause_image=base)
    services.start(
        "kubelet",
        f"--config={_kubelet_settings(services)}",
        kubeconfig,
        f"--root-dir={services.folder / 'kubelet'}",
        f"--cert-dir={services.folder / 'kubelet/pki'}",
        f"--hostname-override={NODE}",
        f"--node-ip={BRIDGE_ADDRESS}",
    )
    services.start("kube-scheduler", kubeconfig, "--leader-elect=false", "--secure-port=0")
    services.start("coredns", "-conf", _dns_settings(services))
    taints = ["kubectl", "get", "node", NODE, "-o=jsonpath={.spec.taints}"]
    services.wait_for("kubelet", lambda: run(*taints) == "")


def _shield_the_machine(services: Services) -> None:
    """Cover the fixed paths that the node writes to, in this mount namespace only."""
    resolver = Path("/etc/resolv.conf").resolve()
    name_servers = resolver.read_text() if resolver.exists() else ""
    mount("-t", "tmpfs", "tmpfs", "/run")
    if resolver.is_relative_to("/run"):  # image builds still need the machine's name servers
        resolver.parent.mkdir(parents=True, exist_ok=True)
        resolver.write_text(name_servers)
    mount("-t", "tmpfs", "tmpfs", "/var/log")
    changes, work = services.folder / "var-lib/changes", services.folder / "var-lib/work"
    changes.mkdir(parents=True)
    work.mkdir()
    folders = f"lowerdir=/var/lib,upperdir={changes},workdir={work}"
    mount("-t", "overlay", "-o", folders, "overlay", "/var/lib")
    for name, value in KERNEL_SETTINGS.items():
        if (setting := Path("/proc/sys", name)).exists():
            mount("--bind", services.write(f"kernel/{name}", f"{value}\n"), setting)


def _start_containerd(services: Services, root: Path, pause_image: str) -> None:
    network = {
        "type": "bridge",
        "bridge": BRIDGE,
        "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "gateway": BRIDGE_ADDRESS},
    }
    services.write(
        "cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [network]}
    )
    services.write(f"registries/{REGISTRY}/hosts.toml", f'server = "http://{REGISTRY}"\n')
    plugins = Path(shutil.which("cnitool") or "").parent.parent / "lib/cni"
    settings = services.write(
        "containerd.toml",
        f"""
        version = 3
        root = "{root}"
        imports = []
        disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
        [plugins."io.containerd.cri.v1.images"]
        pinned_images.sandbox = "{pause_image}"
        registry.config_path = "{services.folder}/registries"
        [plugins."io.containerd.cri.v1.runtime"]
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni.bin_dirs = ["{plugins}"]
        cni.conf_dir = "{services.folder}/cni"
        """,
    )
    services.start("containerd", "--config", settings)
    services.wait_for("containerd", Path(SOCKET).exists)


def _kubelet_settings(services: Services) -> Path:
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{SOCKET}",
        "authentication": {
            "anonymous": {"enabled": False},
            "x509": {"clientCAFile": str(services.folder / CERTIFICATE)},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "evictionHard": {"nodefs.available": "500Mi", "imagefs.available": "500Mi"},
        "imageGCHighThresholdPercent": 100,
        "clusterDNS": [BRIDGE_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": str(services.folder / "volume-plugins"),
    }
    return services.write("kubelet.json", settings)


def _dns_settings(services: Services) -> Path:
    return services.write(
        "Corefile",
        f"""
        cluster.local:53 {{
            bind {BRIDGE_ADDRESS}
            kubernetes cluster.local {{
                kubeconfig {services.folder}/kubeconfig
            }}
        }}
        .:53 {{
            bind {BRIDGE_ADDRESS}
            hosts /dev/null {{
                {BRIDGE_ADDRESS} fake-gcs
            }}
        }}
        """,
    )
