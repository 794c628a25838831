//! What `adopt` finds out before it writes anything.

use serde_json::{Value, json};

use crate::adopt::{BEGIN, whole};
use crate::support::{OldCluster, World, eventually};

const DRY: &str = "adopt -m old/apimodel.json -g demo --dry-run --json";

/// The report of a command that must write nothing.
#[track_caller]
fn report(world: &World, line: &str, code: i32) -> Value {
    let mut run = None;
    let requests = world.during(|| run = Some(world.run(line)));
    let run = run.unwrap();
    assert_eq!(run.code(), code, "{}{}", run.stdout(), run.stderr());
    assert!(requests.iter().all(|request| request.is_read()) && !world.path("out").exists());
    run.json()
}

#[track_caller]
fn assert_blocked(world: &World, words: &str) {
    for line in [DRY.into(), format!("{} --json", whole())] {
        let report = report(world, &line, 1);
        assert!(
            report["ready"] == false && report["blockers"].to_string().contains(words),
            "no {words:?} in {report:#}"
        );
    }
}

fn create_host_volume(world: &World) {
    let spec = json!({"hostPath": {"path": "/uploads"}, "claimRef": {"namespace": "default", "name": "uploads"}});
    world.sandbox.kube(
        "POST",
        "/api/v1/persistentvolumes",
        Some(&json!({"metadata": {"name": "uploads"}, "spec": spec})),
    );
}

#[test]
fn a_model_that_cannot_be_adopted_is_refused_with_its_reason() {
    let world = World::made_by_aks_engine(&OldCluster::new(1, &[("linuxvms", 1)]));
    let saved = world.read("old/apimodel.json");
    let config = |patch: Value| json!({"orchestratorProfile": {"kubernetesConfig": patch}});
    let other_key = &saved["properties"]["certificateProfile"]["caPrivateKey"];
    for (patch, words) in [
        (json!({"masterProfile": {"availabilityProfile": "VirtualMachineScaleSets"}}), "control plane in a scale set"),
        (json!({"masterProfile": {"cosmosEtcd": true}}), "Cosmos DB"),
        (json!({"masterProfile": {"storageProfile": "StorageAccount"}}), "unmanaged disks"),
        (json!({"masterProfile": {"count": 3}}), "The model has 3 masters, and Azure has 1"),
        (json!({"featureFlags": {"enableIPv6DualStack": true}}), "IPv6"),
        (json!({"agentPoolProfiles": []}), "a pool linuxvms that the model lacks"),
        (json!({"certificateProfile": {"apiServerPrivateKey": other_key}}), "not the key that signs"),
        (json!({"certificateProfile": {"apiServerPrivateKey": null}}), "apiServerPrivateKey is missing"),
        (json!({"orchestratorProfile": {"orchestratorVersion": "1.33.10"}}), "at another version"),
        (
            json!({"orchestratorProfile": {"orchestratorVersion": "1.30.14"}}),
            "to 1.31 with v0.83.1, then to 1.32 with v0.84.2",
        ),
        (json!({"orchestratorProfile": {"orchestratorVersion": "1.24.17"}}), "deploy a new cluster"),
        (config(json!({"enableEncryptionWithExternalKms": true})), "KMS"),
        (config(json!({"enableDataEncryptionAtRest": true})), "etcdEncryptionKey is missing"),
        (config(json!({"useCloudControllerManager": false})), "in-tree"),
        (config(json!({"loadBalancerSku": "Basic"})), "Basic load balancers"),
        (config(json!({"networkPolicy": "calico"})), "network policy"),
        (config(json!({"dnsServiceIP": "10.0.0.53"})), "tenth address"),
        (config(json!({"kubeletConfig": {"--cluster-domain": "corp"}})), "cluster domain"),
        (config(json!({"networkPlugin": "flannel"})), "networkPlugin"),
    ] {
        world.write("old/apimodel.json", &saved);
        world.edit("old/apimodel.json", |model| json_patch::merge(&mut model["properties"], &patch));
        assert_blocked(&world, words);
        assert_eq!(world.run("status -m old -g demo --json").succeeds().json()["madeByAksEngine"], true, "{words}");
    }
    world.write("old/apimodel.json", &saved);
    world.refuses(&BEGIN.replace("-o out", "-o old"), &["never changed"]);
    world.refuses(&BEGIN.replace("--yes", ""), &["--yes"]);
    world.refuses(&format!("{BEGIN} --abort"), &["nothing to abort"]);
    world.refuses("adopt --no-folder", &["no adoption has begun"]);
}

#[test]
fn a_cluster_that_is_not_fit_for_it_is_refused() {
    let base = World::made_by_aks_engine(&OldCluster::new(3, &[("linuxvms", 1)]));
    let world = base.fork();
    world.sandbox.set(json!({"etcdDatabaseBytes": 1900_u64 << 20}));
    assert_blocked(&world, "of its quota");

    let world = base.fork();
    world.sandbox.switch_off(&world.sandbox.pool("master")[1]);
    assert_blocked(&world, "-1 is not healthy");

    let world = base.fork();
    world.sandbox.switch_off(&world.sandbox.pool("linuxvms")[0]);
    eventually("the Node turn unready", || !world.sandbox.pool("linuxvms")[0].is_ready());
    assert_blocked(&world, "Repair or remove it");

    base.sandbox.modify(&base.sandbox.pool("master")[0].id, |vm| {
        vm["properties"]["storageProfile"]["dataDisks"][0]["deleteOption"] = json!("Delete");
    });
    assert_blocked(&base, "would be deleted with the VM");
}

#[test]
fn each_risk_must_be_accepted_by_its_name() {
    let cluster = OldCluster { system_identities: true, ..OldCluster::new(1, &[("linuxset", 1), ("winvms", 1)]) };
    let world = World::made_by_aks_engine(&cluster);
    let container = json!({"name": "app", "image": "team.azurecr.io/app"});
    let volume = json!({"name": "cloud", "hostPath": {"path": "/etc/kubernetes/azure.json"}});
    world.sandbox.workload_with("private", 1, json!({"spec": {"containers": [container]}}));
    world.sandbox.workload_with(
        "signed",
        1,
        json!({"spec": {"containers": [container], "imagePullSecrets": [{"name": "acr"}]}}),
    );
    world.sandbox.workload_with("curious", 1, json!({"spec": {"volumes": [volume]}}));

    world.sandbox.create_deployment("kube-system", "csi-snapshot-controller", 0, json!({}));
    create_host_volume(&world);

    let dry = report(&world, DRY, 0);
    let what =
        |name: &str| dry["risks"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["what"].to_string();
    assert!(what("acr").ends_with(": default/private.\""), "{}", what("acr"));
    assert!(what("node-credentials").ends_with(": default/curious.\""), "{}", what("node-credentials"));
    assert!(what("windows-version").contains("winvms") && what("agent-identity").contains("linuxset"));
    assert!(what("local-volumes").ends_with(": uploads.\""), "{}", what("local-volumes"));
    assert!(what("one-control-plane").contains("three times"));
    assert!(what("control-plane-identity").contains("another resource group"));
    assert!(what("volume-snapshots").contains("no snapshotter"));
    assert!(dry["steps"].as_array().unwrap().iter().any(|it| it.as_str().unwrap().contains("point of no return")));
    assert_eq!(dry["etcdImages"].as_array().unwrap().len(), 3);

    let but_acr = "one-control-plane,windows-version,node-credentials,agent-identity,control-plane-identity,local-volumes,volume-snapshots,lost-settings";
    assert_eq!(report(&world, &format!("{} --json", whole().replace("all", but_acr)), 1)["toAccept"], json!(["acr"]));
}

#[test]
fn a_volume_that_is_made_once_an_adoption_has_begun_must_be_accepted_too() {
    let world = World::made_by_aks_engine(&OldCluster::new(3, &[("linuxvms", 1)]));
    world.run(BEGIN).succeeds();
    create_host_volume(&world);
    world.refuses("adopt -m out --commit --yes", &["PersistentVolume uploads;"]);
    world.run("adopt -m out --commit --yes --accept local-volumes").succeeds();
}

#[test]
fn the_new_model_has_what_azure_has_and_opens_nothing() {
    let world = World::made_by_aks_engine(&OldCluster {
        early_names: true,
        ..OldCluster::new(1, &[("linuxset", 2), ("winvms", 1)])
    });
    world.edit("old/apimodel.json", |model| {
        let patch = json!({
            "masterProfile": {"firstConsecutiveStaticIP": "10.240.255.5"},
            "orchestratorProfile": {"kubernetesConfig": {"etcdDiskSizeGB": "128", "kubeletConfig": {"--seccomp-default": "true"}}},
        });
        json_patch::merge(&mut model["properties"], &patch);
        model["properties"]["agentPoolProfiles"][0]["count"] = json!(5);
    });
    let group = world.sandbox.list("Microsoft.Network/networkSecurityGroups").remove(0);
    let (id, named) = (group["id"].as_str().unwrap(), |rule: &Value, name: &str| rule["name"] == name);
    world.sandbox.modify(id, |group| {
        let rules = group["properties"]["securityRules"].as_array_mut().unwrap();
        rules.retain(|rule| !named(rule, "allow_rdp"));
        rules.iter_mut().for_each(|rule| rule["properties"]["sourceAddressPrefix"] = json!("203.0.113.0/24"));
    });
    world.sandbox.create_deployment("kube-system", "csi-azuredisk-controller", 0, json!({}));
    // aks-engine's CoreDNS is there too, so this one is no add-on.
    world.sandbox.create_deployment("default", "coredns", 0, json!({}));
    let report = world.run(&whole()).succeeds().stderr();
    assert!(report.contains("What would change") && !report.contains("--seccomp-default"), "{report}");

    let properties = &world.read("out/apimodel.json")["properties"];
    let config = &properties["orchestratorProfile"]["kubernetesConfig"];
    assert_eq!(properties["masterProfile"]["firstConsecutiveStaticIP"], "10.255.255.5");
    assert_eq!((world.saved_count("linuxset"), config["etcdDiskSizeGB"].to_string().trim_matches('"')), (2, "512"));
    assert_eq!(config["kubeletConfig"]["--seccomp-default"], "true");
    assert_eq!(config["addons"], json!([{"name": "azuredisk-csi-driver", "enabled": false}]));
    let rules = world.sandbox.get(id)["properties"]["securityRules"].take();
    assert_eq!(rules.as_array().unwrap().len(), 2, "RDP stays closed: {rules:#}");
    assert!(rules.as_array().unwrap().iter().all(|it| it["properties"]["sourceAddressPrefix"] == "203.0.113.0/24"));
    let image =
        &world.sandbox.scale_set("linuxset")["properties"]["virtualMachineProfile"]["storageProfile"]["imageReference"];
    assert_eq!(image["sku"], "22_04-lts", "a scale set keeps its generation");
    assert_eq!(world.run("plan --exit-code --no-folder").code(), 0);
}
