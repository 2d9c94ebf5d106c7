"""etcd, the API server and the controllers, with credentials made for this start alone."""

import datetime
import ipaddress
import secrets

import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sandbox.cluster import API_SERVER, BRIDGE_ADDRESS, CONTEXT
from sandbox.cluster.services import Services

CERTIFICATE = "cluster.crt"
KEY = "cluster.key"
TOKEN = "token"


def start(services: Services) -> None:
    folder = services.folder
    certificate, key, kubeconfig = folder / CERTIFICATE, folder / KEY, folder / "kubeconfig"
    _write_credentials(services)
    services.start("etcd", f"--data-dir={folder / 'etcd'}", "--unsafe-no-fsync")
    services.start(
        "kube-apiserver",
        "--etcd-servers=http://localhost:2379",
        f"--advertise-address={BRIDGE_ADDRESS}",
        "--service-cluster-ip-range=10.89.0.0/24",
        "--enable-priority-and-fairness=false",
        "--allow-privileged=true",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        f"--token-auth-file={folder / 'tokens.csv'}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--kubelet-client-certificate={certificate}",
        f"--kubelet-client-key={key}",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    )
    services.wait_for("kube-apiserver", lambda: _has(services, "readyz"))
    services.start(
        "kube-controller-manager",
        f"--kubeconfig={kubeconfig}",
        f"--root-ca-file={certificate}",
        "--leader-elect=false",
        "--secure-port=0",
        f"--flex-volume-plugin-dir={folder / 'volume-plugins'}",
    )
    account = "api/v1/namespaces/default/serviceaccounts/default"
    services.wait_for("kube-controller-manager", lambda: _has(services, account))


def _has(services: Services, path: str) -> bool:
    """Ask the API server directly. Starting kubectl again and again would slow its start."""
    login = {"Authorization": f"Bearer {(services.folder / TOKEN).read_text()}"}
    authority = str(services.folder / CERTIFICATE)
    address = f"https://{API_SERVER}/{path}"
    return requests.get(address, headers=login, verify=authority, timeout=30).ok


def _write_credentials(services: Services) -> None:
    """One self-signed certificate serves as authority, server and the API server's client."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    name = x509.Name.from_rfc4514_string("CN=tuneup-sandbox")
    now = datetime.datetime.now(datetime.UTC)
    addresses = [x509.IPAddress(ipaddress.ip_address(a)) for a in ["127.0.0.1", BRIDGE_ADDRESS]]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=7))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(addresses), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    services.write(KEY, private.decode())
    authority = services.write(CERTIFICATE, certificate.public_bytes(pem).decode())

    token = secrets.token_hex(24)
    services.write(TOKEN, token)
    services.write("tokens.csv", f"{token},admin,admin,system:masters\n")
    cluster = {
        "server": f"https://{API_SERVER}",
        "certificate-authority": str(authority),
        "disable-compression": True,  # Each Pulumi operation downloads megabytes of schemas.
    }
    services.write(
        "kubeconfig",
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": "admin"}}],
        },
    )
