"""A control plane's files as armsmith and kubeadm write them, and its components as bare processes."""

import base64
import gzip
import json
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

Flags = dict[str, str]
PATIENCE_SECONDS = 300
RETRIES = 3
# Away from the ports of the API server that the other components use.
PORT = "7443"
# What a kubelet needs without control groups of its own, and without the right to raise its priority.
WITHOUT_CGROUPS = {"--cgroups-per-qos": "false", "--enforce-node-allocatable": "none"}
KUBELET = {
    "--config": "/etc/armsmith/kubelet.json",
    "--kubeconfig": "/etc/kubernetes/kubelet.conf",
    "--fail-swap-on": "false",
    "--oom-score-adj": "0",
    "--pod-manifest-path": "/run/no-pods",
    "--rotate-certificates": "false",
}


def write_files(template: Path) -> None:
    """Writes what the first control plane's customData has for /etc/armsmith, and its kernel parameters."""
    for text in re.findall(r"H4sI[\w+/=]+", template.read_text()):
        for file in json.loads(gzip.decompress(base64.b64decode(text)).partition(b"\n")[2])["write_files"]:
            path, content = Path(file["path"]), file["content"]
            if path.is_relative_to("/etc/armsmith") or path.is_relative_to("/etc/sysctl.d"):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(gzip.decompress(base64.b64decode(content)) if "encoding" in file else content.encode())


def answers(url: str) -> bool:
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with urllib.request.urlopen(url, context=context, timeout=5):
            return True
    except OSError:
        return False


def shakes_hands(port: int) -> bool:
    try:
        return bool(ssl.get_server_certificate(("127.0.0.1", port), timeout=5))
    except OSError:
        return False


class Machine:
    def __init__(self, programs: Path) -> None:
        self.programs = programs

    @contextmanager
    def booted(self, template: Path) -> Iterator[None]:
        """Runs what a component needs around it: etcd, containerd and an API server."""
        for folder in ["/etc/armsmith", "/etc/kubernetes", "/var/lib/etcddisk"]:
            shutil.rmtree(folder, ignore_errors=True)
        write_files(template)
        config = Path("/etc/armsmith/kubeadm.yaml")
        address, name, host = (
            re.findall(f'"{key}":"([^":]+)', config.read_text())[0]
            for key in ["advertiseAddress", "name", "controlPlaneEndpoint"]
        )
        socket.sethostname(name)
        Path("/etc/hosts").write_text(f"127.0.0.1 localhost\n{address} {name} {host}\n")
        subprocess.run(["ip", "address", "replace", f"{address}/32", "dev", "lo"], check=True)
        for phase in ["certs all", "kubeconfig all", "etcd local", "control-plane all"]:
            command = [str(self.programs / "kubeadm"), "init", "phase", *phase.split(), f"--config={config}"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
        Path("/run/containerd.toml").write_text('version = 3\ndisabled_plugins = ["io.containerd.internal.v1.opt"]\n')
        api_server = self.flags("kube-apiserver")
        # The lab's etcd may be older than the one that kubeadm tunes, so it gets only its places and credentials.
        etcd = {
            flag: value for flag, value in self.flags("etcd").items() if re.search("url|file|dir|name|init.*-cl", flag)
        }
        with ExitStack() as stack:
            stack.enter_context(running("etcd", etcd))
            stack.enter_context(running("containerd", {"--config": "/run/containerd.toml"}))
            process, log = stack.enter_context(running(self.programs / "kube-apiserver", api_server))
            assert wait(process, lambda: answers(f"https://{address}:{api_server['--secure-port']}/readyz")), log()[
                -2000:
            ]
            yield

    def flags(self, program: str) -> Flags:
        manifest = Path(f"/etc/kubernetes/manifests/{program}.yaml").read_text()
        return dict(re.findall(r"^ +- (--[\w-]+)=(.*)", manifest, re.MULTILINE))

    def start(self, program: str, given: Flags, awaited: str | None) -> tuple[bool, str]:
        """Whether the program comes up with these flags over the cluster's own, and what it printed.

        One that keeps saying `awaited` is waiting for what will never come.
        """
        with tempfile.TemporaryDirectory(dir="/var/lib", ignore_cleanup_errors=True) as folder:
            if program == "kubelet":
                own = KUBELET | {"--root-dir": folder} | ({} if WITHOUT_CGROUPS.keys() & given else WITHOUT_CGROUPS)
            else:
                own = self.flags(program) | {"--secure-port": PORT}
            if program in ["kube-controller-manager", "kube-scheduler"]:
                # A killed leader's lease would keep the next one waiting, and only an administrator may take any lease.
                own["--kubeconfig"] = "/etc/kubernetes/super-admin.conf"
                own["--leader-elect-resource-name"] = Path(folder).name.replace("_", "a")
            if "--oidc-client-id" in given:
                # armsmith moves these flags into that file, which the API server checks as it checks them.
                del own["--authentication-config"]
            with running(self.programs / program, own | given) as (process, log):

                def is_stuck() -> bool:
                    return awaited is not None and log().count(awaited) >= RETRIES

                has_settled = wait(process, lambda: is_stuck() or is_up(program, log()))
                assert has_settled or process.poll() is not None, f"{program} neither came up nor exited with {given}"
                return has_settled and is_up(program, log()), log()


def is_up(program: str, log: str) -> bool:
    if program == "kubelet":
        # It says this once it has checked the kernel's parameters and started its managers.
        return "Starting Kubelet Plugin Manager" in log and shakes_hands(10250)
    if program == "kube-apiserver":
        return answers(f"https://127.0.0.1:{PORT}/readyz")
    # The controller manager starts its controllers as the leader, and any of them can still end it. Its garbage
    # collector waits until all have started.
    words = "proceeding to collect garbage" if program == "kube-controller-manager" else "successfully acquired lease"
    return words in log.lower() and answers(f"https://127.0.0.1:{PORT}/healthz")


@contextmanager
def running(program: Path | str, flags: Flags) -> Iterator[tuple[subprocess.Popen[bytes], Callable[[], str]]]:
    command = [str(program), *(f"{flag}={value}" for flag, value in flags.items())]
    with (
        tempfile.NamedTemporaryFile(dir="/run") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd="/") as process,
    ):
        try:
            yield process, lambda: Path(log.name).read_text(errors="replace")
        finally:
            process.kill()


def wait(process: subprocess.Popen[bytes], is_ready: Callable[[], bool]) -> bool:
    """Whether it becomes ready, before it exits and in good time."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if is_ready():
            return True
        time.sleep(0.05)
    return False
