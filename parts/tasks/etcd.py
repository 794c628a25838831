"""etcd's membership, through its JSON gateway. Each command asks for a quorum first, and exits with 1 without one."""

import http.client
import json
import os
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

PKI = "/etc/kubernetes/pki/etcd"
OWN = os.environ["API_ADDRESS"]


class Refused(Exception):
    pass


def call(address: str, path: str, **body: object) -> Any:
    try:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(f"{PKI}/ca.crt")
        tls.load_cert_chain(f"{PKI}/healthcheck-client.crt", f"{PKI}/healthcheck-client.key")
        connection = http.client.HTTPSConnection(address, 2379, timeout=10, context=tls)
        connection.request("POST", f"/v3/{path}", json.dumps(body))
        reply = connection.getresponse()
        text = reply.read().decode()
    except (OSError, http.client.HTTPException) as error:
        raise Refused(f"etcd at {address}: {error}") from error
    if reply.status != 200:
        raise Refused(f"etcd at {address}: {text}")
    return json.loads(text)


def attempt(address: str, path: str, **body: object) -> Any:
    try:
        return call(address, path, **body)
    except Refused:
        return None


def read(address: str) -> Any:
    """A read is answered only by a voter that has caught up with a leader."""
    return attempt(address, "kv/range", key="AA==")


def members(through: str) -> list[Any]:
    if not read(through):
        raise Refused(f"etcd at {through} does not answer, or has no quorum")
    listed = call(through, "cluster/member/list")

    def examine(member: Any) -> Any:
        address, is_learner = urlsplit(member["peerURLs"][0]).hostname or "", member.get("isLearner", False)
        header = ((attempt(address, "maintenance/status") if is_learner else read(address)) or {}).get("header", {})
        is_healthy = (header.get("cluster_id"), header.get("member_id")) == (
            listed["header"]["cluster_id"],
            member["ID"],
        )
        return member | {"address": address, "isLearner": is_learner, "isHealthy": is_healthy}

    with ThreadPoolExecutor() as pool:
        return list(pool.map(examine, listed["members"]))


def find(listed: list[Any], address: str) -> Any:
    return next((member for member in listed if member["address"] == address), None)


def report(data: str, revision: str, serves_api: str) -> None:
    """`data` and `revision` are what the disk shows, for when etcd does not answer."""
    status = attempt(OWN, "maintenance/status")
    found = {"data": data, "revision": int(revision), "servesApi": serves_api == "yes"}
    if status:
        header = status["header"]
        found |= {"data": "running", "revision": int(header.get("revision", 0)), "cluster": header["cluster_id"]}
    if status and read(OWN):
        found["members"] = [{key: it[key] for key in ["address", "isLearner", "isHealthy"]} for it in members(OWN)]
    print(json.dumps(found, separators=(",", ":")))


def answers() -> None:
    call(OWN, "maintenance/status")


def all_healthy() -> None:
    if not all(member["isHealthy"] for member in members(OWN)):
        raise Refused("a member of etcd is not healthy")


def standing(through: str) -> None:
    own = find(members(through), OWN)
    print("absent" if not own else "healthy" if own["isHealthy"] else "unhealthy")


def add(through: str, name: str) -> None:
    """Prints the `--initial-cluster` with which this machine starts."""
    if not find(members(through), OWN):
        call(through, "cluster/member/add", peerURLs=[f"https://{OWN}:2380"], isLearner=True)
    print(",".join(f"{it.get('name') or name}={it['peerURLs'][0]}" for it in members(through)))


def promote(through: str) -> None:
    """etcd refuses this until the learner has caught up."""
    own = find(members(through), OWN)
    if not own or not own["isHealthy"]:
        raise Refused("this machine's etcd does not answer as a member")
    if own["isLearner"]:
        call(through, "cluster/member/promote", ID=own["ID"])


def remove(through: str, address: str) -> None:
    listed = members(through)
    leaver = find(listed, address)
    if not leaver:
        return
    voters = [member for member in listed if member is not leaver and not member["isLearner"]]
    if 2 * sum(member["isHealthy"] for member in voters) <= len(voters):
        raise Refused(f"without {address}, etcd would have too few healthy members for a quorum")
    # Otherwise no write would be taken until the others had held an election.
    if call(through, "maintenance/status")["leader"] == leaver["ID"]:
        call(address, "maintenance/transfer-leadership", targetID=find(listed, through)["ID"])
    call(through, "cluster/member/remove", ID=leaver["ID"])


try:
    globals()[sys.argv[1]](*sys.argv[2:])
except Refused as refusal:
    sys.exit(str(refusal))
