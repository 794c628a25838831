//! What steps would destroy that nobody has agreed to lose.

use std::collections::{BTreeMap, BTreeSet};

use super::{Goal, Names, Refusal, Step, Target};
use crate::inventory::{Inventory, Machine, PoolName};
use crate::kubernetes::Obstacles;
use crate::model::Cluster;
use crate::state::Consent;

/// What a command's flags and a pool's fields allow together.
pub fn consent_for(cluster: &Cluster, pool: &str, flags: Consent) -> Consent {
    let machines = cluster.machines(pool);
    Consent {
        data_disks: flags.data_disks || machines.may_delete_data_disks,
        local_data: flags.local_data || machines.may_delete_local_data,
        ..flags
    }
}

/// The machines that these steps drain, each with its pool.
pub fn drained(steps: &[Step]) -> impl Iterator<Item = (&PoolName, &Target)> {
    let drains = steps
        .iter()
        .filter_map(|it| if let Step::Drain { pool, targets, .. } = it { Some((pool, targets)) } else { None });
    drains.flat_map(|(pool, targets)| targets.iter().map(move |target| (pool, target)))
}

/// The nodes that these steps delete, and that must therefore hold no PersistentVolume's data.
pub fn nodes_to_check(flags: Consent, steps: &[Step]) -> BTreeSet<&str> {
    let deletions =
        steps.iter().filter_map(|it| if let Step::Delete { targets, .. } = it { Some(targets) } else { None });
    deletions.flatten().filter(|_| !flags.local_volumes).map(|target| target.name.as_str()).collect()
}

/// Protected instances and data disks.
pub fn of_machines(
    cluster: &Cluster,
    goal: &Goal,
    inventory: &Inventory,
    flags: Consent,
    steps: &[Step],
) -> Vec<Refusal> {
    let mut deleted: BTreeMap<&PoolName, Vec<&Machine>> = BTreeMap::new();
    for step in steps {
        if let Step::Delete { pool, targets } = step {
            let machines = inventory.pools[pool].machines.iter();
            deleted
                .entry(pool)
                .or_default()
                .extend(machines.filter(|it| targets.iter().any(|target| target.id == it.id)));
        }
    }
    let mut refusals = Vec::new();
    // Whoever lets `delete` take the disks of volumes has agreed to lose the cluster's data.
    if matches!(goal, Goal::Delete(delete) if !delete.with_volumes) {
        let allows =
            |pool: &str| flags.data_disks || cluster.pool(pool).is_some_and(|it| it.machines.may_delete_data_disks);
        let pools = inventory.owned.pools_with_data_disks.iter().filter(|pool| !allows(pool));
        refusals.extend(pools.map(|pool| Refusal::DataDisks { pool: pool.into(), machines: format!("pool {pool}") }));
    }
    for (pool, machines) in deleted {
        let is_named = |it: &Machine| matches!(goal, Goal::Scale(scale) if scale.names(it.number));
        let protected = Names::of(machines.iter().copied().filter(|it| it.is_protected && !is_named(it)));
        refusals.extend((!protected.is_empty()).then_some(Refusal::Protected(protected)));

        // A new machine that never got a Node has run nothing that could have written to its disks.
        let is_new = |it: &Machine| {
            let change = inventory.journal.pools.get(pool);
            it.generation > 0
                || change.is_some_and(|change| !change.members.contains(&it.id))
                || matches!(goal, Goal::Deploy(deploy) if !deploy.finished)
        };
        let has_data = |it: &&Machine| it.has_data_disks && !(it.node.is_none() && is_new(it));
        let machines = Names::of(machines.into_iter().filter(has_data));
        if !machines.is_empty() && !consent_for(cluster, pool, flags).data_disks {
            refusals.push(Refusal::DataDisks { pool: pool.clone(), machines: machines.to_string() });
        }
    }
    refusals
}

/// Pods that a drain would destroy, or whose data it would. `obstacles` is by node.
pub fn of_pods(
    cluster: &Cluster,
    flags: Consent,
    steps: &[Step],
    obstacles: &BTreeMap<String, Obstacles>,
) -> Vec<Refusal> {
    let mut by_pool: BTreeMap<&PoolName, Obstacles> = BTreeMap::new();
    for (pool, found) in drained(steps).filter_map(|(pool, target)| Some((pool, obstacles.get(&*target.name)?))) {
        let all = by_pool.entry(pool).or_default();
        all.unmanaged.extend_from_slice(&found.unmanaged);
        all.with_local_data.extend_from_slice(&found.with_local_data);
    }
    let mut refusals = Vec::new();
    for (pool, Obstacles { unmanaged, with_local_data, .. }) in by_pool {
        let consent = consent_for(cluster, pool, flags);
        if !with_local_data.is_empty() && !consent.local_data {
            refusals.push(Refusal::LocalData { pool: pool.clone(), pods: with_local_data.into() });
        }
        if !unmanaged.is_empty() && !consent.unmanaged_pods {
            refusals.push(Refusal::UnmanagedPods(unmanaged.into()));
        }
    }
    refusals
}
