//! What each step does to an inventory if it succeeds.

use super::{OneShot, Step, Task, in_place};
use crate::azure::{Power, State, edit_tags};
use crate::inventory::{
    Attachments, Existing, Fault, Health, ImageVersion, Inventory, Machine, MachineId, Maker, PoolName, PoolState,
    SetState, Snapshot,
};
use crate::kubernetes::{Node, token_id};
use crate::model::catalogue::minor;
use crate::model::names::{CONTROL_PLANE, ETCD_CLUSTER_ANNOTATION, LABELS_TAG};
use crate::model::{Cluster, MachineProfile, PoolKind};
use crate::render::{EtcdData, InPlace, config_hash, labels_mark, taints_mark};

/// Changes the inventory as `step` would. `serial` keeps the machines of one step apart from those of another.
pub fn predict(cluster: &Cluster, inventory: &mut Inventory, step: &Step, serial: usize) {
    let wanted = |pool: &str| cluster.machines(pool);
    let mut add = |pool: &str, numbers: &mut dyn Iterator<Item = u32>| {
        let state = inventory.pools.entry(PoolName::from(pool)).or_default();
        numbers.for_each(|number| add_machine(cluster, wanted(pool), state, number, serial));
    };
    match step {
        Step::Rebuild { numbers, etcd, .. } => {
            add(CONTROL_PLANE, &mut numbers.iter().copied());
            inventory.deployments.clear();
            set_members(inventory, |machine| numbers.contains(&machine.number), *etcd != EtcdData::Standby);
            // The last control plane to take a configuration registers its token.
            if inventory.pools[CONTROL_PLANE].is_current() {
                predict(cluster, inventory, &Step::AddToken, serial);
            }
            // In an adoption each then comes to report etcd's cluster version.
            let version = cluster.etcd_version().filter(|_| cluster.adoption_roll().is_some());
            let planes = inventory.pools.get_mut(CONTROL_PLANE).into_iter().flat_map(|state| &mut state.machines);
            for (node, version) in planes.filter_map(|machine| machine.node.as_mut().zip(version.as_ref())) {
                node.properties.annotations.insert(ETCD_CLUSTER_ANNOTATION.into(), minor(version));
            }
        }
        Step::OneShot(OneShot::BringBack(number)) => {
            let planes = inventory.pools.entry(CONTROL_PLANE.into()).or_default();
            add_machine(cluster, wanted(CONTROL_PLANE), planes, *number, serial);
            planes.machines.iter_mut().filter(|it| it.number == *number).for_each(|it| it.maker = Maker::AksEngine);
        }
        Step::Run { task: Task::Join(_), targets, .. } => set_members(inventory, |it| it.id == targets[0].id, true),
        Step::Run { task: Task::Leave { address, .. }, .. } => {
            set_members(inventory, |it| cluster.control_plane.address(it.number) == *address, false);
        }
        Step::OneShot(OneShot::ClearTransit(_)) => inventory.copies.in_transit.clear(),
        Step::OneShot(OneShot::ClearTasks(_)) => inventory.copies.left_tasks.clear(),
        Step::OneShot(OneShot::MakeParts(keys)) => {
            let made = inventory.infrastructure.resources.iter_mut().filter(|(key, _)| keys.contains(key));
            made.for_each(|(_, existing)| *existing = Some(Existing::Sound));
            inventory.shared.iter_mut().for_each(|shared| shared.lacking.retain(|key| !keys.contains(key)));
        }
        Step::OneShot(OneShot::DeleteParts(number)) => {
            let names = [wanted(CONTROL_PLANE).nic_name(*number), wanted(CONTROL_PLANE).etcd_disk_name(*number)];
            inventory.shared.iter_mut().for_each(|shared| shared.tagged.retain(|it| !names.contains(&it.name)));
        }
        Step::SetRules { rules, .. } => {
            if let Some(shared) = &mut inventory.shared {
                shared.rules.retain(|rule, _| !rules.contains(rule));
                let set = cluster.security_rules().into_iter().filter(|rule| rules.iter().any(|it| it == rule.name));
                shared.rules.extend(set.map(|rule| (rule.name.into(), rule.text())));
            }
        }
        Step::AddVms { pool, numbers, taints } => {
            add(pool, &mut numbers.clone());
            taint_newest(inventory, pool, numbers.len(), !taints.is_empty());
        }
        Step::Resize { pool, from, to } => {
            let state = inventory.pools.entry(pool.clone()).or_default();
            let is_tainted = state.set.as_ref().is_some_and(|set| set.taints_mark.is_some());
            while state.size() < *to {
                add_machine(cluster, wanted(pool), state, state.next_number(), serial);
            }
            taint_newest(inventory, pool, (to - from) as usize, is_tainted);
        }
        Step::CreateGroup => inventory.infrastructure.group_exists = true,
        Step::DiscardFailed(vm) | Step::Discard(vm) => {
            for (name, state) in &mut inventory.pools {
                state.machines.retain(|machine| wanted(name).vm_name(machine.number) != *vm);
            }
            let group = &mut inventory.infrastructure;
            group.configs.remove(&vm.to_lowercase());
            for (key, existing) in &mut group.resources {
                existing.take_if(|_| key.name().and_then(|name| name.split('/').next()) == Some(vm));
            }
        }
        Step::DeleteResources(resources) => {
            let owned = &mut inventory.owned;
            owned.waves.iter_mut().for_each(|wave| wave.retain(|resource| !resources.contains(resource)));
            owned.volumes.retain(|(disk, _)| !resources.contains(disk));
            owned.record.take_if(|account| resources.contains(account));
        }
        Step::AddToken => {
            let id = token_id(cluster.credentials.bootstrap_token.text().unwrap_or_default());
            inventory.access.iter_mut().for_each(|access| access.tokens.extend([id.into()]));
        }
        Step::DeleteToken(id) => inventory.access.iter_mut().for_each(|access| access.tokens.retain(|it| it != id)),
        Step::UpdateScaleSet { pool, taints } => {
            if let Some(set) = inventory.pools.get_mut(pool).and_then(|state| state.set.as_mut()) {
                *set = SetState { taints_mark: taints_mark(taints), ..renewed(cluster, wanted(pool), set) };
            }
        }
        Step::Relabel { nodes, edit, .. } => {
            let machines = inventory.pools.values_mut().flat_map(|state| &mut state.machines);
            let edited = machines.filter(|machine| nodes.contains(&machine.name)).filter_map(|it| it.node.as_mut());
            edited.for_each(|node| edit.apply_to(&mut node.properties));
        }
        Step::Retag { pool: Some(pool), names, tags, .. } => {
            let machines = inventory.pools.get_mut(pool).into_iter().flat_map(|state| &mut state.machines);
            let edited = machines.filter(|machine| names.contains(&wanted(pool).vm_name(machine.number)));
            edited.for_each(|machine| edit_tags(&mut machine.attachments.tags, tags));
        }
        Step::Retag { pool: None, kind, names, tags } => {
            let tagged = inventory.shared.iter_mut().flat_map(|it| it.tagged.iter_mut().chain(&mut it.inherited));
            tagged
                .filter(|it| it.kind == *kind && names.contains(&it.name))
                .for_each(|it| edit_tags(&mut it.tags, tags));
        }
        Step::NoteChange { pool, change: Some(change) } => {
            inventory.journal.pools.insert(pool.clone(), change.clone());
        }
        Step::NoteChange { pool, change: None } => inventory.journal.pools.retain(|name, _| name != pool),
        Step::Force(forced) => inventory.journal.forced.clone_from(forced),
        Step::Inherit { node, properties } => change_node(inventory, node, |node| {
            node.properties.labels.extend(properties.labels.clone());
            node.properties.annotations.extend(properties.annotations.clone());
            node.properties.taints.extend(properties.taints.clone());
        }),
        Step::Drain { targets, .. } => {
            for target in targets {
                change_node(inventory, &target.name, |node| (node.unschedulable, node.cordoned_by_us) = (true, true));
            }
        }
        Step::Uncordon(name) => change_node(inventory, name, |it| {
            (it.unschedulable, it.cordoned_by_us, it.excluded_by_us) = Default::default()
        }),
        Step::Delete { pool, targets } => {
            // Azure deletes a VM's interface with it.
            let nics: Vec<String> = targets.iter().map(|target| wanted(pool).nic_name(target.number)).collect();
            let shared = inventory.shared.iter_mut().filter(|_| **pool != CONTROL_PLANE);
            shared.for_each(|shared| shared.tagged.retain(|it| !nics.contains(&it.name)));
            let state = inventory.pools.entry(pool.clone()).or_default();
            let gone = state.machines.extract_if(.., |machine| targets.iter().any(|target| target.id == machine.id));
            state.stale_nodes.extend(gone.filter_map(|machine| machine.node));
            // The API server goes with the only control plane, and its Node cannot be seen or deleted.
            if **pool == CONTROL_PLANE && state.machines.is_empty() {
                state.stale_nodes.clear();
            }
            fit_capacity(state);
        }
        Step::DeleteNode { uid, .. } => {
            for state in inventory.pools.values_mut() {
                state.stale_nodes.retain(|node| node.uid != *uid);
                for machine in &mut state.machines {
                    if machine.node.take_if(|node| node.uid == *uid).is_some() {
                        (machine.health, machine.holds_quorum) = (Health::Pending(Fault::NotJoined), false);
                    }
                }
            }
        }
        Step::AdmitPool { pool, pattern } => {
            for listed in inventory.access.iter_mut().filter_map(|access| access.pools.as_mut()) {
                listed.remove(&**pool);
                listed.extend(pattern.clone().map(|pattern| (pool.to_string(), pattern)));
            }
        }
        Step::BindAdmins(group) => inventory.access.iter_mut().for_each(|access| access.admins = Some(group.clone())),
        Step::DeleteNic(name) => {
            let lists = inventory.pools.values_mut().flat_map(|it| [&mut it.loose_nics, &mut it.untagged_nics]);
            lists.for_each(|nics| nics.retain(|nic| nic != name));
        }
        Step::PauseAutoscaler { replicas } | Step::ResumeAutoscaler { replicas } => {
            let paused = matches!(step, Step::PauseAutoscaler { .. });
            if let Some(it) = &mut inventory.autoscaler {
                (it.replicas, it.has_pods) = if paused { (0, false) } else { (*replicas, true) };
                it.paused_from = paused.then_some(*replicas);
            }
        }
        Step::Capture { pool, capture: Some(capture) } | Step::GiveUp { pool, capture, .. } => {
            inventory.journal.captures.insert(pool.clone(), capture.clone());
        }
        Step::Capture { pool, capture: None } => inventory.journal.captures.retain(|name, _| name != pool),
        Step::Run { pool, task: Task::Seal(_), .. } => {
            inventory.prototypes.donor_power.insert(pool.clone(), Power::Stopped);
        }
        Step::OneShot(OneShot::Publish { pool, capture, .. }) => {
            let (pool, name) = (pool.to_string(), capture.version.clone());
            let versions = &mut inventory.prototypes.versions;
            match versions.iter_mut().find(|version| version.pool == pool && version.name == name) {
                Some(version) => version.state = State::Succeeded,
                None => versions.insert(0, ImageVersion { pool, id: name.clone(), name, ..Default::default() }),
            }
        }
        Step::OneShot(OneShot::SetImage { pool, id }) => {
            let set = inventory.pools.get_mut(pool).and_then(|state| state.set.as_mut());
            set.into_iter().for_each(|set| set.image = id.clone().unwrap_or_default());
        }
        Step::OneShot(OneShot::DeletePool(pool)) => {
            inventory.pools.entry(pool.clone()).or_default().set = None;
            let holder = cluster.availability_set_name(wanted(pool));
            inventory.shared.iter_mut().for_each(|shared| shared.tagged.retain(|it| it.name != holder));
        }
        Step::OneShot(OneShot::CreatePool(pool)) => {
            let is_set = cluster.pool(pool).is_some_and(|pool| pool.kind == PoolKind::ScaleSet);
            inventory.pools.entry(pool.clone()).or_default().set =
                is_set.then(|| renewed(cluster, wanted(pool), &SetState::default()));
        }
        Step::SaveEtcd { number, snapshot, .. } if *snapshot == cluster.adoption_snapshot_name(*number) => {
            inventory.copies.before_adoption.push(*number);
        }
        Step::SaveEtcd { snapshot, obsolete, .. } => {
            inventory.shared.iter_mut().for_each(|shared| shared.tagged.retain(|it| !obsolete.contains(&it.name)));
            let all = &mut inventory.copies.snapshots;
            all.retain(|it| it.name != *snapshot && !obsolete.contains(&it.name));
            all.insert(0, Snapshot { name: snapshot.clone(), is_fresh: true, has_failed: false });
        }
        Step::OneShot(_)
        | Step::Run { .. }
        | Step::ValidateTemplate(_)
        | Step::Deploy(_)
        | Step::Follow { .. }
        | Step::SaveRecord
        | Step::ForgetRevision
        | Step::Prove { .. } => {}
    }
}

fn set_members(inventory: &mut Inventory, is_meant: impl Fn(&Machine) -> bool, is_member: bool) {
    let machines = inventory.pools.get_mut(CONTROL_PLANE).into_iter().flat_map(|state| &mut state.machines);
    machines.filter(|machine| is_meant(machine)).for_each(|machine| machine.holds_quorum = is_member);
}

/// A scale set that has been given the model's settings. An empty size or image stands for the model's.
fn renewed(cluster: &Cluster, wanted: &MachineProfile, set: &SetState) -> SetState {
    let mut tags = wanted.tags.clone();
    tags.extend(labels_mark(wanted).map(|mark| (LABELS_TAG.to_owned(), mark)));
    let limits = cluster.addon_settings.autoscaled.get(&wanted.name).copied();
    let is_anothers = limits.is_none() && set.autoscaler.as_ref() != Some(&cluster.id);
    SetState {
        maker: Maker::Armsmith,
        config: Some(config_hash(cluster, wanted)),
        version: Some(cluster.version.clone()),
        limits: if is_anothers { set.limits } else { limits },
        autoscaler: if is_anothers { set.autoscaler.clone() } else { Some(cluster.id.clone()) },
        image: if cluster.is_prototype(&set.image) { set.image.clone() } else { String::new() },
        size: String::new(),
        tags,
        ..set.clone()
    }
}

fn add_machine(cluster: &Cluster, wanted: &MachineProfile, state: &mut PoolState, number: u32, serial: usize) {
    // Azure chooses an instance's id, so its name cannot be foreseen.
    let name = match state.set {
        Some(_) => format!("new instance {number} of {}", wanted.prefix),
        None => wanted.vm_name(number),
    };
    let id = format!("{}-{serial}-{number}", wanted.name);
    let (config, version) = match &state.set {
        Some(set) => (set.config.clone(), set.version.clone()),
        None => (Some(config_hash(cluster, wanted)), Some(cluster.version.clone())),
    };
    let mut node = Node { name: name.clone(), uid: id.clone(), ready: Some(true), ..Node::default() };
    in_place::as_registered(&mut node, wanted, &InPlace::of(cluster, wanted));
    for nics in [&mut state.loose_nics, &mut state.untagged_nics] {
        nics.retain(|nic| *nic != wanted.nic_name(number));
    }
    state.machines.retain(|machine| machine.number != number);
    let crowd = |zone: &&String| state.machines.iter().filter(|machine| machine.zone.as_ref() == Some(*zone)).count();
    let zone = wanted.zones.iter().min_by_key(crowd).filter(|_| state.set.is_some()).cloned();
    state.machines.push(Machine {
        id: MachineId(id.into()),
        maker: state.set.as_ref().map_or(Maker::Armsmith, |set| set.maker),
        node: Some(node),
        zone,
        is_protected: false,
        has_data_disks: false,
        attachments: Attachments { tags: wanted.tags.clone(), ..Attachments::default() },
        size: String::new(),
        image: String::new(),
        changing: false,
        health: Health::Ready,
        holds_quorum: wanted.is_control_plane(),
        generation: 1,
        number,
        name: (&name).into(),
        etcd: None,
        config,
        version,
    });
    state.machines.sort_by_key(|machine| machine.number);
    fit_capacity(state);
}

/// Gives a pool's newest machines the taints of the journal's leavers, with which they were made.
fn taint_newest(inventory: &mut Inventory, pool: &PoolName, count: usize, is_tainted: bool) {
    let leaver = inventory.journal.pools.get(pool).and_then(|change| change.leaving.first()).filter(|_| is_tainted);
    let Some((leaver, state)) = leaver.zip(inventory.pools.get_mut(pool)) else { return };
    for node in state.machines.iter_mut().rev().take(count).filter_map(|machine| machine.node.as_mut()) {
        node.properties.taints.extend_from_slice(&leaver.own.taints);
    }
}

fn fit_capacity(state: &mut PoolState) {
    let size = state.size();
    state.set.iter_mut().for_each(|set| set.capacity = size);
}

fn change_node(inventory: &mut Inventory, name: &str, change: impl FnMut(&mut Node)) {
    let machines = inventory.pools.values_mut().flat_map(|state| &mut state.machines);
    machines.filter_map(|machine| machine.node.as_mut()).filter(|node| node.name == name).for_each(change);
}
