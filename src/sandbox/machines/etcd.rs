//! A cluster's etcd: its voters, whose data is on which disk, and the tasks that change either.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::json;

use super::tasks::{Command, check};
use super::{Inside, Machine, etcd_disk};
use crate::sandbox::http::{Error, require};
use crate::sandbox::world::World;

/// The number at the end of a control plane's name.
pub(super) fn number_of(name: &str) -> u32 {
    name.rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or_default()
}

/// The numbers in a value of etcd's `--initial-cluster`.
pub(super) fn numbers_in(members: &str) -> BTreeSet<u32> {
    members.split(',').filter_map(|member| Some(number_of(member.split_once('=')?.0))).collect()
}

impl World {
    pub(super) fn voters(&self, cluster: &str) -> BTreeSet<u32> {
        self.clusters.get(cluster).map(|record| record.voters()).unwrap_or_default()
    }

    fn is_running(&self, cluster: &str, number: u32) -> bool {
        self.clusters.get(cluster).is_some_and(|record| record.running.iter().any(|key| number_of(key) == number))
    }

    fn disk_of(&self, key: &str) -> String {
        self.resources.get(key).map(etcd_disk).unwrap_or_default()
    }

    /// Whether a control plane's etcd can run: it has the cluster's data, and is a member.
    pub(super) fn has_member(&self, cluster: &str, key: &str) -> bool {
        let disk = self.resources.get(&self.disk_of(key));
        disk.is_some_and(|it| it.etcd_data.as_deref() == Some(cluster))
            && self.voters(cluster).contains(&number_of(key))
            && self.check_old_etcd(cluster, key).is_ok()
    }

    /// Gives a control plane's disk the cluster's data, and the cluster these voters.
    pub(super) fn write_data(&mut self, cluster: &str, key: &str, voters: BTreeSet<u32>) {
        let disk = self.disk_of(key);
        self.resources.edit(&disk).into_iter().for_each(|disk| disk.etcd_data = Some(cluster.into()));
        self.clusters.edit(cluster).into_iter().for_each(|record| record.voters = voters.clone());
    }

    pub(super) fn stop_member(&mut self, cluster: &str, key: &str) {
        self.stop_kubelet(key);
        self.clusters.edit(cluster).map(|record| record.running.remove(key));
    }

    /// Destroys the data on the etcd disk of the control plane with this name.
    pub fn damage(&mut self, name: &str) -> Result<(), Error> {
        let is_named = |key: &String| key.ends_with(&format!("/virtualmachines/{}", name.to_lowercase()));
        let key = self.resources.keys_under("").into_iter().find(is_named).unwrap_or_default();
        let disk = self.disk_of(&key);
        let cluster = self.resources.edit(&disk).and_then(|disk| disk.etcd_data.take());
        require!(cluster.is_some(), 400, "InvalidMachine", "there is no control plane {name} that has etcd's data");
        self.stop_member(&cluster.unwrap_or_default(), &key);
        Ok(())
    }

    /// Returns what follows the task's name in its last line.
    pub(super) fn simulate_member(
        &mut self,
        key: &str,
        machine: &Machine,
        task: &str,
        command: &Command,
    ) -> Result<String, String> {
        let own: Ipv4Addr = machine.address.as_deref().and_then(|it| it.parse().ok()).ok_or("it has no address")?;
        let first = own.to_bits() - number_of(key);
        check(!self.disk_of(key).is_empty(), "there is no etcd disk at LUN 0")?;
        if task == "members" {
            return Ok(self.report(key, machine, first));
        }
        let cluster = self.put_on_standby(key)?;
        let mut voters = self.voters(&cluster);
        let number_at = |name| {
            let address = command.parameter(name)?.parse::<Ipv4Addr>().map_err(|error| error.to_string())?;
            Ok::<_, String>(address.to_bits().wrapping_sub(first))
        };
        match task {
            "join" if voters.contains(&number_of(key)) => {
                check(
                    self.is_running(&cluster, number_of(key)),
                    "etcd already lists this machine as a member, but that member is not healthy",
                )?;
            }
            "join" => {
                check(
                    self.is_up(&cluster) && self.is_running(&cluster, number_at("THROUGH")?),
                    "the others have no quorum",
                )?;
                check(voters.iter().all(|it| self.is_running(&cluster, *it)), "etcdserver: unhealthy cluster")?;
                self.check_trust(&cluster, key)?;
                voters.insert(number_of(key));
                self.write_data(&cluster, key, voters);
                self.resume(&cluster, key);
            }
            "leave" => {
                let (leaver, through) = (number_at("ADDRESS")?, number_at("THROUGH")?);
                check(self.is_up(&cluster) && self.is_running(&cluster, through), "etcd has no quorum")?;
                check(leaver != through, "a member cannot hand its leadership to itself")?;
                voters.remove(&leaver);
                let running = voters.iter().filter(|it| self.is_running(&cluster, **it)).count();
                check(2 * running > voters.len(), "the other members are too few for a quorum")?;
                self.write_data(&cluster, key, voters);
                self.stop_member(&cluster, &format!("{}-{leaver}", key.rsplit_once('-').unwrap_or_default().0));
                if leaver == number_of(key) {
                    self.edit_machine(key, |machine| machine.inside.halted = true);
                }
            }
            "halt" => {
                self.stop_member(&cluster, key);
                self.edit_machine(key, |machine| machine.inside.halted = true);
            }
            "recover" => {
                check(self.has_member(&cluster, key), "cannot copy etcd's database")?;
                let is_alone = voters.iter().all(|it| *it == number_of(key) || !self.is_running(&cluster, *it));
                check(is_alone, "another member still runs on the old data")?;
                self.stop_member(&cluster, key);
                self.write_data(&cluster, key, [number_of(key)].into());
                self.resume(&cluster, key);
            }
            _ => drop(command.parameter("MEMBERS")?),
        }
        Ok(String::new())
    }

    /// `first` is the address of control plane 0.
    fn report(&self, key: &str, machine: &Machine, first: u32) -> String {
        let data = self.resources.get(&self.disk_of(key)).and_then(|disk| disk.etcd_data.clone());
        let runs = data.as_ref().is_some_and(|cluster| self.is_running(cluster, number_of(key)));
        let state = match (&data, runs) {
            _ if machine.inside.aged_days > 3650 => "expired",
            (None, _) => "none",
            (_, true) => "running",
            _ if machine.inside.halted => "halted",
            _ => "stopped",
        };
        // A member that was removed has missed what was written since.
        let is_current = data.as_ref().is_some_and(|cluster| self.has_member(cluster, key));
        let mut report = json!({"data": state, "revision": u8::from(is_current)});
        if let Some(cluster) = data.filter(|cluster| state == "running" && self.is_up(cluster)) {
            let member = |number: u32| json!({"address": Ipv4Addr::from(first + number), "isLearner": false, "isHealthy": self.is_running(&cluster, number)});
            report["members"] = self.voters(&cluster).into_iter().map(member).collect();
            (report["cluster"], report["servesApi"]) = (json!(cluster), json!(true));
        }
        format!(" {report}")
    }

    /// Provisions a control plane short of its kubelet, if its script has failed. Returns its cluster.
    pub(super) fn put_on_standby(&mut self, key: &str) -> Result<String, String> {
        let resource = self.resources.get(key).ok_or("the machine is gone")?;
        let machine = resource.machine.as_ref().ok_or("the machine is gone")?;
        if let Some(cluster) = &machine.cluster {
            return Ok(cluster.clone());
        }
        check(machine.fate != Some(super::Effect::FailScript), "a fault set in the sandbox made the script fail")?;
        self.check_downloads(resource.node().ok_or("this machine has no settings")?)?;
        let values = resource.given.values.as_ref().ok_or("this machine was never provisioned")?;
        let cluster = self.cluster_key(resource, values.ca.as_deref().ok_or("the value ca.crt is missing")?);
        check(self.clusters.contains_key(&cluster), "the sandbox has never had this cluster")?;
        self.edit_machine(key, |machine| (machine.cluster, machine.inside.standby) = (Some(cluster.clone()), true));
        Ok(cluster)
    }

    /// Starts a member that has its data, and finishes its provisioning.
    pub(super) fn resume(&mut self, cluster: &str, key: &str) {
        let Some(resource) = self.resources.get(key) else { return };
        let (name, now) = (resource.computer_name().to_lowercase(), self.now);
        if resource.machine.as_ref().is_some_and(|machine| !machine.inside.certified) {
            self.with_kubernetes(cluster, |kubernetes| kubernetes.delete_node(&name, now));
        }
        self.edit_machine(key, |it| it.inside = Inside { halted: false, standby: false, ..it.inside.clone() });
        self.power_on(key);
    }
}
