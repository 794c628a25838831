//! What this run has done that neither Azure nor Kubernetes shows. Losing it only means doing it again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use super::{OneShot, Step, Task, TaskKind};
use crate::inventory::{Capture, MachineId, PoolName, ResourceRef, Stage};
use crate::render::EtcdData;

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// A step has changed the cluster.
    pub has_begun: bool,
    /// Azure has validated what is to be built next.
    pub proven: bool,
    /// A part of the first deployment was sent.
    pub deployed: bool,
    /// The marks of `--force` were written or cleared, so they must not be made afresh.
    pub forced: bool,
    pub saved_record: bool,
    pub forgot_revision: bool,
    /// The security rules were written, and whether that was the goal's last step.
    pub wrote_rules: Option<bool>,
    pub snapshots: BTreeSet<String>,
    pub rebuilt: BTreeSet<u32>,
    /// Why a deployment that ran failed scripts again has failed too.
    pub failed_retry: Option<String>,
    /// The VMs that were deleted because their provisioning had failed.
    pub discarded: BTreeSet<String>,
    /// How each drain ended.
    pub drains: BTreeMap<MachineId, Result<(), String>>,
    pub one_shots: Vec<(OneShot, Result<(), String>)>,
    /// What each task answered on each machine, or why it failed.
    pub tasks: BTreeMap<(MachineId, TaskKind), Result<String, String>>,
    /// Each resource that this run tried to delete, with Azure's error if that failed.
    pub deletions: Vec<(ResourceRef, Option<String>)>,
    /// The pools whose new image is there.
    pub published: BTreeSet<PoolName>,
    /// Why this run gave up a capture.
    pub given_up: Option<String>,
    /// The time since the last step.
    pub waited: Duration,
    /// The API server was down at the first look.
    pub began_in_outage: bool,
    /// etcd's members have been asked.
    pub has_surveyed: bool,
    /// Since then, a step has started an etcd that takes a while to answer.
    pub expects_etcd: bool,
    pub removed_members: Vec<Ipv4Addr>,
}

impl Memory {
    /// Notes a step that has succeeded. It does not overwrite a drain's or a task's outcome that is already stored.
    pub fn note(&mut self, step: &Step) {
        self.has_begun |= step.changes_cluster();
        self.note_for_etcd(step);
        match step {
            Step::Prove { .. } | Step::ValidateTemplate(_) => self.proven = true,
            Step::Deploy(_) => (self.deployed, self.proven) = (true, false),
            Step::Force(_) => self.forced = true,
            Step::SetRules { is_last, .. } => self.wrote_rules = Some(*is_last),
            // Its node is about to take pods again.
            Step::Relabel { drained: Some(id), .. } => drop(self.drains.remove(id)),
            Step::SaveRecord => self.saved_record = true,
            Step::ForgetRevision => self.forgot_revision = true,
            Step::SaveEtcd { snapshot, .. } => {
                self.snapshots.insert(snapshot.clone());
            }
            Step::DiscardFailed(vm) => {
                self.discarded.insert(vm.clone());
            }
            Step::Rebuild { numbers, .. } => self.rebuilt.extend(numbers),
            Step::Drain { targets, .. } => {
                for target in targets {
                    self.drains.entry(target.id.clone()).or_insert(Ok(()));
                }
            }
            Step::Run { task, targets, .. } => {
                for target in targets {
                    self.tasks.entry((target.id.clone(), task.kind())).or_insert(Ok(String::new()));
                }
            }
            Step::OneShot(one_shot) => {
                if let OneShot::Publish { pool, .. } = one_shot {
                    self.published.insert(pool.clone());
                }
                self.one_shots.push((one_shot.clone(), Ok(())));
            }
            Step::GiveUp { why, .. } => self.given_up = Some(why.clone()),
            // A new capture may use the same donor, so the earlier drains, one-shots and tasks must be done again.
            Step::Capture { capture: Some(Capture { stage: Stage::Draining, .. }), .. } => {
                (self.drains, self.one_shots, self.tasks) = Default::default();
            }
            _ => {}
        }
    }

    /// What the members have reported is forgotten after any step that may have changed it.
    fn note_for_etcd(&mut self, step: &Step) {
        match step {
            Step::Run { task: Task::Members { .. }, .. } => {
                (self.has_surveyed, self.expects_etcd) = (true, false);
                return self.tasks.retain(|(_, kind), outcome| *kind != TaskKind::Leave || outcome.is_err());
            }
            Step::Run { task: Task::Leave { address, .. }, .. } => self.removed_members.push(*address),
            Step::Rebuild { etcd: EtcdData::Required, .. }
            | Step::OneShot(OneShot::Start { .. })
            | Step::Run { task: Task::Recover(_) | Task::Renew, .. } => self.expects_etcd = true,
            Step::Rebuild { .. } | Step::Discard(_) | Step::Delete { .. } | Step::Run { task: Task::Join(_), .. } => {}
            _ => return,
        }
        self.tasks.retain(|(_, kind), _| *kind != TaskKind::Members);
    }

    /// Whether every member already ran on the backup's data, so that this run of `restore` swapped in none.
    pub fn was_already_restored(&self) -> bool {
        let mut answers = self.tasks.iter().filter(|((_, kind), _)| *kind == TaskKind::RestorePrepare);
        answers.all(|(_, answer)| answer.as_deref() == Ok("restored"))
    }
}
