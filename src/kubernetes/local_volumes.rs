//! PersistentVolumes whose data is on a node, and goes when the node does.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeSpec};
use kube::Api;
use kube::api::ListParams;

use super::client::{Error, Kube};

/// The label and the field by which a node affinity names a node.
const NODE_KEYS: [&str; 2] = ["kubernetes.io/hostname", "metadata.name"];

impl Kube {
    /// The names of the PersistentVolumes that may have data on one of these nodes.
    pub async fn volumes_on(&self, nodes: &BTreeSet<&str>) -> Result<Vec<String>, Error> {
        let name = |volume: PersistentVolume| {
            let spec = volume.spec?;
            volume.metadata.name.filter(|_| may_hold_data(&spec) && may_be_on(&spec, nodes))
        };
        self.list_some(&Api::all(self.client()), ListParams::default(), name).await
    }
}

/// A retained volume keeps its data when its `claimRef` is removed, which is how it is handed to another claim.
fn may_hold_data(spec: &PersistentVolumeSpec) -> bool {
    spec.claim_ref.is_some() || spec.persistent_volume_reclaim_policy.as_deref().is_none_or(|it| it == "Retain")
}

fn may_be_on(spec: &PersistentVolumeSpec, nodes: &BTreeSet<&str>) -> bool {
    let pins = pins(spec);
    // Drivers for local disks, such as TopoLVM, pin a volume by a label of their own whose value is the node's name.
    let is_pinned = pins.iter().any(|(_, value)| nodes.contains(value));
    // Nothing records where the pods of a volume that names no node have run.
    let names_node = pins.iter().any(|(key, _)| NODE_KEYS.contains(key));
    is_pinned || (spec.local.is_some() || spec.host_path.is_some()) && !names_node
}

/// Every key and value that a volume's node affinity asks for.
fn pins(spec: &PersistentVolumeSpec) -> Vec<(&str, &str)> {
    let terms = spec.node_affinity.iter().flat_map(|it| &it.required).flat_map(|it| &it.node_selector_terms);
    let requirements = terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields).flatten());
    let wanted = requirements.filter(|it| it.operator == "In");
    wanted.flat_map(|it| it.values.iter().flatten().map(|value| (it.key.as_str(), value.as_str()))).collect()
}
