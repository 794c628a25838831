//! Having Kubernetes make again what it once stored with keys that have been replaced.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::client::{Error, Kube, ignoring};

const TOKENS: &str = "type=kubernetes.io/service-account-token";
/// The ConfigMap in each namespace from which pods get the CA.
const ROOT_CA: &str = "kube-root-ca.crt";

impl Kube {
    /// A patch that changes nothing is stored all the same if the object was read with another provider than the first.
    pub async fn rewrite_secrets(&self) -> Result<(), Error> {
        self.patch_secrets(ListParams::default(), json!({})).await
    }

    /// The token controller signs a new token for each service account's Secret that has none.
    pub async fn reissue_tokens(&self) -> Result<(), Error> {
        self.patch_secrets(ListParams::default().fields(TOKENS), json!({"data": {"token": null}})).await
    }

    /// The Secrets, as `NAMESPACE/NAME`, whose tokens cannot be reissued.
    pub async fn immutable_tokens(&self) -> Result<Vec<String>, Error> {
        let name =
            |it: Secret| Some(format!("{}/{}", it.namespace()?, it.name_any())).filter(|_| it.immutable == Some(true));
        self.list_some(&Api::all(self.client()), ListParams::default().fields(TOKENS), name).await
    }

    /// kube-controller-manager does this too, but only once it has waited out the restored Lease.
    pub async fn publish_authority(&self, certificate: &str) -> Result<(), Error> {
        let is_stale = |map: &ConfigMap| map.data.iter().flatten().all(|(_, pem)| !pem.contains(certificate.trim()));
        let namespace = |map: ConfigMap| map.namespace().filter(|_| is_stale(&map));
        let selectors = ListParams::default().fields(&format!("metadata.name={ROOT_CA}"));
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"data": {"ca.crt": certificate}})));
        for namespace in self.list_some(&Api::all(self.client()), selectors, namespace).await? {
            let api = Api::<ConfigMap>::namespaced(self.client(), &namespace);
            ignoring(&[404], self.retry(|| api.patch(ROOT_CA, &params, &patch)).await)?;
        }
        Ok(())
    }

    /// API servers only ever add to the authorities in this ConfigMap, by which aggregated API servers, the controller
    /// manager and the scheduler know their clients. They write it anew once it is gone.
    pub async fn forget_authorities(&self) -> Result<(), Error> {
        self.delete_config_map("extension-apiserver-authentication").await
    }

    async fn patch_secrets(&self, selectors: ListParams, patch: serde_json::Value) -> Result<(), Error> {
        let place = |secret: Secret| Some((secret.namespace()?, secret.name_any()));
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        for (namespace, name) in self.list_some(&Api::all(self.client()), selectors, place).await? {
            let api = Api::<Secret>::namespaced(self.client(), &namespace);
            // An immutable Secret refuses a change of its data.
            ignoring(&[404, 422], self.retry(|| api.patch(&name, &params, &patch)).await)?;
        }
        Ok(())
    }
}
