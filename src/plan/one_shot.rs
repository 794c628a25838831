//! Work whose effect neither Azure nor Kubernetes shows. It is safe to repeat, so each run does it once.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::ControlFlow::Continue;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::pool_view::PoolView;
use super::{Facts, Flow, Refusal, Step, Target, run, stop_at};
use crate::inventory::{Attachments, Capture, Machine, MachineId, NodeName, PoolName, ResourceRef};
use crate::render::Key;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "with", rename_all = "camelCase")]
pub enum OneShot {
    /// Validates the template of a pool that is yet to be made.
    ProvePool(PoolName),
    /// Makes a pool's empty scale set or availability set, and the agents' load balancer if there is none.
    CreatePool(PoolName),
    DeletePool(PoolName),
    /// Makes a container for this command, in the storage account through which files travel.
    OpenTransit,
    UploadBackup(#[serde(serialize_with = "lossy")] PathBuf),
    CloseTransit,
    /// Makes the container for the backups that stay, in the same account.
    OpenBackups,
    /// Deletes these containers of earlier commands.
    ClearTransit(Vec<String>),
    /// Takes earlier commands' tasks out of the script extensions of these VMs.
    ClearTasks(Vec<(PoolName, u32)>),
    /// Gives a VM what people gave its predecessor in Azure.
    PassOn {
        pool: PoolName,
        number: u32,
        id: MachineId,
        name: NodeName,
        attachments: Attachments,
    },
    /// Gives the model's secrets to the extension of one control plane, or of a scale set's model.
    PassSecrets {
        pool: PoolName,
        number: Option<u32>,
    },
    /// Gives a Windows scale set's model the password.
    SetPassword(PoolName),
    /// Makes the outbound rule's own backend pool, and puts this pool's scale set in it if it has one.
    JoinOutboundPool(PoolName),
    /// Gives the agents' outbound rule the model's addresses, idle time and backend pool.
    SetOutboundRule,
    /// Has the public load balancer forward SSH to the control planes, or stop doing so.
    ForwardSsh(bool),
    RewriteSecrets,
    ReissueTokens,
    ForgetAuthorities,
    /// Gives pods the cluster's CA in place of the one that the restore with this id has brought back.
    PublishAuthority(String),
    /// Does nothing but have the record say that the last of aks-engine's masters may go.
    Commit,
    /// Gives a scale set of aks-engine's the identity with which the model pulls images.
    AssignPullIdentity(PoolName),
    /// Deletes what served only aks-engine's machines: DaemonSets, identities, roles, and the masters' OS disks.
    RetireOld,
    /// Makes aks-engine's master of this number again unless it exists, and gives it its roles and etcd's data.
    BringBack(u32),
    /// Deletes the identity and the access that an adoption has added.
    Withdraw,
    /// Deploys what control planes lack to be built on.
    MakeParts(Vec<Key>),
    /// Deletes the interface and the etcd disk of the control plane that had this number.
    DeleteParts(u32),
    /// Puts the first control plane behind the internal load balancer, which came after it.
    JoinInternalBalancer,
    /// Sets or lifts the annotation that keeps cluster-autoscaler away from a node.
    Shield {
        node: NodeName,
        on: bool,
    },
    Snapshot {
        pool: PoolName,
        capture: Capture,
    },
    DeleteSnapshot(PoolName),
    Start {
        pool: PoolName,
        name: NodeName,
        number: u32,
    },
    Publish {
        pool: PoolName,
        capture: Capture,
        run: String,
    },
    /// `None` is the pool's stock image.
    SetImage {
        pool: PoolName,
        id: Option<String>,
    },
    DeleteImage(ResourceRef),
}

/// A script of `parts/tasks`, and what it needs.
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Logs(Logs),
    /// With the file that it is to become.
    Backup(PathBuf),
    /// A backup that stays in the storage account, as the blob of this name.
    KeepBackup(&'static str),
    DryStart,
    RestorePrepare {
        id: String,
        sha256: String,
    },
    RestoreStop(String),
    RestoreStart(String),
    Members {
        /// The seconds for which it waits for an etcd that is starting.
        patience: u32,
    },
    /// Through the member at this address.
    Join(Ipv4Addr),
    /// Removes the member at `address`. If that is the machine's own, its control plane is stopped too.
    Leave {
        address: Ipv4Addr,
        through: Ipv4Addr,
    },
    Count,
    Halt,
    Recover(String),
    Addons,
    Renew,
    Reload,
    Rejoin,
    Clean(String),
    Seal(String),
    Provision,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Logs {
    pub folder: PathBuf,
    /// The user's own collectors; may be empty.
    pub linux_script: Vec<u8>,
    pub windows_script: Vec<u8>,
    /// A signed container that gets a copy of each archive.
    pub upload_to: Option<url::Url>,
}

/// A task without its parameters, some of which are secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum TaskKind {
    Logs,
    Backup,
    DryStart,
    RestorePrepare,
    RestoreStop,
    RestoreStart,
    Members,
    Join,
    Leave,
    Count,
    Halt,
    Recover,
    Addons,
    Renew,
    Reload,
    Rejoin,
    Clean,
    Seal,
    Provision,
}

impl Task {
    pub fn kind(&self) -> TaskKind {
        match self {
            Self::Logs(_) => TaskKind::Logs,
            Self::Backup(_) | Self::KeepBackup(_) => TaskKind::Backup,
            Self::DryStart => TaskKind::DryStart,
            Self::RestorePrepare { .. } => TaskKind::RestorePrepare,
            Self::RestoreStop(_) => TaskKind::RestoreStop,
            Self::RestoreStart(_) => TaskKind::RestoreStart,
            Self::Members { .. } => TaskKind::Members,
            Self::Join(_) => TaskKind::Join,
            Self::Leave { .. } => TaskKind::Leave,
            Self::Count => TaskKind::Count,
            Self::Halt => TaskKind::Halt,
            Self::Recover(_) => TaskKind::Recover,
            Self::Addons => TaskKind::Addons,
            Self::Renew => TaskKind::Renew,
            Self::Reload => TaskKind::Reload,
            Self::Rejoin => TaskKind::Rejoin,
            Self::Clean(_) => TaskKind::Clean,
            Self::Seal(_) => TaskKind::Seal,
            Self::Provision => TaskKind::Provision,
        }
    }
}

impl Serialize for Task {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.kind().serialize(serializer)
    }
}

impl TaskKind {
    /// The name of its script.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// What precedes the machines' names in a step.
    pub fn action(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Logs => ("logs", "collect the logs of"),
            Self::Backup => ("backup", "take a snapshot of etcd on"),
            Self::DryStart => ("dry-start", "download and test-start the new control plane on"),
            Self::RestorePrepare => ("restore-prepare", "unpack the backup on"),
            Self::RestoreStop => ("restore-stop", "stop etcd and the API server on"),
            Self::RestoreStart => ("restore-start", "start etcd from the backup on"),
            Self::Members => ("members", "read etcd's members and data on"),
            Self::Join => ("join", "add an etcd member, first as a learner, for"),
            Self::Leave => ("leave", "remove a member from etcd on"),
            Self::Count => ("count", "record the number of control plane nodes on"),
            Self::Halt => ("halt", "stop the old etcd on"),
            Self::Recover => ("recover", "start a new etcd cluster from the data on"),
            Self::Addons => ("addons", "apply the add-ons on"),
            Self::Renew => ("renew", "renew the certificates of"),
            Self::Reload => ("reload", "restart the components that use the old secrets on"),
            Self::Rejoin => ("rejoin", "restart the kubelet of"),
            Self::Clean => ("clean", "remove the identity and credentials of"),
            Self::Seal => ("seal", "finish cleaning and power off"),
            Self::Provision => (crate::render::task::PROVISION, "provision"),
        }
    }
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl fmt::Display for OneShot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ProvePool(pool) => write!(f, "validate the template of pool {pool}"),
            Self::CreatePool(pool) => write!(f, "create pool {pool}"),
            Self::DeletePool(pool) => write!(f, "delete what is left of pool {pool}"),
            Self::OpenTransit => write!(f, "prepare the storage account for file transfers"),
            Self::OpenBackups => write!(f, "prepare the storage account for a backup of etcd"),
            Self::UploadBackup(file) => write!(f, "upload {}", file.display()),
            Self::CloseTransit => write!(f, "delete the transferred files from the storage account"),
            Self::ClearTransit(_) => write!(f, "delete the files that an earlier command left in the storage account"),
            Self::ClearTasks(_) => write!(f, "remove an earlier command's script from the VM extensions"),
            Self::PassOn { name, .. } => {
                write!(f, "copy the old VM's tags, identities and network security groups to {name}")
            }
            Self::PassSecrets { number: Some(number), .. } => {
                write!(f, "give control plane node {number} the new secrets")
            }
            Self::PassSecrets { pool, .. } => {
                write!(f, "give the scale set of pool {pool} the current bootstrap token and secrets")
            }
            Self::SetPassword(pool) => write!(f, "give the scale set of pool {pool} the new password"),
            Self::JoinOutboundPool(pool) => write!(f, "prepare the outbound backend pool for pool {pool}"),
            Self::SetOutboundRule => write!(f, "set the outbound rule and its addresses"),
            Self::ForwardSsh(true) => write!(f, "turn on SSH forwarding in the load balancer"),
            Self::ForwardSsh(false) => write!(f, "turn off SSH forwarding in the load balancer"),
            Self::RewriteSecrets => write!(f, "rewrite every Secret to encrypt it"),
            Self::ReissueTokens => write!(f, "reissue the tokens in service account Secrets"),
            Self::ForgetAuthorities => {
                write!(f, "remove the old CAs from those that the API servers publish")
            }
            Self::PublishAuthority(_) => write!(f, "recreate the backup's pods with the cluster's current CA"),
            Self::Commit => {
                write!(f, "record that the last old master may be replaced, which is the point of no return")
            }
            Self::AssignPullIdentity(pool) => {
                write!(f, "give the scale set of pool {pool} the identity that pulls images")
            }
            Self::RetireOld => {
                write!(f, "delete the old machines' DaemonSets, identities and roles, and the old masters' OS disks")
            }
            Self::BringBack(number) => write!(f, "bring aks-engine's master {number} back from its OS disk"),
            Self::Withdraw => write!(f, "delete the identity and the access that the adoption added"),
            Self::MakeParts(keys) => {
                write!(f, "create {}", keys.iter().filter_map(Key::name).collect::<Vec<_>>().join(", "))
            }
            Self::DeleteParts(number) => {
                write!(f, "delete the network interface and the etcd disk of control plane node {number}")
            }
            Self::JoinInternalBalancer => write!(f, "put control plane node 0 behind the internal load balancer"),
            Self::Shield { node, on: true } => write!(f, "protect {node} from scale-down by cluster-autoscaler"),
            Self::Shield { node, on: false } => write!(f, "let cluster-autoscaler scale down {node} again"),
            Self::Snapshot { capture, .. } => write!(f, "snapshot the OS disk of {}", capture.name),
            Self::DeleteSnapshot(pool) => write!(f, "delete the snapshot of pool {pool}"),
            Self::Start { name, .. } => write!(f, "start {name}"),
            Self::Publish { pool, capture, .. } => write!(f, "publish image {} of pool {pool}", capture.version),
            Self::SetImage { pool, id: Some(_) } => write!(f, "point pool {pool} at its new image"),
            Self::SetImage { pool, id: None } => write!(f, "return pool {pool} to its stock image"),
            Self::DeleteImage(reference) => write!(f, "delete {}", reference.name()),
        }
    }
}

impl Facts<'_> {
    /// Runs a one-shot unless this run has tried it. Then it goes on, with the reason if the one-shot failed.
    pub(super) fn try_once(self, one_shot: OneShot) -> Flow<Option<Refusal>> {
        match self.memory.one_shots.iter().find(|(tried, _)| *tried == one_shot) {
            Some((_, outcome)) => {
                Continue(outcome.clone().err().map(|why| Refusal::OneShotFailed { one_shot: one_shot.into(), why }))
            }
            None => run(Step::OneShot(one_shot)),
        }
    }

    pub(super) fn once(self, one_shot: OneShot) -> Flow {
        stop_at(self.try_once(one_shot)?)
    }
}

impl PoolView<'_> {
    /// Goes on once each machine has been tried, with a reason for each on which it failed.
    pub fn try_task(&self, task: &Task, machines: &[&Machine]) -> Flow<Vec<Refusal>> {
        let outcome = |machine: &Machine| self.facts.memory.tasks.get(&(machine.id.clone(), task.kind()));
        let targets: Vec<Target> = machines.iter().filter(|it| outcome(it).is_none()).map(|it| (*it).into()).collect();
        if !targets.is_empty() {
            return run(Step::Run { pool: self.name(), task: task.clone(), targets });
        }
        let failure = |machine: &&Machine| {
            let why = outcome(machine)?.clone().err()?;
            Some(Refusal::TaskFailed { action: task.kind().action(), node: machine.name.clone(), why })
        };
        Continue(machines.iter().filter_map(failure).collect())
    }

    pub fn task(&self, task: &Task, machines: &[&Machine]) -> Flow {
        stop_at(self.try_task(task, machines)?)
    }
}
