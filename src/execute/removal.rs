//! Taking machines out of service and deleting them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};

use super::steps::Conflict;
use super::{AT_ONCE, Event, Executor};
use crate::azure::{ResourceType, State, is_within};
use crate::inventory::Inventory;
use crate::kubernetes::DrainOptions;
use crate::model::{MachineProfile, PoolKind};
use crate::plan::{Refusal, Step, Target, losses};

/// How long the cloud provider has to take a node out of its load balancers. It never takes out the last one.
const WITHDRAWAL_TIME: Duration = Duration::from_secs(120);
const WITHDRAWAL_INTERVAL: Duration = Duration::from_secs(10);

impl Executor<'_> {
    /// Cordons all targets first, so that no pod moves from one to another, and then drains them. A failed drain does
    /// not stop the others; its outcome is stored in the memory for the planner.
    pub(super) async fn drain(&mut self, pool: &str, targets: &[Target]) -> Result<()> {
        let (kube, consent) = (&self.clients.kube, losses::consent_for(self.cluster, pool, self.options.consent));
        let options = DrainOptions {
            timeout: self.options.drain_timeout,
            evict_unmanaged: consent.unmanaged_pods,
            delete_local_data: consent.local_data,
        };
        for target in targets {
            kube.cordon(&target.name).await?;
        }
        let drain = async |target: &Target| {
            (target.id.clone(), kube.drain(&target.name, options).await.map_err(|error| error.to_string()))
        };
        let outcomes: Vec<_> = stream::iter(targets).map(drain).buffer_unordered(AT_ONCE).collect().await;
        // A drain that was cut short by the loss of the Lease is no fault of the machine's.
        if outcomes.iter().any(|(_, outcome)| outcome.is_err()) {
            kube.holds_lease().await?;
        }
        self.memory.drains.extend(outcomes);
        Ok(())
    }

    pub(super) async fn lost_volumes(&self, steps: &[Step], inventory: &Inventory) -> Result<Option<Refusal>> {
        let nodes = losses::nodes_to_check(self.options.consent, steps);
        if nodes.is_empty() || inventory.api_down.is_some() {
            return Ok(None);
        }
        let volumes = self.clients.kube.volumes_on(&nodes).await.context("cannot list the PersistentVolumes")?;
        Ok((!volumes.is_empty()).then(|| Refusal::LocalVolumes(volumes.into())))
    }

    pub(super) async fn delete(&mut self, pool: &str, targets: &[Target]) -> Result<()> {
        // A machine that had no Node at the last look was not drained, but it may have joined since.
        for target in targets.iter().filter(|target| target.node.is_none()) {
            ensure!(self.clients.kube.node(&target.name).await?.is_none(), Conflict);
        }
        let (agents, machines) = (self.cluster.pool(pool), self.cluster.machines(pool));
        let drained: Vec<Target> = targets.iter().filter(|target| target.node.is_some()).cloned().collect();
        if agents.is_some() {
            self.withdraw(machines, &drained).await?;
        }
        // Drain again, since the first drain may be long past and somebody may have uncordoned a node.
        self.drain(pool, &drained).await?;
        ensure!(drained.iter().all(|target| self.memory.drains[&target.id].is_ok()), Conflict);
        if agents.is_some_and(|pool| pool.kind == PoolKind::ScaleSet) {
            let numbers: Vec<u32> = targets.iter().map(|target| target.number).collect();
            return self.delete_instances(&machines.prefix, &numbers).await;
        }
        let delete = async |target: &Target| self.delete_vm(machines, target).await;
        let outcomes: Vec<_> = stream::iter(targets).map(delete).buffer_unordered(AT_ONCE).collect().await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        if agents.is_some_and(|pool| !pool.data_disks_gb.is_empty()) {
            (self.report)(Event::Detail(
                "Its data disks are kept in the resource group; delete them when you no longer need them.".into(),
            ));
        }
        Ok(())
    }

    /// Has the cloud provider take drained nodes out of its load balancers, and waits for that. This follows the drain,
    /// because in a cluster of format 1 it also takes away the node's way to the internet.
    async fn withdraw(&self, machines: &MachineProfile, targets: &[Target]) -> Result<()> {
        let (arm, clock, started) = (&self.clients.arm, self.clients.clock, Instant::now());
        for target in targets {
            self.clients.kube.exclude_from_balancers(&target.name).await?;
        }
        let public = self.cluster.agent_balancer_name();
        let balancers = [public.to_owned(), format!("{public}-internal")];
        let id = |target: &Target| match self.cluster.is_scale_set(machines) {
            true => arm.id(ResourceType::SCALE_SET, &format!("{}/virtualMachines/{}", machines.prefix, target.number)),
            false => arm.id(ResourceType::NIC, &machines.nic_name(target.number)),
        };
        let ids: Vec<String> = targets.iter().map(id).collect();
        // A balancer lists every node, so it is not read again for each of them if no Service uses it.
        while !ids.is_empty() && self.has_services.get() {
            let members = arm.balanced_addresses(&balancers).await?;
            self.has_services.set(!members.is_empty());
            if !members.iter().any(|member| ids.iter().any(|id| is_within(member, id))) {
                break;
            } else if clock.since(started) >= WITHDRAWAL_TIME {
                (self.report)(Event::Detail(
                    "It is still in a load balancer's backend pool. The health probes will detect that it is gone."
                        .into(),
                ));
                break;
            }
            (self.report)(Event::Waiting("the node to leave the load balancers' backend pools".into()));
            clock.sleep(WITHDRAWAL_INTERVAL).await;
        }
        Ok(())
    }

    async fn delete_instances(&self, set: &str, ids: &[u32]) -> Result<()> {
        let arm = &self.clients.arm;
        let Err(error) = arm.delete_instances(set, ids).await else { return Ok(()) };
        // Azure refuses the whole list if one is gone: deleted by someone else, or by a try whose reply was lost.
        if matches!(error.status(), Some(400 | 404 | 409)) {
            let instances = arm.instances(set).await?;
            let alive = instances.iter().filter(|vm| vm.properties.provisioning_state != State::Deleting);
            let alive: Vec<u32> = alive.filter_map(|vm| vm.instance_id.as_ref()?.parse().ok()).collect();
            ensure!(ids.iter().all(|id| alive.contains(id)), Conflict);
        }
        Err(error.into())
    }
}
