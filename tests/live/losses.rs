//! Data goes only when somebody has agreed to lose it.

use serde_json::{Value, json};

use crate::crashes::PATIENT;
use crate::support::World;
use crate::support::models::{NEW, OLD, model};

fn with_empty_dir(pool: &str, empty_dir: Value) -> Value {
    json!({"spec": {"nodeSelector": {"agentpool": pool}, "volumes": [{"name": "scratch", "emptyDir": empty_dir}]}})
}

fn protect(world: &World, id: &str) {
    world.sandbox.modify(id, |it| it["properties"]["protectionPolicy"] = json!({"protectFromScaleIn": true}));
}

#[test]
fn every_reason_comes_at_once_and_before_the_first_write() {
    let mut model = model(1, &[("linuxset", 2), ("linuxvms", 1)]);
    model["properties"]["agentPoolProfiles"][0]["diskSizesGB"] = json!([64]);
    let world = World::hurried(&model);
    world.sandbox.workload_with("cache", 1, with_empty_dir("linuxvms", json!({})));
    let protected = world.sandbox.pool("linuxset").remove(1);
    protect(&world, &protected.id);
    world.sandbox.set(json!({"quota": {"cores": 8}}));
    let reasons = [
        "--delete-data-disks",
        "--delete-emptydir-data",
        "pod default/cache-",
        "has instance protection",
        "8 of 8 cores",
    ];
    for flag in ["", "--dry-run"] {
        world.refuses(&format!("upgrade -k {NEW} {flag}"), &reasons);
    }
    assert_eq!(world.run(&format!("upgrade -k {NEW} --json")).json()["code"], "refused");
}

#[test]
fn a_scale_sets_data_disks_need_the_flag_or_the_field_whatever_the_command() {
    let mut model = model(1, &[("linuxset", 3), ("linuxvms", 1)]);
    for pool in model["properties"]["agentPoolProfiles"].as_array_mut().unwrap() {
        pool["diskSizesGB"] = json!([64]);
    }
    let world = World::hurried(&model);
    let shrink = |count: u32| format!("scale --node-pool linuxset -c {count}");
    for line in [&shrink(2), "update --fresh-images", "removepool --node-pool linuxset", "delete --yes"] {
        world.refuses(line, &["--delete-data-disks", "linuxset"]);
    }
    // A plain VM's disks outlive it.
    world.run("scale --node-pool linuxvms -c 0").succeeds();

    let line = format!("{} --delete-data-disks", shrink(2));
    world.kill_at(&line, json!({"method": "PATCH", "pathContains": "/nodes/"}));
    let remedy = world.run("status --json").json()["problems"][0]["remedy"].take();
    assert!(remedy.as_str().unwrap().contains(&line), "{remedy}");
    world.run(&line).succeeds();

    let kept = world.sandbox.vm_ids();
    world.edit_pool("out", json!({"deleteDataDisks": true}));
    world.run("update").succeeds();
    assert_eq!(world.sandbox.vm_ids(), kept);
    world.run(&shrink(1)).succeeds();
    world.run("delete --yes").succeeds();
}

#[test]
fn only_an_empty_dir_on_disk_that_nobody_has_called_safe_needs_consent() {
    let world = World::hurried(&model(1, &[("linuxset", 3)]));
    let (sandbox, mut safe) = (&world.sandbox, with_empty_dir("linuxset", json!({})));
    safe["metadata"] = json!({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}});
    sandbox.workload_with("safe", 3, safe);
    sandbox.workload_with("memory", 3, with_empty_dir("linuxset", json!({"medium": "Memory"})));
    world.run(&format!("scale -c 2 {PATIENT}")).succeeds();

    sandbox.workload_with("cache", 6, with_empty_dir("linuxset", json!({})));
    let stderr = world.refuses("scale -c 1", &["pod default/cache-", "deleteEmptyDirData on pool linuxset"]);
    assert!(!stderr.contains("default/safe") && !stderr.contains("default/memory"), "{stderr}");
    world.run(&format!("scale -c 1 --delete-emptydir-data {PATIENT}")).succeeds();
    world.refuses("scale -c 0", &["emptyDir"]);
    world.edit_pool("out", json!({"deleteEmptyDirData": true}));
    world.run(&format!("scale -c 0 {PATIENT}")).succeeds();
}

#[test]
fn a_pod_that_comes_after_the_checks_keeps_its_data_too() {
    let world = World::hurried(&model(1, &[("linuxvms", 1)]));
    let running = world.hold_at("scale -c 0", json!({"method": "POST", "pathContains": "/leases"}));
    world.sandbox.workload_with("cache", 1, with_empty_dir("linuxvms", json!({})));
    world.sandbox.clear_faults();
    running.wait().fails_naming(&["emptyDir"]);
    assert_eq!(world.sandbox.ready_replicas("cache"), 1);
}

#[test]
fn a_protected_instance_goes_only_by_name() {
    let world = World::hurried(&model(1, &[("linuxset", 2)]));
    let last = world.sandbox.pool("linuxset").remove(1);
    protect(&world, &last.id);
    world.run("scale -c 1").succeeds();
    assert_eq!(world.sandbox.names("linuxset"), [last.name.as_str()]);
    for line in ["scale -c 0", "removepool --node-pool linuxset", "update --fresh-images"] {
        world.refuses(line, &[&last.name, "has instance protection"]);
    }
    world.run(&format!("scale --remove-node {}", last.name)).succeeds();
    world.sandbox.assert_settled(OLD, &[("master", 1)]);
}

#[test]
fn a_persistent_volume_on_a_node_needs_consent_however_it_is_tied_to_it() {
    let world = World::hurried(&model(1, &[("linuxset", 1), ("linuxvms", 1), ("free", 2)]));
    let create = |name: &str, mut spec: Value| {
        spec.as_object_mut().unwrap().entry("claimRef").or_insert(json!({"namespace": "default", "name": name}));
        let volume = json!({"metadata": {"name": name}, "spec": spec});
        world.sandbox.kube("POST", "/api/v1/persistentvolumes", Some(&volume));
    };
    let on = |key: &str, pool: &str| {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": world.sandbox.names(pool)}]});
        json!({"required": {"nodeSelectorTerms": [term]}})
    };
    create("database", json!({"local": {"path": "/db"}, "nodeAffinity": on("kubernetes.io/hostname", "linuxset")}));
    let driver = json!({"driver": "topolvm.io", "volumeHandle": "a"});
    create("logical", json!({"csi": driver, "nodeAffinity": on("topology.topolvm.io/node", "master")}));
    let named =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": world.sandbox.names("linuxvms")}]});
    let affinity = json!({"required": {"nodeSelectorTerms": [named]}});
    create("retained", json!({"hostPath": {"path": "/kept"}, "nodeAffinity": affinity, "claimRef": null}));
    let spare = json!({"local": {"path": "/spare"}, "nodeAffinity": on("kubernetes.io/hostname", "free"),
        "claimRef": null, "persistentVolumeReclaimPolicy": "Delete"});
    create("spare", spare);

    world.refuses(&format!("upgrade -k {NEW}"), &["database, logical, retained;", "--delete-local-volumes"]);
    world.refuses("removepool --node-pool linuxvms", &["PersistentVolume retained;"]);
    world.refuses("scale --node-pool linuxset -c 0", &["PersistentVolume database;"]);
    world.run("scale --node-pool free -c 1").succeeds();

    // No pod uses it now, so its data may be on any node.
    create("uploads", json!({"hostPath": {"path": "/uploads"}}));
    world.refuses("scale --node-pool free -c 0", &["PersistentVolume uploads;"]);
    world.run("scale --node-pool linuxset -c 0 --delete-local-volumes").succeeds();
}
