"""Does the sandbox's jobs, and tells the stand-in for Azure's controllers what Azure would."""

import base64
import gzip
import json
import re
import subprocess
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

from .machine import Disk, Host, Machine
from .system import MIRROR, Failure, background, run, say

Reply = dict[str, int | str]
# Azure keeps only the end of what a script prints.
KEPT_OUTPUT = 4096


class Driver:
    def __init__(self, host: Host, mailbox: Path) -> None:
        self.host, self.mailbox = host, mailbox
        self.machines: dict[str, Machine] = {}
        self.disks: dict[str, Disk] = {}
        self.images = host.folder / "images"
        self.commands: list[str] = []
        self.before_delete: Callable[[Machine], None] = lambda _: None
        # Called once a machine is gone, and before Azure says so.
        self.on_delete: Callable[[Machine], None] = lambda _: None
        self._os_disks: dict[str, Path] = {}
        self._extensions: dict[str, tuple[str, Reply]] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        background(self._take_jobs)
        background(self._controller_service().serve_forever)

    def running(self) -> dict[str, Machine]:
        return {machine.name: machine for machine in list(self.machines.values()) if machine.is_on}

    def _take_jobs(self) -> None:
        taken: set[Path] = set()
        while True:
            for file in sorted(set(self.mailbox.glob("*.job")) - taken):
                taken.add(file)
                background(self._answer, file)
            for vm_id, machine in list(self.machines.items()):
                if machine.has_powered_off:
                    self._report_power_off(vm_id, machine)
            time.sleep(0.2)

    def _report_power_off(self, vm_id: str, machine: Machine) -> None:
        with self._locks[vm_id]:
            machine.stop()
        say(f"  {machine.name} has powered itself off")
        (self.mailbox / f"{vm_id}.off").touch()

    def _answer(self, file: Path) -> None:
        reply: Reply
        try:
            reply = self._do(json.loads(file.read_text()))
        except (Failure, OSError, KeyError):
            say(f"the driver failed: {traceback.format_exc()}")
            reply = {"status": 1, "stderr": "the lab's driver failed"}
        file.with_suffix(".part").write_text(json.dumps(reply))
        file.with_suffix(".part").rename(file.with_suffix(".reply"))
        file.unlink()

    def _do(self, job: dict[str, Any]) -> Reply:
        vm_id = job["vmId"]
        with self._locks[vm_id]:
            match job["action"]:
                case "start":
                    self._start(job)
                case "stop":
                    self.machines[vm_id].stop()
                case "snapshot":
                    self.machines[vm_id].copy_disk(self.images / job["snapshot"])
                case "delete" if machine := self.machines.pop(vm_id, None):
                    self.before_delete(machine)
                    if job.get("keepsOsDisk"):
                        machine.stop()
                        self._os_disks[job["osDisk"].lower()] = machine.folder
                    else:
                        machine.delete()
                    say(f"  deleted {machine.name}")
                    self.on_delete(machine)
        # Outside the lock, since Azure deletes a machine whose script is still running.
        if job["action"] == "run":
            self.commands.append(job["command"])
            return _reply(self.machines[vm_id].run_command(job["command"].encode(), job.get("environment", {})))
        return self._extend(vm_id, job["script"]) if job.get("script") else {}

    def _start(self, job: dict[str, Any]) -> None:
        vm_id = job["vmId"]
        if vm_id not in self.machines:
            new = Machine(self.host, job["id"], vm_id, job["computerName"], job["address"])
            if job.get("attachesOsDisk"):
                new.attach(self._os_disks.pop(job["osDisk"].lower()))
            else:
                image = self.images / job["image"] if job.get("image") else None
                new.create(base64.b64decode(job["customData"]), image)
            self.machines[vm_id] = new
        machine = self.machines[vm_id]
        if machine.is_on:
            return
        for disk in job["disks"]:
            key = disk["id"] or f"{vm_id}-{disk['lun']}"
            if key not in self.disks:
                self.disks[key] = Disk(self.host.folder / f"{key.rsplit('/')[-1]}.disk")
            machine.disks[disk["lun"]] = self.disks[key]
        machine.start()
        say(f"  started {machine.name} at {machine.address}")

    def _extend(self, vm_id: str, encoded: str) -> Reply:
        """Like Azure's handler, runs a script once for as long as it stays the same, even if it failed."""
        with self._locks[f"{vm_id} extension"]:
            if self._extensions.get(vm_id, ("", {}))[0] != encoded:
                machine, script = self.machines[vm_id], base64.b64decode(encoded)
                done = machine.run_extension(gzip.decompress(script) if script.startswith(b"\x1f\x8b") else script)
                say(f"  the extension of {machine.name} exited with {done.returncode}")
                self._extensions[vm_id] = (encoded, _reply(done))
            return self._extensions[vm_id][1]

    def _controller_service(self) -> ThreadingHTTPServer:
        """`GET /RANGE` routes a range of pods to the machine that asks, and returns its provider id."""
        running = self.running

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                machine = next(it for it in running().values() if it.address == self.client_address[0])
                run("ip", "route", "replace", str(IPv4Network(self.path[1:])), "via", machine.address)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(provider_id(machine).encode())

            def log_message(self, *_: object, **__: object) -> None:
                pass

        return ThreadingHTTPServer((MIRROR, 80), Handler)


def provider_id(machine: Machine) -> str:
    """Azure's provider writes the group in lower case."""
    return "azure://" + re.sub("(?<=/resourceGroups/)[^/]+", lambda group: group[0].lower(), machine.azure_id)


def _reply(done: subprocess.CompletedProcess[str]) -> Reply:
    return {"status": done.returncode, "stdout": done.stdout[-KEPT_OUTPUT:], "stderr": done.stderr[-KEPT_OUTPUT:]}
