//! The steps that a plan is made of. Each carries every name that it needs, so the executor chooses nothing.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

use super::{Names, OneShot, Task};
use crate::azure::{ResourceType, TagEdit};
use crate::inventory::{Capture, Forced, Machine, MachineId, Maker, NodeName, PoolChange, PoolName, ResourceRef};
use crate::kubernetes::{Node, NodeEdit, Properties};
use crate::model::AdminGroup;
use crate::model::names::{ADDONS_LABEL, PRINCIPAL_LABEL};
use crate::render::{EtcdData, Key};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "with", rename_all = "camelCase")]
pub enum Step {
    CreateGroup,
    ValidateTemplate(Portion),
    Deploy(Portion),
    /// Deletes a VM whose provisioning failed, so that it is made again. An etcd disk stays.
    DiscardFailed(String),
    /// The same for a control plane that cannot be drained, since no API server works.
    Discard(String),
    Follow {
        deployment: String,
    },
    /// Checks, before anything is deleted, that replacements can be built.
    Prove {
        /// A VM of each pool whose template is to be validated: its pool and number.
        templates: Vec<(PoolName, u32)>,
    },
    SaveEtcd {
        number: u32,
        snapshot: String,
        /// The earlier snapshots that are deleted afterwards.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        obsolete: Vec<String>,
    },
    /// Makes control-plane VMs on their old network interfaces and etcd disks.
    Rebuild {
        numbers: Vec<u32>,
        /// Those among them that exist, and only run their scripts again. Then a failure is stored in the memory.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        again: Vec<u32>,
        etcd: EtcdData,
    },
    UpdateScaleSet {
        pool: PoolName,
        /// What new instances register with, besides the model's taints.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        taints: Vec<String>,
    },
    /// Raises a scale set's capacity. A pool shrinks only by deleting named machines.
    Resize {
        pool: PoolName,
        from: u32,
        to: u32,
    },
    AddVms {
        pool: PoolName,
        numbers: Range<u32>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        taints: Vec<String>,
    },
    NoteChange {
        pool: PoolName,
        change: Option<PoolChange>,
    },
    Force(Option<Forced>),
    Inherit {
        node: NodeName,
        properties: Properties,
    },
    Relabel {
        nodes: Vec<NodeName>,
        #[serde(flatten)]
        edit: NodeEdit,
        /// The machine that was drained for this step.
        #[serde(skip)]
        drained: Option<MachineId>,
    },
    Retag {
        /// The pool whose VMs these are. `None` for resources that the pools share.
        pool: Option<PoolName>,
        #[serde(rename = "type")]
        kind: ResourceType,
        names: Vec<String>,
        tags: TagEdit,
    },
    /// Makes the security rules with these names as the model has them, or removes them.
    SetRules {
        rules: Vec<String>,
        #[serde(skip)]
        is_last: bool,
    },
    /// Cordons all, then drains all.
    Drain {
        pool: PoolName,
        targets: Vec<Target>,
        /// The numbers of the machines that take over the targets' pods. `None` means the whole pool.
        spares: Option<Vec<u32>>,
    },
    /// Takes drained machines out of the load balancers, and deletes them.
    Delete {
        pool: PoolName,
        targets: Vec<Target>,
    },
    DeleteNode {
        name: NodeName,
        uid: String,
    },
    DeleteNic(String),
    /// Lets machines whose names match `pattern` join. With `None`, no machine of the pool may join.
    AdmitPool {
        pool: PoolName,
        pattern: Option<String>,
    },
    /// Makes this group the administrators, in place of any earlier one.
    BindAdmins(AdminGroup),
    /// Registers the model's bootstrap token.
    AddToken,
    /// Deletes the bootstrap token with this id, which is its public half.
    DeleteToken(String),
    Uncordon(NodeName),
    PauseAutoscaler {
        replicas: i32,
    },
    ResumeAutoscaler {
        replicas: i32,
    },
    /// A one-shot's failure does not end the command. It is stored in the memory, and the planner decides what follows.
    OneShot(OneShot),
    /// Runs a task on each of these machines. Failures are stored in the memory, as for a one-shot.
    Run {
        pool: PoolName,
        task: Task,
        targets: Vec<Target>,
    },
    Capture {
        pool: PoolName,
        capture: Option<Capture>,
    },
    /// Notes in the journal that a capture has failed.
    GiveUp {
        pool: PoolName,
        capture: Capture,
        why: String,
    },
    /// Deletes these side by side.
    DeleteResources(Vec<ResourceRef>),
    /// Saves the model that the goal aims at, before the goal is reached.
    SaveRecord,
    /// Removes the revision's tag from the resource group.
    ForgetRevision,
}

/// How much of the first deployment is sent.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Portion {
    /// What an earlier try left undone. `None` is everything.
    pub only: Option<Vec<Key>>,
    /// This is the last part. It is false when more is left than one template can hold.
    pub last: bool,
    /// It runs a failed script again, so its own failure is stored in the memory and does not end the command.
    #[serde(skip)]
    pub retries: bool,
}

/// A machine that a step acts on.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Target {
    pub id: MachineId,
    pub number: u32,
    pub name: NodeName,
    #[serde(skip)]
    pub maker: Maker,
    #[serde(skip)]
    pub node: Option<Node>,
}

impl From<&Machine> for Target {
    fn from(machine: &Machine) -> Self {
        let Machine { id, number, name, maker, node, .. } = machine;
        Self { id: id.clone(), number: *number, name: name.clone(), maker: *maker, node: node.clone() }
    }
}

impl Step {
    pub fn delete_node(node: &Node) -> Self {
        Self::DeleteNode { name: (&node.name).into(), uid: node.uid.clone() }
    }

    /// Bookkeeping, which a user need not be told of.
    pub fn is_quiet(&self) -> bool {
        if let Self::Relabel { edit, .. } = self {
            return edit.labels.keys().all(|key| key == ADDONS_LABEL || key == PRINCIPAL_LABEL);
        }
        matches!(
            self,
            Self::NoteChange { .. }
                | Self::Force(_)
                | Self::Capture { .. }
                | Self::ValidateTemplate(_)
                | Self::SaveRecord
                | Self::ForgetRevision
        )
    }

    /// Whether the operation must be in the record before this step. The others check, prepare or only read, and leave
    /// nothing that a later command must finish.
    pub fn changes_cluster(&self) -> bool {
        !matches!(
            self,
            Self::CreateGroup
                | Self::ValidateTemplate(_)
                | Self::Prove { .. }
                | Self::Follow { .. }
                | Self::OneShot(
                    OneShot::ProvePool(_)
                        | OneShot::OpenTransit
                        | OneShot::UploadBackup(_)
                        | OneShot::CloseTransit
                        | OneShot::OpenBackups
                        | OneShot::ClearTransit(_)
                        | OneShot::ClearTasks(_)
                )
                | Self::Run {
                    task: Task::Logs(_)
                        | Task::Backup(_)
                        | Task::KeepBackup(_)
                        | Task::DryStart
                        | Task::Members { .. }
                        | Task::RestorePrepare { .. },
                    ..
                }
        )
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn join<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
            items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
        }
        let names = |targets: &[Target]| join(targets.iter().map(|target| &target.name));
        match self {
            Self::CreateGroup => write!(f, "create the resource group"),
            Self::ValidateTemplate(_) => write!(f, "validate the template with Azure"),
            Self::Deploy(Portion { only: None, .. }) => write!(f, "deploy the template"),
            Self::Deploy(Portion { only: Some(keys), last: true, .. }) => {
                write!(f, "deploy the remaining {} resources", keys.len())
            }
            Self::Deploy(Portion { only: Some(keys), .. }) => {
                write!(f, "deploy {} resources, as many as one template holds", keys.len())
            }
            Self::DiscardFailed(name) => write!(f, "delete machine {name}, whose provisioning failed"),
            Self::Discard(name) => write!(f, "delete machine {name} without a drain"),
            Self::Follow { deployment } => write!(f, "wait for deployment {deployment}, which is already running"),
            Self::Prove { .. } => write!(f, "validate the templates of the new machines"),
            Self::SaveEtcd { snapshot, obsolete, .. } => {
                write!(f, "save etcd in disk snapshot {snapshot}")?;
                if obsolete.is_empty() { Ok(()) } else { write!(f, ", and delete the older {}", join(obsolete)) }
            }
            Self::Rebuild { numbers, again, .. } if numbers == again => {
                write!(f, "run the provisioning script of control plane node {} again", join(numbers))
            }
            Self::Rebuild { numbers, .. } => write!(f, "create control plane node {}", join(numbers)),
            Self::UpdateScaleSet { pool, taints } if taints.is_empty() => {
                write!(f, "update the scale set of pool {pool}")
            }
            Self::UpdateScaleSet { pool, taints } => {
                write!(f, "make the next extra nodes of pool {pool} start with the taints {}", join(taints))
            }
            Self::Resize { pool, from, to } => write!(f, "grow pool {pool} from {from} to {to}"),
            Self::AddVms { pool, numbers, .. } => write!(f, "add VM {} to pool {pool}", join(numbers.clone())),
            Self::NoteChange { pool, change: Some(_) } => write!(f, "record the pending change to pool {pool}"),
            Self::NoteChange { pool, change: None } => write!(f, "clear the pending change to pool {pool}"),
            Self::Force(Some(_)) => write!(f, "mark the machines to replace"),
            Self::Force(None) => write!(f, "clear the marks of machines to replace"),
            Self::Inherit { node, .. } => write!(f, "copy the old node's labels, annotations and taints to {node}"),
            Self::Relabel { nodes, .. } => {
                write!(
                    f,
                    "set the labels and taints of {}",
                    Names::from(nodes.iter().map(ToString::to_string).collect::<Vec<_>>())
                )
            }
            Self::Retag { names, tags, .. } if tags.values().all(Option::is_none) => {
                write!(f, "remove tag {} from {}", join(tags.keys()), Names::from(names.clone()))
            }
            Self::Retag { names, tags, .. } => {
                write!(f, "set tag {} of {}", join(tags.keys()), Names::from(names.clone()))
            }
            Self::SetRules { rules, .. } => write!(f, "set security rule {}", join(rules)),
            Self::Drain { targets, .. } => write!(f, "cordon and drain {}", names(targets)),
            Self::Delete { targets, .. } => write!(f, "delete machine {}", names(targets)),
            Self::DeleteNode { name, .. } => write!(f, "delete Node {name}"),
            Self::DeleteNic(name) => write!(f, "delete unused network interface {name}"),
            Self::AdmitPool { pool, pattern: Some(_) } => write!(f, "let machines of pool {pool} join"),
            Self::AdmitPool { pool, pattern: None } => write!(f, "stop new machines of pool {pool} from joining"),
            Self::BindAdmins(_) => write!(f, "bind cluster-admin to the current admin certificate's group"),
            Self::AddToken => write!(f, "register the bootstrap token"),
            Self::DeleteToken(id) => write!(f, "delete the earlier bootstrap token {id}"),
            Self::SaveRecord => write!(f, "save the cluster's record"),
            Self::ForgetRevision => write!(f, "remove the record's revision tag from the resource group"),
            Self::Uncordon(name) => write!(f, "uncordon {name}"),
            Self::PauseAutoscaler { .. } => write!(f, "pause cluster-autoscaler"),
            Self::ResumeAutoscaler { .. } => write!(f, "resume cluster-autoscaler"),
            Self::OneShot(one_shot) => one_shot.fmt(f),
            Self::Run { task: Task::Leave { address, .. }, .. } => {
                write!(f, "remove the member at {address} from etcd")
            }
            Self::Run { task, targets, .. } => write!(f, "{} {}", task.kind().action(), names(targets)),
            Self::Capture { pool, .. } => write!(f, "record the progress of the image of pool {pool}"),
            Self::GiveUp { capture, .. } => write!(f, "abandon the image, and return {} to service", capture.name),
            Self::DeleteResources(resources) => write!(f, "delete {}", join(resources.iter().map(ResourceRef::name))),
        }
    }
}
