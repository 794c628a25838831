//! Giving etcd the model's members. Each control plane is asked first, and again after every step.
//!
//! | What the members report | Next |
//! |---|---|
//! | A certificate has expired | Renew it |
//! | None has a quorum | See [`quorum`] |
//! | A voter has its disk and no VM | Rebuild the VM |
//! | A machine that is no healthy member runs no task, or could not join | Delete it, and keep its disk |
//! | A member is not healthy | Stop it and remove it, which only lowers the majority that is needed |
//! | A wanted number has no VM | Build one that starts nothing |
//! | A wanted number is no voter | Have it join as a learner, which is promoted once it has caught up |
//! | A machine's number is beyond the count | Save etcd, drain it, remove its member, and delete it |
//!
//! etcd takes a learner only while every member is connected, which is why dead members go before any joins.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::ControlFlow::Continue;

use super::maintenance::await_api;
use super::pool_view::{PoolView, await_pending};
use super::{Flow, Mend, Names, OneShot, Refusal, Task, TaskKind, copies, quorum, shared, stop, stop_at};
use crate::inventory::{EtcdReport, EtcdState, Machine, Member, Outage, keeps_quorum};
use crate::render::EtcdData;

/// A member may be removed again after a join that failed. A third time would go on forever.
const MOST_REMOVALS: usize = 2;

pub type Reports<'a> = BTreeMap<u32, (&'a Machine, EtcdReport)>;

/// An etcd that has a quorum.
struct Etcd<'a> {
    planes: &'a PoolView<'a>,
    reports: &'a Reports<'a>,
    members: &'a [Member],
    /// The machine that has listed them. It is a healthy voter.
    witness: &'a Machine,
}

pub fn plan(planes: &PoolView<'_>, goal: &Mend) -> Flow {
    let reports = survey(planes, goal)?;
    for (machine, _) in reports.values().filter(|(_, report)| report.data == EtcdState::Expired) {
        planes.task(&Task::Renew, &[machine])?;
    }
    let mut quorate =
        reports.values().filter_map(|(machine, report)| Some((*machine, report, report.members.as_ref()?)));
    let Some((witness, report, members)) = quorate.next() else {
        return if goal.repairs {
            quorum::regain(planes, goal, &reports)
        } else {
            stop(Refusal::NeedsRepair(Names::of(&planes.state.machines)))
        };
    };
    let etcd = Etcd { planes, reports: &reports, members, witness };
    // Members whose data was wiped may have formed an empty cluster, even under the same id. Nothing may join that one.
    let is_outside = |machine: &Machine| etcd.member(machine.number).is_none_or(|it| !it.is_healthy);
    let rival =
        quorate.find(|(machine, other, _)| other.cluster != report.cluster || is_outside(machine)).map(|it| it.0);
    let ahead =
        reports.values().find(|(it, other)| is_outside(it) && other.has_data() && other.revision > report.revision);
    if let Some(other) = rival.or(ahead.map(|it| it.0)) {
        return stop(Refusal::TwoClusters(witness.name.clone(), other.name.clone()));
    }
    if !goal.repairs {
        let lasting = (0..goal.from.min(planes.wanted.count))
            .filter(|number| etcd.member(*number).is_some_and(|it| !it.is_healthy));
        let unwell: Vec<String> = lasting.map(|number| planes.wanted.vm_name(number)).collect();
        stop_at((!unwell.is_empty()).then(|| Refusal::NeedsRepair(unwell.into())))?;
    }
    let is_voter =
        |number: &u32| planes.has_etcd_disk(*number) && etcd.member(*number).is_some_and(|it| !it.is_learner);
    planes.build(planes.absent().filter(is_voter).collect(), EtcdData::Required)?;
    etcd.require_api(goal)?;
    etcd.delete_useless_machines()?;
    for member in members.iter().filter(|it| !it.is_healthy || it.is_learner && !etcd.is_wanted(it.address)) {
        // Once it is removed, an etcd without data could start as a cluster of its own.
        let own =
            planes.state.machines.iter().filter(|it| !member.is_healthy && etcd.address(it.number) == member.address);
        planes.try_task(&Task::Halt, &own.collect::<Vec<_>>())?;
        etcd.remove(member.address, witness)?;
    }
    etcd.add_members(goal)?;
    etcd.remove_surplus()
}

fn survey<'a>(planes: &PoolView<'a>, goal: &Mend) -> Flow<Reports<'a>> {
    let (memory, machines) = (planes.facts.memory, &planes.state.machines);
    let patience = match (memory.expects_etcd, memory.has_surveyed) {
        (true, _) => 300,
        (false, false) => 45,
        (false, true) => 10,
    };
    planes.try_task(&Task::Members { patience }, &machines.iter().collect::<Vec<_>>())?;
    let report = |machine: &Machine| match &memory.tasks[&(machine.id.clone(), TaskKind::Members)] {
        Ok(answer) if answer.is_empty() => assumed(planes, goal, machine),
        answer => answer.as_ref().ok().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default(),
    };
    Continue(machines.iter().map(|machine| (machine.number, (machine, report(machine)))).collect())
}

/// What a preview takes a machine to report: the record's members, and the changes that it has foreseen.
fn assumed(planes: &PoolView<'_>, goal: &Mend, machine: &Machine) -> EtcdReport {
    let (plane, removed) = (&planes.facts.cluster.control_plane, &planes.facts.memory.removed_members);
    let member = |number: u32| {
        let (address, is_healthy) = (plane.address(number), planes.at(number).is_some_and(|it| it.holds_quorum));
        let is_listed = is_healthy || number < goal.from && !removed.contains(&address);
        is_listed.then_some(Member { address, is_learner: false, is_healthy })
    };
    let members = machine.holds_quorum.then(|| (0..goal.from.max(planes.wanted.count)).filter_map(member).collect());
    let data = if machine.holds_quorum { EtcdState::Running } else { EtcdState::None };
    EtcdReport { data, serves_api: machine.holds_quorum, members, ..EtcdReport::default() }
}

impl Etcd<'_> {
    fn address(&self, number: u32) -> Ipv4Addr {
        self.planes.facts.cluster.control_plane.address(number)
    }

    fn member(&self, number: u32) -> Option<&Member> {
        self.members.iter().find(|member| member.address == self.address(number))
    }

    fn is_wanted(&self, address: Ipv4Addr) -> bool {
        self.planes.facts.cluster.control_plane.addresses.contains(&address)
    }

    /// If etcd is well and no API server is, one machine is made anew, without the drain that nothing could carry out.
    fn require_api(&self, goal: &Mend) -> Flow {
        let (planes, facts) = (self.planes, self.planes.facts);
        let Some(outage) = facts.inventory.api_down.clone() else { return Continue(()) };
        let is_down = matches!(outage, Outage::NoAnswer(_)) && self.reports.values().all(|(_, it)| !it.serves_api);
        let may_stop =
            |it: &&Machine| self.members.len() == 1 || keeps_quorum(self.members, self.address(it.number), false);
        let victim = planes.state.machines.iter().filter(|it| it.number < planes.wanted.count).find(may_stop);
        match victim.filter(|_| goal.repairs && is_down && facts.memory.rebuilt.is_empty()) {
            Some(victim) => quorum::discard(planes, victim),
            None if facts.memory.has_begun => await_api(facts),
            None => stop(Refusal::ApiOutOfReach(outage)),
        }
    }

    fn delete_useless_machines(&self) -> Flow {
        let (planes, tasks) = (self.planes, &self.planes.facts.memory.tasks);
        let wanted = self.reports.values().filter(|(machine, _)| machine.number < planes.wanted.count);
        for (machine, _) in
            wanted.filter(|(it, _)| self.member(it.number).is_none_or(|it| it.is_learner || !it.is_healthy))
        {
            let failure = |kind| Some((kind, tasks.get(&(machine.id.clone(), kind))?.clone().err()?));
            match [TaskKind::Members, TaskKind::Halt, TaskKind::Join].into_iter().find_map(failure) {
                Some(_) if machine.generation == 0 => planes.retire(&[machine])?,
                Some((kind, why)) => {
                    return stop(Refusal::TaskFailed { action: kind.action(), node: machine.name.clone(), why });
                }
                None => {}
            }
        }
        Continue(())
    }

    fn remove(&self, address: Ipv4Addr, runner: &Machine) -> Flow {
        let removals = self.planes.facts.memory.removed_members.iter().filter(|it| **it == address).count();
        if removals >= MOST_REMOVALS || !keeps_quorum(self.members, address, true) {
            return stop(Refusal::MemberStays(address));
        }
        let others = self.members.iter().filter(|it| it.is_healthy && !it.is_learner && it.address != address);
        let Some(through) = others.map(|it| it.address).min() else { return stop(Refusal::MemberStays(address)) };
        self.planes.task(&Task::Leave { address, through }, &[runner])
    }

    /// All the machines are built first, so that etcd has an even number of voters only for moments.
    fn add_members(&self, goal: &Mend) -> Flow {
        let (planes, facts) = (self.planes, self.planes.facts);
        if goal.resizes && planes.absent().next().is_some() {
            shared::admit_control_planes(facts)?;
        }
        planes.build(planes.absent().collect(), EtcdData::Standby)?;
        if goal.from == 1 && planes.wanted.count > 1 {
            facts.once(OneShot::JoinInternalBalancer)?;
        }
        let mut wanted = planes.state.machines.iter().filter(|machine| machine.number < planes.wanted.count);
        let Some(joiner) = wanted.find(|it| self.member(it.number).is_none_or(|it| it.is_learner)) else {
            return Continue(());
        };
        planes.task(&Task::Join(self.address(self.witness.number)), &[joiner])?;
        stop(Refusal::NotBack(Names::of([joiner])))
    }

    fn remove_surplus(&self) -> Flow {
        let planes = self.planes;
        let (staying, surplus): (Vec<&Machine>, Vec<&Machine>) =
            planes.state.machines.iter().partition(|machine| machine.number < planes.wanted.count);
        let Some(&leaver) = surplus.last() else { return Continue(()) };
        if self.member(leaver.number).is_some() {
            await_pending(staying.iter().copied())?;
            let unwell = Names::of(staying.iter().copied().filter(|machine| !machine.holds_quorum));
            stop_at((!unwell.is_empty()).then_some(Refusal::NeedsRepair(unwell)))?;
            if planes.facts.memory.snapshots.is_empty() {
                copies::save_etcd(planes, leaver)?;
            }
            planes.drain(&[leaver])?;
            planes.report_undrained(&[leaver])?;
            // It removes itself if it can, so that its API server stops with its etcd and not a Run Command later.
            let runs_tasks = self.reports[&leaver.number].1.members.is_some();
            self.remove(self.address(leaver.number), if runs_tasks { leaver } else { self.witness })?;
        }
        planes.retire(&[leaver])
    }
}
