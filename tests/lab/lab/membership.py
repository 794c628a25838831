"""The scenarios in which etcd's members are lost, added and removed."""

from . import checks
from .cluster import Cluster
from .machine import Machine
from .system import eventually, expect, say
from .workload import Workload, is_ready
from .writer import Writer

POOL = {"name": "plain", "count": 1}
# A balancer's probes take ten seconds to notice a machine that has gone, and a request that it loses takes ten more.
SHORT_GAP = 45
ANY_GAP = 3600


def mend(cluster: Cluster) -> None:
    """Three control planes lose a disk, then a member's data, then their quorum, and at last every disk."""
    cluster.armsmith("deploy", cluster.write_model(3, [POOL]))
    workload, writer = Workload(cluster, 2), Writer(cluster)

    _lose(cluster, cluster.control_planes()[1])
    expect("armsmith repair" in cluster.armsmith("status"), "status does not name repair")
    cluster.armsmith("repair")
    _check(cluster, 3)
    workload.check(moved=False)
    writer.check(SHORT_GAP)

    damaged = cluster.control_planes()[0]
    _damage(cluster, damaged)
    cluster.armsmith("repair")
    expect(damaged in cluster.control_planes(), "a machine was replaced for the sake of its data")
    _check(cluster, 3)
    workload.check_after_outage()
    writer.check(SHORT_GAP)

    for machine in cluster.control_planes()[:2]:
        _lose(cluster, machine)
    expect("--recover-etcd" in cluster.armsmith("repair", status=1), "repair does not ask for consent")
    cluster.armsmith("repair", "--recover-etcd")
    _check(cluster, 3)
    workload.check_after_outage()
    writer.check(ANY_GAP)

    backup = cluster.folder / "backup"
    cluster.armsmith("backup", "-o", backup)
    for machine in cluster.control_planes():
        _lose(cluster, machine)
    expect("armsmith restore" in cluster.armsmith("repair", status=1), "repair does not name restore")
    cluster.armsmith("restore", backup)
    _check(cluster, 3)
    workload.check_after_outage()


def resize(cluster: Cluster) -> None:
    """One control plane becomes three, and then one again."""
    cluster.armsmith("deploy", cluster.write_model(1, [POOL]))
    workload, writer = Workload(cluster, 2), Writer(cluster)
    [first] = cluster.control_planes()

    cluster.armsmith("update", "--control-planes", "3")
    expect(not writer.failures, f"growing made writes fail: {writer.failures}")
    _check(cluster, 3)
    workload.check(moved=False)
    writer.check(10)
    cluster.cloud.ask("POST", f"{first.azure_id}/powerOff")
    [agent] = cluster.agents()
    ask = "curl --fail --silent --show-error --insecure --max-time 5 $(grep -o 'https://[^ ]*' /etc/kubernetes/kubelet.conf)/readyz"
    eventually(lambda: agent.output(ask), 60)
    say("the agent reaches the API server without the first control plane")
    cluster.armsmith("repair")

    # Azure takes longer to delete a machine than a kubelet may wait for an API server that has lost its etcd.
    servers: list[str] = []
    cluster.driver.before_delete = lambda machine: servers.append(machine.output("pgrep -x kube-apiserver || true"))
    cluster.armsmith("update", "--control-planes", "1")
    expect([it.strip() for it in servers] == ["", ""], f"an API server has outlived its etcd: {servers}")
    expect(cluster.control_planes() == [first], "the first control plane was replaced")
    _check(cluster, 1)
    workload.check(moved=False)
    writer.check(SHORT_GAP)
    expect("ETCD_MEMBERS=1\n" in first.output("cat /etc/armsmith/settings.env"), "it still waits for its peers")


def _lose(cluster: Cluster, machine: Machine) -> None:
    [disk] = [key for key, disk in cluster.driver.disks.items() if disk is machine.disks[0]]
    cluster.cloud.ask("DELETE", machine.azure_id)
    cluster.cloud.ask("DELETE", machine.azure_id.split("/virtualMachines/")[0] + "/disks/" + disk.rsplit("/")[-1])
    machine.disks[0].swap(None)


def _damage(cluster: Cluster, machine: Machine) -> None:
    machine.output(
        "dd if=/dev/urandom of=/var/lib/etcddisk/etcd/member/snap/db bs=4k count=64 conv=notrunc; pkill -KILL -x etcd"
    )
    pod = ["pods", "--namespace=kube-system", f"--field-selector=metadata.name=etcd-{machine.name}"]
    eventually(lambda: expect(not is_ready(cluster.items(*pod)[0]), "etcd still looks ready"), 180)


def _check(cluster: Cluster, count: int) -> None:
    checks.nodes(cluster, cluster.old, {"master": count, "plain": 1})
    checks.control_planes(cluster, cluster.old)
    expect("Nothing is wrong" in cluster.armsmith("status"), "status finds something wrong")
