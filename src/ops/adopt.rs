//! `adopt`: taking over a live cluster that aks-engine made, and giving that up.

mod model;
mod open;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};

use self::open::Opened;
use super::failure::Undone;
use super::roll::Replacement;
use super::session::Session;
use super::work::{Stop, Work};
use super::{Context, Ending, Reached, Source};
use crate::inventory::adoption::count_old_masters;
use crate::model::{AdoptionStage, Model, paths};
use crate::plan::readiness::{self, Readiness, RiskKind};
use crate::plan::{Goal, Refusal, Upgrade};
use crate::state::{Operation, Part};

/// How a control plane's script ends when the model's key does not fit the Secrets on its disk. etcd has not started then.
const WRONG_KEY: &str = "(exit 43,";

pub struct Request {
    /// aks-engine's saved model; or, for an adoption that has begun, its folder or its group.
    pub source: Source,
    pub folder: Option<PathBuf>,
    pub sets: Vec<String>,
    pub accepted: Vec<RiskKind>,
    pub commit: bool,
    pub abort: bool,
    pub how: Replacement,
}

/// What is known before anything is written.
#[derive(Default)]
pub struct Report {
    /// Empty for an adoption that has begun.
    pub readiness: Readiness,
    pub point_of_no_return: String,
    /// The images of etcd that the control planes will pull, one after another.
    pub etcd_images: BTreeSet<String>,
    /// The steps up to the end, whether or not the command may commit.
    pub preview: Option<Ending>,
}

/// What the user is asked to agree to.
pub enum Question<'a> {
    Begin(&'a Report),
    Commit(&'a Report),
    Abort,
}

pub enum Outcome {
    /// A dry run, or a cluster that is not ready.
    Reported(Box<Report>),
    /// The model's stage says how far the adoption has come.
    Reached(Ending),
}

impl Report {
    pub fn unaccepted(&self, accepted: &[RiskKind]) -> Vec<RiskKind> {
        let all = self.readiness.risks.iter().map(|risk| risk.name);
        all.filter(|name| !is_accepted(*name, accepted)).collect()
    }
}

fn is_accepted(risk: RiskKind, accepted: &[RiskKind]) -> bool {
    accepted.contains(&risk) || accepted.contains(&RiskKind::All)
}

pub async fn adopt(
    context: &Context<'_>,
    request: &Request,
    agree: impl Fn(Question<'_>) -> Result<()>,
) -> Result<Outcome> {
    let (readiness, mut session) = match open::open(context, request).await? {
        Opened::Surveyed(readiness, None) => {
            return Ok(Outcome::Reported(Report { readiness, ..Report::default() }.into()));
        }
        Opened::Surveyed(readiness, Some(session)) => (Some(readiness), session),
        Opened::Begun(session) => (None, session),
    };
    session.options.consent.local_volumes |= match &readiness {
        // A new adoption goes no further than its report until the risk is accepted.
        Some(readiness) => readiness.risks.iter().any(|risk| risk.name == RiskKind::LocalVolumes),
        None => is_accepted(RiskKind::LocalVolumes, &request.accepted),
    };
    let (model, is_new) = (session.record.model.clone(), readiness.is_some());
    let adoption = model.cluster().adoption.clone().unwrap_or_default();
    let has_begun = |test: fn(&Operation) -> bool| session.record.header.operations.iter().any(test);
    if request.abort {
        if adoption.stage == AdoptionStage::Done {
            bail!("the adoption is finished, and cannot be undone");
        }
        if adoption.stage > AdoptionStage::FirstRoll {
            bail!(Refusal::PastReturn);
        }
        if adoption.stage == AdoptionStage::FirstRoll
            && !context.dry_run
            && !has_begun(|it| *it == Operation::AbortAdoption)
        {
            agree(Question::Abort)?;
        }
        return abort(&mut session, model).await.map(Outcome::Reached);
    }
    let commits = request.commit
        && !adoption.is_committed
        && !has_begun(|it| matches!(it, Operation::Adopt { commit: true, .. }));
    if adoption.stage != AdoptionStage::Done && (is_new || commits || context.dry_run) {
        let report = report(&mut session, request, readiness).await?;
        if context.dry_run || !report.readiness.blockers.is_empty() || !report.unaccepted(&request.accepted).is_empty()
        {
            return Ok(Outcome::Reported(report.into()));
        }
        agree(if request.commit { Question::Commit(&report) } else { Question::Begin(&report) })?;
    }
    if let Some(folder) = request.folder.as_ref().filter(|_| !context.dry_run) {
        open::take_folder(&mut session, folder)?;
    }
    if adoption.stage == AdoptionStage::Done {
        return session.already_reached().await.map(Outcome::Reached);
    }
    match session.reach(work(&model, &request.how, request.commit)?).await {
        Err(error) if format!("{error:#}").contains(WRONG_KEY) => Err(undo_wrong_key(&mut session, error).await),
        ending => ending.map(Outcome::Reached),
    }
}

async fn report(session: &mut Session<'_>, request: &Request, readiness: Option<Readiness>) -> Result<Report> {
    let whole = work(&session.record.model, &request.how, true)?;
    let target = whole.target.clone().unwrap_or_else(|| session.record.model.clone());
    let etcd_images = whole.legs(&target).iter().map(|(cluster, _)| cluster.etcd_image().pulled).collect();
    let point_of_no_return = readiness::point_of_no_return(session.cluster());
    let (preview, readiness) = match (session.preview(&whole, &target).await, readiness) {
        (Err(error), Some(mut readiness)) if error.is::<Refusal>() => {
            readiness.blockers.push(error.to_string());
            (None, readiness)
        }
        (preview, readiness) => (Some(preview?), readiness.unwrap_or_default()),
    };
    Ok(Report { readiness, point_of_no_return, etcd_images, preview })
}

/// A leg for each stage that is left. The first roll has two, before and after the commit.
fn work(model: &Model, how: &Replacement, commit: bool) -> Result<Work> {
    let adoption = model.cluster().adoption.clone().unwrap_or_default();
    let mut models = vec![model.clone()];
    let committed = model.with_adoption(|adoption| adoption.is_committed = true)?;
    if commit || adoption.is_committed {
        models.extend((!adoption.is_committed).then(|| committed.clone()));
        for stage in [AdoptionStage::SecondRoll, AdoptionStage::LastRoll].into_iter().filter(|it| *it > adoption.stage)
        {
            models.push(committed.at_adoption_stage(stage)?);
        }
    }
    let goal = |model: &Model| {
        let cluster = model.cluster();
        let part = if cluster.adoption_roll().is_some() { Part::ControlPlane } else { Part::Everything };
        Goal::Upgrade(Upgrade {
            adopts: true,
            ..Upgrade::stage(&cluster.version, part, how.surge, !how.skips_dry_start)
        })
    };
    let stop =
        |pair: &[Model]| Stop { goal: goal(&pair[0]), target: pair[0].clone(), then: pair[1].clone(), ends: None };
    let (stopovers, last) = (models.windows(2).map(stop).collect(), models.pop().unwrap_or(committed));
    let is_whole = last.cluster().adoption_stage() == Some(AdoptionStage::LastRoll);
    let result = is_whole.then(|| last.at_adoption_stage(AdoptionStage::Done)).transpose()?;
    Ok(Work {
        stopovers,
        result,
        ..Work::new(goal(&last), Operation::Adopt { commit: is_whole, surge: how.surge }).towards(last)
    })
}

/// `target` says whether the adoption is committed. Once the planner has found a way back, the record says that it is not.
async fn abort(session: &mut Session<'_>, target: Model) -> Result<Ending> {
    if target.cluster().adoption_stage() == Some(AdoptionStage::Aborted) {
        return session.already_reached().await;
    }
    session.record.model = target.with_adoption(|adoption| adoption.is_committed = false)?;
    let work = Work::new(Goal::AbortAdoption, Operation::AbortAdoption);
    if session.context.dry_run {
        return session.preview(&work, &target).await;
    }
    let run = session.run(&work, &target).await?;
    session.record.model = target.at_adoption_stage(AdoptionStage::Aborted)?;
    session.record.header.operations.end(&Operation::AbortAdoption);
    session.context.lease.release().await;
    session.store.withdraw(&session.clients.arm, &session.record).await?;
    Ok(Ending::Reached(Reached::new(session, run).into()))
}

/// Only the first new control plane can find the key wrong, and it has then changed nothing on its disk.
async fn undo_wrong_key(session: &mut Session<'_>, error: anyhow::Error) -> anyhow::Error {
    let undo = async {
        let (cluster, model) = (session.cluster(), &session.record.model);
        let old = count_old_masters(cluster, &session.clients.arm).await?;
        if cluster.adoption_stage() != Some(AdoptionStage::FirstRoll) || old + 1 != cluster.control_plane.machines.count
        {
            return Ok(false);
        }
        session
            .context
            .warn("the model's key does not decrypt the cluster's Secrets, so the old master is brought back");
        let uncommitted = model.with_adoption(|adoption| adoption.is_committed = false)?;
        abort(session, uncommitted).await.map(|_| true)
    };
    let wrong = format!("{} is not the key that the cluster's Secrets are encrypted with", paths::ENCRYPTION_KEY);
    match undo.await {
        Ok(false) => error,
        Ok(true) => Undone(format!(
            "{wrong}. The old master is back, and etcd's data is as it was. Take the key from \
             /etc/kubernetes/encryption-config.yaml on a master, and put it into a copy of aks-engine's file"
        ))
        .into(),
        Err(failure) => Undone(format!(
            "{wrong}, and the old master could not be brought back: {failure:#}\n`armsmith adopt --abort` tries again."
        ))
        .into(),
    }
}
