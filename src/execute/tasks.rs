//! Runs tasks on machines.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};

use super::transit::{BACKUP_BLOB, KEPT_CONTAINER};
use super::{AT_ONCE, Event, Executor, is_fenced};
use crate::azure::{self, Blob, Host};
use crate::digest::Hasher;
use crate::model::{Os, PoolKind};
use crate::plan::{Logs, Target, Task};
use crate::render::task;
use crate::state::NewFile;

const DAMAGED: &str = "the snapshot was damaged in transfer";

impl Executor<'_> {
    /// A failure on one machine does not stop the others. Each outcome is stored in the memory for the planner.
    pub(super) async fn run_task(&mut self, pool: &str, task: &Task, targets: &[Target]) -> Result<()> {
        // The Lease is stored in the etcd data that the restore is about to replace, so it is released first.
        if matches!(task, Task::RestoreStop(_) | Task::Recover(_)) {
            self.clients.lease.release().await;
        }
        let run = async |target: &'_ Target| (target.clone(), self.run_on(pool, task, target).await);
        for (target, outcome) in stream::iter(targets).map(run).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            let outcome = match outcome {
                Ok(answer) => Ok(answer),
                Err(error) if is_fenced(&error) => return Err(error),
                // A machine on which one of these fails is replaced, so a request that failed must not count.
                Err(error)
                    if matches!(task, Task::Members { .. } | Task::Halt | Task::Join(_))
                        && !is_machines_fault(&error) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    (self.report)(Event::Detail(format!("{}: {error:#}", target.name)));
                    Err(format!("{error:#}"))
                }
            };
            self.memory.tasks.insert((target.id, task.kind()), outcome);
        }
        Ok(())
    }

    pub(super) fn host(&self, pool: &str, number: u32) -> Host {
        let machines = self.cluster.machines(pool);
        match self.cluster.pool(pool).map(|pool| pool.kind) {
            Some(PoolKind::ScaleSet) => Host::Instance { set: machines.prefix.clone(), id: number },
            _ => Host::Vm(machines.vm_name(number)),
        }
    }

    /// Returns the task's answer.
    async fn run_on(&self, pool: &str, task: &Task, target: &Target) -> Result<String> {
        let (arm, members) = (&self.clients.arm, self.cluster.etcd_members());
        let run = async |parameters: &[(&str, &[u8])]| self.command(pool, task, target.number, parameters).await;
        let fetch = async |name: &str, script: &[u8], beside: &Path| {
            let mut file = NewFile::beside(beside).with_context(|| format!("could not write {}", beside.display()))?;
            let blob = self.blob(name).await?;
            let url = ("URL", blob.signed_url().as_bytes());
            // On Windows the parameters travel on a command line, which has no room for a script.
            let answer = if self.cluster.machines(pool).os == Os::Windows && !script.is_empty() {
                let carrier = self.upload_bytes(&format!("{name}.ps1"), script).await?;
                run(&[url, ("SCRIPT_URL", carrier.signed_url().as_bytes())]).await?
            } else {
                run(&[url, ("SCRIPT", script)]).await?
            };
            arm.download(&blob, &mut file).await?;
            anyhow::Ok((file, answer))
        };
        let answer = match task {
            Task::Logs(Logs { folder, linux_script, windows_script, upload_to }) => {
                let (script, ending) = match self.cluster.machines(pool).os {
                    Os::Linux => (linux_script, "tar.gz"),
                    Os::Windows => (windows_script, "zip"),
                };
                let name = format!("{}.{ending}", target.name);
                let (archive, _) = fetch(&name, script, &folder.join(&name)).await?;
                // An earlier archive may have the only trace of a fault, so a later one gets a number.
                let numbered = (2..).map(|number| folder.join(format!("{}-{number}.{ending}", target.name)));
                let mut files = [folder.join(&name)].into_iter().chain(numbered);
                let file = files.find(|file| file.symlink_metadata().is_err()).expect("the numbers never end");
                archive.keep_as(&file)?;
                if let Some(mut url) = upload_to.clone() {
                    url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/')));
                    arm.upload(&Blob::at(url), File::open(file)?)
                        .await
                        .context("the archive is saved, but not uploaded")?;
                }
                String::new()
            }
            Task::Backup(file) => {
                let (mut snapshot, digest) = fetch(BACKUP_BLOB, &[], file).await?;
                ensure!(snapshot.sha256() == digest, DAMAGED);
                self.backup.replace(Some(snapshot));
                digest
            }
            Task::KeepBackup(name) => {
                let (blob, mut stored) = (self.blob_in(KEPT_CONTAINER, name).await?, Hasher::default());
                let digest = run(&[("URL", blob.signed_url().as_bytes())]).await?;
                arm.download(&blob, &mut stored).await?;
                ensure!(stored.finish() == digest, DAMAGED);
                let account = self.transit_account();
                (self.report)(Event::Detail(format!(
                    "It is kept as {KEPT_CONTAINER}/{name} in storage account {account}."
                )));
                digest
            }
            Task::DryStart => {
                let parameters = task::dry_start_parameters(self.cluster, target.number);
                run(&parameters.each_ref().map(|(name, value)| (*name, value.as_bytes()))).await?
            }
            Task::Addons => run(&[("CUSTOM_DATA", task::custom_data(self.cluster, target.number).as_bytes())]).await?,
            Task::RestorePrepare { id, sha256 } => {
                let blob = self.blob(BACKUP_BLOB).await?;
                let url = ("URL", blob.signed_url().as_bytes());
                run(&[("ID", id.as_bytes()), ("SHA256", sha256.as_bytes()), url, ("MEMBERS", members.as_bytes())])
                    .await?
            }
            Task::RestoreStop(id) | Task::RestoreStart(id) | Task::Recover(id) | Task::Clean(id) | Task::Seal(id) => {
                run(&[("ID", id.as_bytes())]).await?
            }
            Task::Rejoin => run(&[("TOKEN", self.token().as_bytes())]).await?,
            Task::Members { patience } => run(&[("PATIENCE", patience.to_string().as_bytes())]).await?,
            Task::Join(through) => run(&[("THROUGH", through.to_string().as_bytes())]).await?,
            Task::Leave { address, through } => {
                run(&[("ADDRESS", address.to_string().as_bytes()), ("THROUGH", through.to_string().as_bytes())]).await?
            }
            Task::Renew | Task::Count => run(&[("MEMBERS", members.as_bytes())]).await?,
            Task::Halt | Task::Reload | Task::Provision => run(&[]).await?,
        };
        Ok(answer)
    }

    pub(super) fn token(&self) -> &str {
        self.cluster.credentials.bootstrap_token.text().unwrap_or_default()
    }
}

/// Whether Azure took the request, and the machine did not run the script to its end. It refuses so for one that is off.
fn is_machines_fault(error: &anyhow::Error) -> bool {
    let is_off = |it: &azure::Error| it.status() == Some(409) && it.has_code("OperationNotAllowed");
    error.downcast_ref().is_none_or(|it: &azure::Error| matches!(it, azure::Error::Failed(_)) || is_off(it))
}
