//! Reading the pods by which a node is judged, and having pods created again.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, Preconditions};
use kube::{Api, ResourceExt};
use semver::Version;

use super::client::{Error, Kube, NAMESPACE, ignoring};
use super::obstacles::controller;

/// A static pod of a control plane.
#[derive(Clone, Debug)]
pub struct Component {
    pub node: String,
    /// Such as `etcd` or `kube-apiserver`.
    pub name: String,
    pub ready: bool,
    /// From its image's tag.
    pub version: Option<Version>,
}

impl Kube {
    pub async fn components(&self) -> Result<Vec<Component>, Error> {
        let pods = self.system_pods(ListParams::default().labels("tier=control-plane")).await?;
        let component = |pod: Pod| {
            let (ready, spec) = (is_ready(&pod), pod.spec?);
            let version = spec.containers.first().and_then(|container| version_in(container.image.as_deref()?));
            Some(Component { node: spec.node_name?, name: pod.metadata.labels?.remove("component")?, ready, version })
        };
        Ok(pods.into_iter().filter_map(component).collect())
    }

    /// The nodes on which a pod with these labels is ready: among all, or only `node`.
    pub async fn nodes_running(&self, labels: &str, node: Option<&str>) -> Result<Vec<String>, Error> {
        let mut selectors = ListParams::default().labels(labels);
        selectors.field_selector = node.map(|node| format!("spec.nodeName={node}"));
        Ok(self
            .system_pods(selectors)
            .await?
            .into_iter()
            .filter(is_ready)
            .filter_map(|pod| pod.spec?.node_name)
            .collect())
    }

    pub async fn has_daemon_set(&self, name: &str) -> Result<bool, Error> {
        let api: Api<DaemonSet> = Api::namespaced(self.client(), NAMESPACE);
        Ok(self.retry(|| api.get_opt(name)).await?.is_some())
    }

    /// Deletes the older pods that a controller will create again. Most programs read the CA only when they start.
    pub async fn recreate_pods(&self, older_than: Timestamp) -> Result<(), Error> {
        let place = |pod: Pod| {
            let is_managed = controller(&pod).is_some_and(|(kind, _)| kind != "Node");
            let is_due = is_managed && pod.creation_timestamp()?.0 < older_than;
            is_due.then_some((pod.namespace()?, pod.name_any(), pod.uid()))
        };
        let unfinished = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        for (namespace, name, uid) in self.list_some(&Api::all(self.client()), unfinished, place).await? {
            let api = Api::<Pod>::namespaced(self.client(), &namespace);
            let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
            ignoring(&[404, 409], self.retry(|| api.delete(&name, &params)).await)?;
        }
        Ok(())
    }

    async fn system_pods(&self, selectors: ListParams) -> Result<Vec<Pod>, Error> {
        self.list(&Api::namespaced(self.client(), NAMESPACE), selectors).await
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// The three numbers of an image's tag. In `etcd:3.6.5-0`, what follows them counts the image's builds.
fn version_in(image: &str) -> Option<Version> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    tag.trim_start_matches('v').split('-').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_is_read_from_the_tag_and_never_from_a_port_or_a_digest() {
        for (image, expected) in [
            ("registry.example/etcd:3.6.5-0", Some("3.6.5")),
            ("mirror.example:5000/etcd:v3.5.32@sha256:00", Some("3.5.32")),
            ("mirror.example:5000/etcd", None),
            ("etcd", None),
        ] {
            assert_eq!(super::version_in(image).map(|it| it.to_string()).as_deref(), expected, "{image}");
        }
    }
}
