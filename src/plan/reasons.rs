//! Why the planner waits, and why it stops.

use std::fmt;

use semver::Version;

use super::OneShot;
use crate::inventory::{Fault, Machine, NodeName, Outage, PoolName};
use crate::model::EtcdStepError;

/// Machines or pods, of which a message shows the first few.
#[derive(Clone, Debug, PartialEq)]
pub struct Names(Vec<String>);

impl From<Vec<String>> for Names {
    fn from(names: Vec<String>) -> Self {
        Self(names)
    }
}

impl Names {
    pub fn of<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> Self {
        Self(machines.into_iter().map(|machine| machine.name.to_string()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        f.write_str(&self.0.iter().take(SHOWN).map(|name| name.as_str()).collect::<Vec<_>>().join(", "))?;
        if self.0.len() > SHOWN { write!(f, " and {} more", self.0.len() - SHOWN) } else { Ok(()) }
    }
}

/// Its text follows "waiting for".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Waiting {
    #[error("the API server to answer")]
    ApiServer,
    #[error("Azure to finish changing pool {0}")]
    Azure(PoolName),
    #[error("{0} to be Ready")]
    Ready(Names),
    #[error("the etcd members to report their state")]
    Members,
    #[error("{members} to apply the add-ons and report etcd's cluster version {version}")]
    EtcdCluster { members: Names, version: String },
    #[error("cluster-autoscaler to stop")]
    Autoscaler,
    #[error("{0} to power off")]
    PowerOff(NodeName),
    #[error("the deployment to finish")]
    Deployment,
}

/// Why a goal cannot be reached from here. Where there is a remedy, its text names it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Several(Vec<Refusal>),
    #[error("{refusal}\nThe cluster also has unfinished work: {unfinished}.")]
    Besides { refusal: Box<Refusal>, unfinished: String },

    #[error("{0}")]
    ApiExpired(Outage),
    #[error(
        "{0}, and the resource group has no control plane VM of this cluster. If an upgrade was interrupted, run it \
         again; otherwise run `armsmith repair` to rebuild the control plane"
    )]
    NoControlPlane(Outage),
    #[error(
        "{outage}, and only {present} of {count} control plane VMs exist. Run `armsmith repair` to rebuild the others"
    )]
    NoQuorum { outage: Outage, present: Names, count: u32 },
    #[error("{0}. Check that {1} can be reached from here; if it can, run `armsmith repair`")]
    ApiDown(Outage, Names),
    #[error(
        "{0}, although a check on its own machine shows that it is ready. Check the network path from here, and the \
         rules of the network security group"
    )]
    ApiOutOfReach(Outage),
    #[error("{0}; `armsmith get-logs --control-plane-only` may show why")]
    ApiNotBack(Outage),
    #[error("{0}; armsmith will not use it. Point --kubeconfig and --apiserver at this cluster, or leave them out")]
    WrongApiServer(Outage),
    #[error("this kubeconfig is not allowed to read the administrators' ClusterRoleBinding; leave out --kubeconfig")]
    NoRights,
    #[error("the cluster has been deleted: the resource group has neither its record nor any of its machines")]
    Deleted,

    #[error(
        "this folder's bootstrap token is not the cluster's, so a newer copy of the folder has replaced it; use that \
         copy, or if it is lost, run `armsmith rotate-certs --bootstrap-token`"
    )]
    OldToken,
    #[error(
        "the settings of pool {0} are not those that were last applied from this folder, so a newer copy of the folder \
         has changed it; use that copy, or if it is lost, make its changes in this one"
    )]
    OldSettings(PoolName),
    #[error(
        "an unfinished restore has left the control plane partly stopped or partly restored; run `armsmith restore` \
         again to finish it first"
    )]
    RestoreUnderWay,
    #[error(
        "an image of {donor} is unfinished; finish it with `armsmith prototype update --target-node {donor}`, or \
         abandon it with `armsmith prototype reset --node-pool {pool}`"
    )]
    CaptureUnderWay { pool: PoolName, donor: NodeName },

    #[error(
        "this would undo what was changed in Azure:{}\nTo keep that, write the same values into the model; to undo it, \
         run `armsmith apply` with the same -g or -m",
        .0.iter().map(|line| format!("\n- {line}")).collect::<String>()
    )]
    Drifted(Vec<String>),

    #[error(
        "a new CA would invalidate the service account token in {0}, and an immutable Secret cannot be given a new \
         one; recreate each such Secret without `immutable: true`, or delete it"
    )]
    ImmutableTokens(Names),
    #[error("the file is not a snapshot of this cluster's etcd; to restore it anyway, add --force")]
    ForeignBackup,
    #[error(
        "the file is a snapshot of Kubernetes 1.{backup}, and the control plane runs 1.{cluster}, which may misread it; \
         to restore it anyway, add --force"
    )]
    BackupOfOtherMinor { backup: u64, cluster: u64 },

    #[error(
        "{0} would be deleted, but has instance protection; turn that off in Azure, or first remove it by name with \
         `armsmith scale --remove-node`"
    )]
    Protected(Names),
    #[error(
        "the data disks of {machines} are part of a scale set, and would be destroyed; allow that with \
         --delete-data-disks, or with deleteDataDisks on pool {pool} while the model has it"
    )]
    DataDisks { pool: PoolName, machines: String },
    #[error(
        "the emptyDir data of {pods} would be lost; allow that with --delete-emptydir-data, or with deleteEmptyDirData \
         on pool {pool}"
    )]
    LocalData { pool: PoolName, pods: Names },
    #[error(
        "a node that would be deleted may hold the data of PersistentVolume {0}; move the data and delete the volume, \
         or allow its loss with --delete-local-volumes"
    )]
    LocalVolumes(Names),
    #[error("no controller would recreate {0}; move or delete them, or allow their loss with --evict-unmanaged-pods")]
    UnmanagedPods(Names),
    /// What Azure has said that it would refuse, with the remedy.
    #[error("{0}")]
    ByAzure(String),
    #[error(
        "the dry start on {node} shows that a new control plane node would not start: {why}\nNo machine was replaced. \
         Correct the version, the model or the mirror; or, if the dry start is at fault, add --skip-dry-start"
    )]
    DryStartFailed { node: NodeName, why: String },

    #[error(
        "the resource group has only {size} of this cluster's {count} control plane VMs; run `armsmith repair` to \
         rebuild the missing ones"
    )]
    ControlPlaneMissing { size: u32, count: u32 },
    #[error(
        "the replacement of a control plane node is unfinished; run the upgrade again with --control-plane-only, then \
         abort"
    )]
    ControlPlaneHalfReplaced,
    #[error(
        "{victim} cannot be replaced while {unwell} is also unhealthy, because etcd could lose its quorum. Run \
         `armsmith repair`"
    )]
    QuorumAtRisk { victim: NodeName, unwell: Names },
    #[error(
        "etcd has a member at {0} that is not a control plane node and does not answer, so etcd would lose its quorum \
         while a node is replaced; remove that member with `etcdctl member remove`"
    )]
    DeadMembers(Names),
    #[error("a change to etcd's membership is unfinished; `armsmith status` shows the command that finishes it")]
    MembersChanging,
    #[error(
        "control plane nodes cannot be given new secrets while the CA is being replaced; finish that first with \
         `armsmith rotate-certs --ca`"
    )]
    RekeyUnderWay,
    #[error("{0} is not a healthy member of etcd; run `armsmith repair` first")]
    NeedsRepair(Names),
    #[error(
        "no disk has etcd's data any more; run `armsmith restore FILE` to recreate the control plane from a backup"
    )]
    NoEtcdData,
    #[error(
        "etcd has no quorum, and only {0} may have its data. `armsmith repair --recover-etcd` starts a new etcd \
         cluster from the newest surviving data, and loses any write that only the other members had; `armsmith \
         restore FILE` restores a backup instead"
    )]
    QuorumLost(Names),
    #[error(
        "{0} is in an etcd cluster that has a quorum, but {1} is outside that cluster, and has either its own quorum \
         or newer data. One of the two may have started with an empty disk; delete the VMs and etcd disks of the side \
         that did, and run `armsmith repair` again"
    )]
    TwoClusters(NodeName, NodeName),
    #[error(
        "etcd's member at {0} cannot be removed without risking the quorum; `armsmith get-logs --control-plane-only` may show why"
    )]
    MemberStays(std::net::Ipv4Addr),
    #[error(
        "the resource group has none of this cluster's resources; recreate the cluster with `armsmith deploy` on its \
         folder, and then restore a backup"
    )]
    NothingToMend,
    #[error("a control plane node could not be created: {0}")]
    NotBuilt(String),

    #[error(
        "{name} is at {version}, and Kubernetes cannot go back to {target}; `armsmith get-versions --version \
         {version}` lists the versions that it can be upgraded to"
    )]
    Downgrade { name: String, version: Version, target: Version },
    #[error("the control plane is at {0} and must be upgraded before the pools; upgrade it with --control-plane-only")]
    ControlPlaneFirst(Version),
    #[error("the control plane is at {0} and can be upgraded only one minor version at a time; upgrade to \
             {major}.{minor} first", major = .0.major, minor = .0.minor + 1)]
    SkipsMinor(Version),
    #[error("{name} is at {version}, too far behind {target}; upgrade its pool to {plane} first")]
    KubeletTooOld { name: String, version: Version, target: Version, plane: Version },
    #[error(
        "a new node would be at {new}, which the control plane at {plane} does not support; run `armsmith upgrade` first"
    )]
    NewNodeUnsupported { new: Version, plane: Version },
    #[error("{member} runs etcd {running}, and the model's etcdVersion resolves to {wanted}; {remedy}")]
    Etcd { member: NodeName, running: Version, wanted: Version, remedy: EtcdStepError },
    #[error(
        "an unfinished command may have upgraded etcd's data to {begun}, which {wanted} cannot read; set etcdVersion \
         to a patch release of the newer minor version"
    )]
    EtcdMayBeNewer { begun: Version, wanted: Version },

    #[error(
        "pool {pool} is in the model, but the resource group has no scale set {set}; recreate it with `armsmith \
         addpool --node-pool {pool}`, or remove the pool with `armsmith removepool`"
    )]
    NoScaleSet { pool: PoolName, set: String },
    #[error(
        "pool {0} is an availability set, and a VM that armsmith creates cannot join while aks-engine's masters run; \
         take the cluster over with `armsmith adopt --commit` first"
    )]
    AksEnginePool(PoolName),
    #[error("aks-engine made {0}, so armsmith cannot collect logs there; use `aks-engine get-logs`")]
    AksEngineLogs(Names),
    #[error(
        "the cluster is still being taken over from aks-engine; finish that with `armsmith adopt --commit`{}",
        if *.can_abort { ", or undo it with `armsmith adopt --abort`" } else { "" }
    )]
    AdoptionUnderWay { can_abort: bool },
    #[error(
        "this adoption was aborted, and aks-engine manages the cluster again; use the folder that aks-engine wrote"
    )]
    AdoptionAborted,
    #[error(
        "the last of aks-engine's masters is gone or unhealthy, and replacing it is the point of no return; continue \
         with `armsmith adopt --commit`, or go back with `armsmith adopt --abort`"
    )]
    NotCommitted,
    #[error(
        "the adoption is past its point of no return, since aks-engine's etcd may no longer read the data; finish it \
         with `armsmith adopt`"
    )]
    PastReturn,
    #[error(
        "etcd still has keys of its v2 API, with which etcd 3.6 does not start; keep it at 3.5 by running the command \
         again with --set orchestratorProfile.kubernetesConfig.etcdVersion={0}"
    )]
    EtcdV2Keys(Version),
    #[error(
        "cluster-autoscaler keeps pool {pool} at {least} to {most} nodes, so it cannot have {count}; choose a count in \
         that range, or change the pool's min-nodes and max-nodes"
    )]
    OutsideAutoscaler { pool: PoolName, least: u32, most: u32, count: u32 },
    #[error(
        "pool {pool} has {most} machines, the most that Azure allows, so there is no room for an extra node; use \
         --max-surge 0"
    )]
    NoRoomForSpare { pool: PoolName, most: u32 },
    #[error("pool {pool} can have at most {limit} nodes, so {more} more do not fit")]
    NoRoomForNodes { pool: PoolName, limit: u32, more: u32 },
    #[error("pool {pool} has no node {node}; `armsmith status --nodes` lists them")]
    NoSuchNode { pool: PoolName, node: NodeName },
    #[error("the cluster has no machine {name}; it has {all}")]
    NoSuchMachine { name: String, all: Names },
    #[error("the resource group has no machine of this cluster; check that -g names the right one")]
    NoMachines,

    #[error(
        "a prototype needs a Linux scale set with managed OS disks{}",
        .0.iter().map(|(pool, why)| format!("; pool {pool} {why}")).collect::<String>()
    )]
    NoEligiblePool(Vec<(PoolName, &'static str)>),
    #[error("pool {0} has no such node; `armsmith status --nodes` lists them")]
    NoSuchDonor(PoolName),
    #[error("{0} is not Ready; choose a healthy node")]
    DonorNotReady(NodeName),
    #[error("{0} is cordoned; uncordon it, or choose another")]
    DonorCordoned(NodeName),
    #[error("{0} differs from the model; run `armsmith update` first, or choose another")]
    DonorOutdated(NodeName),
    #[error("pool {0} is being changed; `armsmith status` shows what to finish first")]
    PoolChanging(PoolName),
    #[error("{0}\nIf you cannot repair that instance, delete it in Azure. It has already been drained.")]
    DonorStuck(Box<Refusal>),
    #[error("{0}\nNothing was published.")]
    CaptureGivenUp(String),
    #[error("image {0} was published, but something else has deleted it")]
    ImageGone(String),

    #[error("deployment {0} is still running; run `armsmith deploy` on the saved model to wait for it")]
    DeploymentRunning(String),
    #[error(
        "{0} cannot be corrected, because the deployment has already created the resources that use it; set it back, \
         or run `armsmith delete` and deploy the corrected model"
    )]
    NotCorrectable(String),
    #[error("pool {0} exists, so its count cannot be corrected; set it back, and use `armsmith scale` afterwards")]
    CountNotCorrectable(PoolName),
    #[error(
        "pool {0} cannot be added to a deployment that has already begun; leave it out, and use `armsmith addpool` \
         afterwards"
    )]
    PoolTooLate(PoolName),

    #[error("the provisioning script failed again: {0}")]
    ScriptFailedAgain(String),
    #[error("{0} did not become healthy: {1}")]
    Broken(NodeName, Fault),
    #[error("{0} did not become healthy; `armsmith get-logs` may show why")]
    NotBack(Names),
    #[error("{0} is new, but joined with a configuration that differs from the model")]
    WrongConfiguration(Names),
    #[error("{node} could not be drained, so it is kept and stays cordoned: {why}")]
    NotDrained { node: NodeName, why: String },
    #[error("could not {one_shot}: {why}")]
    OneShotFailed { one_shot: Box<OneShot>, why: String },
    #[error("could not {action} {node}: {why}")]
    TaskFailed { action: &'static str, node: NodeName, why: String },
    #[error("{resource} is still there: {why}")]
    NotDeleted { resource: String, why: String },
}

impl Refusal {
    /// `None` if there is no reason.
    pub fn of_all(reasons: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut reasons: Vec<Self> = reasons.into_iter().collect();
        if reasons.len() > 1 { Some(Self::Several(reasons)) } else { reasons.pop() }
    }

    /// Whether a rerun by itself would end in the same way.
    pub fn needs_a_person(&self) -> bool {
        match self.cause() {
            Self::Several(reasons) => reasons.iter().any(Self::needs_a_person),
            Self::Broken(..) | Self::NotBack(_) | Self::OneShotFailed { .. } | Self::TaskFailed { .. } => false,
            Self::NotBuilt(_) | Self::NotDeleted { .. } | Self::CaptureGivenUp(_) | Self::DonorStuck(_) => false,
            other => !other.is_outage(),
        }
    }

    fn cause(&self) -> &Self {
        if let Self::Besides { refusal, .. } = self { refusal } else { self }
    }

    pub fn is_outage(&self) -> bool {
        matches!(
            self.cause(),
            Self::ApiExpired(_)
                | Self::NoControlPlane(_)
                | Self::NoQuorum { .. }
                | Self::ApiDown(..)
                | Self::ApiOutOfReach(_)
                | Self::ApiNotBack(_)
        )
    }

    /// Whether no step that comes before it could cure it.
    pub fn is_certain(&self) -> bool {
        match self {
            Self::Several(reasons) => reasons.iter().any(Self::is_certain),
            Self::KubeletTooOld { .. } | Self::NoScaleSet { .. } | Self::NoRoomForSpare { .. } => true,
            Self::Drifted(_) | Self::OutsideAutoscaler { .. } | Self::Downgrade { .. } => true,
            _ => false,
        }
    }

    /// Whether a flag that allows a loss would cure it.
    pub fn lacks_consent(&self) -> bool {
        match self.cause() {
            Self::Several(reasons) => reasons.iter().all(Self::lacks_consent),
            other => matches!(
                other,
                Self::DataDisks { .. } | Self::LocalData { .. } | Self::LocalVolumes(_) | Self::UnmanagedPods(_)
            ),
        }
    }

    pub fn is_dry_start(&self) -> bool {
        matches!(self.cause(), Self::DryStartFailed { .. })
    }

    pub fn is_old_folder(&self) -> bool {
        matches!(self.cause(), Self::OldToken | Self::OldSettings(_))
    }
}
