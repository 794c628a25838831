//! A command's work on one cluster: noting its operation, running its goal, and saving what came of it.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context as _, Result, bail, ensure};

use super::conclusion::{self, Ending, Reached};
use super::record::{self, Accepts, Loaded};
use super::work::Work;
use super::{Context, NO_KUBECONFIG, Source, Timing, expiry};
use crate::execute::{Clients, Event, Executor, Options, Preview, Recorder, Run};
use crate::inventory::{self, Extent, GroupInventory, Inventory, RecordState, Stale};
use crate::kubernetes::Kube;
use crate::model::{Cluster, Deployment, MachineProfile, Model, Pool};
use crate::plan::{Goal, Leg, Memory, Next, Refusal};
use crate::render::shown_settings;
use crate::state::{self, Consent, Operation, Purpose, Record, Store};

pub struct Session<'a> {
    pub context: &'a Context<'a>,
    pub store: Store,
    /// What is saved before the first change, together with the operation.
    pub record: Record,
    pub place: Deployment,
    pub model_path: Option<PathBuf>,
    pub clients: Clients,
    pub options: Options,
    /// Whether the folder had been tied to a resource group before this command.
    pub was_placed: bool,
    /// The pools whose count in the folder differs from the record's, with the folder's count. These
    /// counts are not used.
    pub edited_counts: Vec<(String, u32)>,
    /// The same for the number of control planes, which only `update` and `apply` change.
    pub edited_control_planes: Option<u32>,
    /// The paths of the folder's other edits, which go into the record.
    pub edits: Vec<String>,
}

impl<'a> Session<'a> {
    /// For a command that also works on a cluster that aks-engine made.
    pub async fn open(context: &'a Context<'a>, source: &Source, purpose: Purpose) -> Result<Self> {
        Self::of(context, record::load(context, source, purpose, Accepts::AksEngines).await?, purpose).await
    }

    /// For a command that cannot work from aks-engine's folder.
    pub async fn open_managed(context: &'a Context<'a>, source: &Source, purpose: Purpose) -> Result<Self> {
        Self::of(context, record::load(context, source, purpose, Accepts::OnlyOurs).await?, purpose).await
    }

    pub async fn of(context: &'a Context<'a>, loaded: Loaded, purpose: Purpose) -> Result<Self> {
        let group = &loaded.place.group;
        let absent = format!(
            "there is no resource group {group}; name the cluster's resource group with -g, or create it with \
             `armsmith deploy`"
        );
        ensure!(purpose == Purpose::Delete || loaded.store.group_exists, state::Error::NoCluster(absent));
        // A cluster that another ARM client deployed needs no deploying.
        let finished = loaded.record.model.deployment().is_none_or(|it| it.finished);
        Self::start(context, loaded, purpose, finished).await
    }

    pub async fn start(context: &'a Context<'a>, mut loaded: Loaded, purpose: Purpose, finished: bool) -> Result<Self> {
        loaded.catch_up(context);
        let (mut edited_counts, mut edits) = (Vec::new(), Vec::new());
        let Loaded { mut store, mut record, arm, place, model_path } = loaded;
        let (place, was_placed) = (Deployment { finished, ..place }, record.model.deployment().is_some());
        if record.model.deployment() != Some(&place) {
            record.model = record.model.with_deployment(place.clone())?;
        }
        let mut edited_control_planes = None;
        if finished && let Some((model, count)) = record.model.without_edited_control_planes()? {
            (record.model, edited_control_planes) = (model, Some(count));
            store.keep_edits();
        }
        if matches!(purpose, Purpose::Change | Purpose::KeepInFolder) {
            record.model.warnings().for_each(|warning| context.warn(warning));
            record.model = state::with_fresh_admin(&record.model)?;
            if finished {
                edited_counts = leave_counts(&mut store, &mut record)?;
                edits = store.edits_in(&record);
            }
        }
        if store.is_aks_engines() {
            for (pool, prefix) in inventory::aks_engine::prefixes(record.model.cluster(), &arm).await? {
                record.model = record.model.with_prefix(&pool, &prefix)?;
            }
        }
        let Timing { clock, lease_period } = context.connector.timing();
        let kube = match context.connector.kubernetes(&record.model).await? {
            Some(kube) if context.limits.is_some() => kube,
            Some(kube) => kube.impatient(),
            None if purpose == Purpose::Read => Kube::without_a_way(NO_KUBECONFIG.into(), clock)?,
            None => bail!(NO_KUBECONFIG),
        };
        let clients = Clients {
            arm: arm.into(),
            kube,
            clock,
            lease_period,
            lease: context.lease.clone(),
            transit: context.transit.clone(),
            holder: context.lease_holder(),
        };
        // A read-only command such as `backup` may run from an outdated folder, so only the Lease fences it.
        clients.fence((purpose != Purpose::Read).then(|| store.guard.clone()));
        let options = context.options(record.model.cluster(), &place);
        Ok(Self {
            edited_counts,
            edited_control_planes,
            edits,
            context,
            store,
            record,
            place,
            model_path,
            clients,
            options,
            was_placed,
        })
    }

    pub fn cluster(&self) -> &Cluster {
        self.record.model.cluster()
    }

    pub fn pool(&self, name: &str) -> Result<&Pool> {
        self.cluster().pool(name).with_context(|| format!("there is no pool {name}; {}", self.pool_names()))
    }

    pub fn pool_names(&self) -> String {
        let names: Vec<&str> = self.cluster().pools.iter().map(|pool| pool.machines.name.as_str()).collect();
        format!("the model has {}", if names.is_empty() { "none".into() } else { names.join(", ") })
    }

    /// What the first unfinished operation that `pick` accepts has noted for its rerun.
    pub fn unfinished<'s, T>(&'s self, pick: impl Fn(&'s Operation) -> Option<T>) -> Option<T> {
        self.record.header.operations.iter().find_map(pick)
    }

    /// Like [`Self::unfinished`], but it also looks at an operation that ended without its folder hearing of it.
    pub fn interrupted<'s, T>(&'s self, pick: impl Fn(&'s Operation) -> Option<T>) -> Option<T> {
        self.record.header.operations.iter().chain(self.store.in_folder.iter()).find_map(pick)
    }

    /// A path in the command's folder; without one, in the folder that `pull` would write.
    pub fn beside_model(&self, name: &str) -> Result<PathBuf> {
        if let Some(path) = &self.model_path {
            return Ok(path.with_file_name(name));
        }
        let folder = state::default_folder(&self.cluster().dns_prefix);
        if !self.context.dry_run {
            state::ensure_ignored(&folder)?;
        }
        Ok(folder.join(name))
    }

    pub async fn look(&self, extent: Extent) -> Result<Rc<Inventory>> {
        let observer = self.clients.observer(self.cluster(), &self.options, |_| true);
        observer.with(extent, self.record_state(&self.record.model, &[])).look().await
    }

    /// For commands that only read, which would otherwise take a deleted cluster for one without nodes.
    pub fn refuse_deleted(&self, inventory: &Inventory) -> Result<()> {
        if inventory.pools.values().any(|pool| !pool.machines.is_empty()) {
            return Ok(());
        }
        if self.record_state(&self.record.model, &[]).is_missing {
            return Err(Refusal::Deleted.into());
        }
        // This is how `delete` leaves a record that is only in a folder.
        let is_idle = self.record.header.operations.commands().next().is_none();
        if self.was_placed && !self.place.finished && is_idle && !self.store.is_in_group() {
            anyhow::bail!("the cluster has been deleted, or its deployment stopped before it made a machine");
        }
        Ok(())
    }

    /// The machines, and the resources that the pools share.
    pub async fn look_at_all(&self) -> Result<Rc<Inventory>> {
        let mut observer = self.clients.observer(self.cluster(), &self.options, |_| true);
        observer.forget(Stale::Shared);
        observer.with(Extent::Machines, self.record_state(&self.record.model, &[])).look().await
    }

    /// Also which machines are switched off, and whether the identity is there.
    pub async fn look_for_status(&self) -> Result<Rc<Inventory>> {
        let mut inventory = self.look_at_all().await?;
        let (cluster, arm) = (self.cluster(), &self.clients.arm);
        let switched_off = inventory::switched_off(cluster, arm, &inventory).await?;
        // The identity is made when an adoption begins, and checked by it.
        let identity = if cluster.awaits_adoption() {
            GroupInventory::default()
        } else {
            GroupInventory::of_identity(cluster, arm).await?
        };
        let found = Rc::make_mut(&mut inventory);
        (found.switched_off, found.infrastructure) = (switched_off, identity);
        Ok(inventory)
    }

    /// Works until the goal is reached, and saves the record without the operation.
    pub async fn reach(&mut self, work: Work) -> Result<Ending> {
        let target = work.target.clone().unwrap_or_else(|| self.record.model.clone());
        if !matches!(work.goal, Goal::Rotate(_)) && self.place.finished {
            for (what, remedy) in expiry::alarms(&expiry::certificates(target.cluster(), &self.clients.kube).await) {
                self.context.warn(format_args!("{what}; {remedy}"));
            }
        }
        self.announce_edits(&work.goal);
        if self.context.dry_run {
            return self.preview(&work, &target).await;
        }
        let run = self.run(&work, &target).await?;
        if !work.operations.is_empty() {
            let reached = work.result.unwrap_or(target);
            self.record.model = conclusion::model_after(self, &work.goal, reached, &run.inventory).await?;
            work.operations.iter().for_each(|operation| self.record.header.operations.end(operation));
            self.finish(&work.goal, &run)
                .await
                .context("the command's changes are complete, but the cluster's record could not be saved")?;
        }
        self.context.lease.release().await;
        Ok(Ending::Reached(Reached::new(self, run).into()))
    }

    /// For a command that has nothing to do, but to bring its folder up to date.
    pub async fn already_reached(&mut self) -> Result<Ending> {
        let run = Run {
            inventory: self.look(Extent::Machines).await?,
            steps: Vec::new(),
            memory: Memory::default(),
            backup: None,
        };
        self.store.keep_edits();
        self.store.write_folder(&self.store.unedited_model()?)?;
        record::announce(self.context, &mut self.store);
        Ok(Ending::Reached(Reached::new(self, run).into()))
    }

    fn announce_edits(&self, goal: &Goal) {
        for (pool, count) in &self.edited_counts {
            if !matches!(goal, Goal::Scale(it) if *it.pool == *pool) {
                let remedy = "use `armsmith scale` to change the count";
                self.context.warn(format_args!("the folder's count of {count} for pool {pool} is not used; {remedy}"));
            }
        }
        if let Some(count) = self.edited_control_planes {
            self.context.warn(format_args!(
                "the folder's count of {count} control plane nodes is not used; use `armsmith update` to change their \
                 number"
            ));
        }
        if !self.edits.is_empty() && !matches!(goal, Goal::Upgrade(_)) {
            let (paths, remedy) = (self.edits.join(", "), "`armsmith update` rolls them out");
            self.context.note(format_args!("The folder's edits of {paths} are also saved in the record; {remedy}."));
        }
    }

    pub async fn preview(&mut self, work: &Work, target: &Model) -> Result<Ending> {
        record::announce(self.context, &mut self.store);
        let (state, report) =
            (self.record_state(target, &work.operations), |event: Event<'_>| self.context.report(event));
        let legs = work.legs(target);
        let executor = Executor::new((&legs, state), &self.clients, &self.options, &report);
        let Preview { steps, end, what_if, cautions } = executor.preview().await?;
        let wait = match end {
            Next::Blocked(why) => {
                steps.iter().for_each(|step| self.context.note(format_args!("- {step}")));
                return Err(self.with_hint(why.into(), work));
            }
            Next::Wait(why) => Some(why),
            Next::Do(_) | Next::Done => None,
        };
        Ok(Ending::Previewed { steps, wait, what_if, cautions, place: Box::new(self.place.clone()) })
    }

    /// Runs the goal. The record has the operations from the first change on, and each stopover from the next change on.
    pub async fn run(&mut self, work: &Work, target: &Model) -> Result<Run> {
        record::announce(self.context, &mut self.store);
        let (legs, mut steps, mut operations) = (work.legs(target), Vec::new(), work.operations.clone());
        for (index, stopover) in work.stopovers.iter().enumerate() {
            let run = self.run_leg(&operations, &legs[index..], &stopover.target).await;
            steps.extend(run.map_err(|error| self.with_hint(error, work))?.steps);
            let trusted = self.cluster().trusted_authorities();
            self.record.model = stopover.then.clone();
            if let Some(ended) = &stopover.ends {
                operations.retain(|operation| operation != ended);
                self.record.header.operations.end(ended);
            }
            if trusted != self.cluster().trusted_authorities() {
                let kube = self.context.connector.kubernetes(&self.record.model).await?;
                self.clients.kube.sign_in_as(&kube.context(NO_KUBECONFIG)?);
            }
        }
        let run = self.run_leg(&operations, &legs[work.stopovers.len()..], target).await;
        let mut run = run.map_err(|error| self.with_hint(error, work))?;
        run.steps.splice(..0, steps);
        Ok(run)
    }

    async fn run_leg(&mut self, operations: &[Operation], legs: &[Leg<'_>], target: &Model) -> Result<Run> {
        let (context, state) = (self.context, self.record_state(target, operations));
        let report = |event: Event<'_>| context.report(event);
        let executor = Executor::new((legs, state), &self.clients, &self.options, &report);
        let (store, record, consent) = (&mut self.store, &mut self.record, self.options.consent);
        executor.run(&mut Saver { context, clients: &self.clients, store, record, operations, consent, target }).await
    }

    /// A command that changed nothing saves nothing, and only brings its folder's files up to date.
    async fn finish(&mut self, goal: &Goal, run: &Run) -> Result<()> {
        let (is_foreign, header) = (self.store.is_aks_engines(), &self.record.header);
        let wants_home =
            self.store.lacks_blob(&self.record) && (header.revision > 0 || matches!(goal, Goal::Deploy(_)));
        if !is_foreign && (wants_home || self.store.differs(&self.record)?) {
            if run.inventory.api_down.is_none() {
                self.clients.take_lease(&|event| self.context.report(event)).await?;
            }
            self.store.commit(&self.clients.arm, &mut self.record, &self.context.author()).await?;
            // The folder comes last, so that after a kill at any request it still has the operation.
            self.context.lease.release().await;
            self.store.update_folder(&self.record.model);
        } else if is_foreign || header.revision > 0 {
            self.store.write_folder(&self.record.model)?;
        }
        record::announce(self.context, &mut self.store);
        Ok(())
    }

    fn record_state(&self, target: &Model, operations: &[Operation]) -> RecordState {
        let (cluster, unfinished) = (target.cluster(), self.record.header.operations.clone());
        let (header, mut remaining) = (&self.record.header, unfinished.clone());
        operations.iter().for_each(|operation| remaining.end(operation));
        // A folder that was only generated has never seen the cluster.
        let has_seen = self.was_placed && self.place.finished;
        let is_unedited =
            |it: &&MachineProfile| has_seen && target.rolled_out(&it.name) == Some(&shown_settings(cluster, it));
        let unedited = || cluster.all_machines().filter(is_unedited).map(|it| (&it.name).into()).collect();
        RecordState {
            unfinished,
            remaining,
            is_missing: header.revision > 0 && self.store.lacks_blob(&self.record),
            removed_pools: target.draft().settled.removed_pools.clone(),
            unversioned: (self.record.header.revision == 0).then(unedited),
        }
    }

    /// Adds the other unfinished operations to a refusal, since one of them is often its cause.
    fn with_hint(&self, error: anyhow::Error, work: &Work) -> anyhow::Error {
        let is_own = |it: &Operation| work.operations.iter().any(|own| own.to_string() == it.to_string());
        let others = self.record.header.operations.commands().filter(|(it, _)| !is_own(it));
        let others: Vec<String> = others.map(|(_, command)| format!("`armsmith {command}`")).collect();
        match error.downcast::<Refusal>() {
            Ok(refusal) if others.is_empty() => refusal.into(),
            Ok(refusal) => Refusal::Besides { refusal: refusal.into(), unfinished: others.join(", ") }.into(),
            Err(other) => other,
        }
    }
}

/// Resets edited counts to the saved ones, because a count enters the record only once Azure has confirmed it. The
/// edits stay in the folder, and are returned.
fn leave_counts(store: &mut Store, record: &mut Record) -> Result<Vec<(String, u32)>> {
    let mut edited = Vec::new();
    for (name, saved) in store.saved_counts() {
        if let Some(count) =
            record.model.cluster().pool(&name).map(|pool| pool.machines.count).filter(|it| *it != saved)
        {
            record.model = record.model.with_count(&name, saved, None)?;
            store.keep_edits();
            edited.push((name, count));
        }
    }
    Ok(edited)
}

struct Saver<'s> {
    context: &'s Context<'s>,
    clients: &'s Clients,
    store: &'s mut Store,
    record: &'s mut Record,
    operations: &'s [Operation],
    consent: Consent,
    target: &'s Model,
}

impl Saver<'_> {
    async fn commit(&mut self) -> Result<()> {
        self.store.commit(&self.clients.arm, self.record, &self.context.author()).await?;
        self.store.update_folder(&self.record.model);
        record::announce(self.context, self.store);
        Ok(())
    }
}

#[async_trait::async_trait(?Send)]
impl Recorder for Saver<'_> {
    async fn begin(&mut self, inventory: &Inventory) -> Result<()> {
        let Some(operation) = self.operations.first() else { return Ok(()) };
        self.operations.iter().for_each(|operation| self.record.header.operations.begin(operation, self.consent));
        match (operation, self.record.model.deployment()) {
            // If the group has no record, `delete` notes its operation in the folder instead of creating one.
            (Operation::Delete { .. }, _) if self.store.lacks_blob(self.record) => {
                return self.store.save_in_folder(self.record);
            }
            // Somebody has deleted the cluster, so this is a first deployment again.
            (Operation::Deploy { .. }, Some(place)) if !inventory.infrastructure.has_etcd_disk() => {
                self.record.model =
                    self.record.model.with_deployment(Deployment { finished: false, ..place.clone() })?;
            }
            _ => {}
        }
        self.commit().await
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.record.model = self.target.clone();
        self.commit().await
    }
}
