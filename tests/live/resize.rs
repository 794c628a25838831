//! Changing the number of control planes.

use serde_json::{Value, json};

use crate::crashes::{PATIENT, at_many_writes};
use crate::repair::assert_whole;
use crate::support::models::{NEW, model};
use crate::support::{World, applying};

fn to(count: u32) -> String {
    format!("update --control-planes {count} {PATIENT}")
}

fn with_ssh(planes: u32) -> Value {
    let mut model = model(planes, &[("linuxset", 1)]);
    model["properties"]["masterProfile"]["sshSourceAddressPrefixes"] = json!(["198.51.100.0/24"]);
    model
}

fn marked(planes: u32) -> World {
    let world = World::hurried(&with_ssh(planes));
    world.sandbox.mark("data");
    world
}

/// Both balancers and the security rule lead to just this many control planes.
#[track_caller]
fn assert_reachable(world: &World, count: usize) {
    let of_planes =
        |kind| world.sandbox.list(kind).into_iter().filter(|it| it["name"].to_string().contains("-master-"));
    let length = |list: &Value| list.as_array().map_or(0, Vec::len);
    let nics: Vec<Value> = of_planes("Microsoft.Network/networkInterfaces").collect();
    let pools = |nic: &Value| {
        length(&nic["properties"]["ipConfigurations"][0]["properties"]["loadBalancerBackendAddressPools"])
    };
    assert_eq!(nics.iter().map(pools).collect::<Vec<_>>(), vec![2; count]);
    let forwards = of_planes("Microsoft.Network/loadBalancers").map(|it| length(&it["properties"]["inboundNatRules"]));
    assert_eq!(forwards.sum::<usize>(), count);
    let rules = world.sandbox.list("Microsoft.Network/networkSecurityGroups")[0]["properties"]["securityRules"].take();
    let api = rules.as_array().unwrap().iter().find(|it| it["name"] == "allow_kube_tls").unwrap();
    assert_eq!(length(&api["properties"]["destinationAddressPrefixes"]).max(1), count);
}

#[test]
fn one_becomes_three_through_any_kill_and_the_api_server_never_stops() {
    let base = marked(1);
    let (watch, first) = (base.sandbox.history(), base.sandbox.pool("master").remove(0));
    at_many_writes(&base, &to(3), |world| {
        assert_whole(world, 3);
        assert_reachable(world, 3);
        assert_eq!(world.sandbox.pool("master")[0].vm_id, first.vm_id);
        assert!(world.sandbox.requests().iter().all(|it| it.api != "kubernetes" || it.status != Some(503)));
        let deleted = world.sandbox.assert_invariants(&watch, 2, &[("linuxset", 1)]);
        assert_eq!(deleted, 1, "the agent is replaced, to get the balancer's address");
    });
}

#[test]
fn three_become_one_through_any_kill_and_the_agents_stay() {
    let base = marked(3);
    let watch = base.sandbox.history();
    at_many_writes(&base, &to(1), |world| {
        assert_whole(world, 1);
        assert_reachable(world, 1);
        assert_eq!(world.sandbox.assert_invariants(&watch, 2, &[("linuxset", 1)]), 2);
    });
}

#[test]
fn a_surplus_node_takes_itself_out_of_etcd_so_that_its_api_server_stops_too() {
    let world = marked(3);
    let requests = world.during(|| drop(world.run(&to(1)).succeeds()));
    let leaves = requests.iter().filter(|it| it.method == "PUT" && it.path.contains("armsmith-leave"));
    let runners: Vec<_> = leaves.map(|it| it.path.split("/runCommands/").next().unwrap().chars().last()).collect();
    assert_eq!(runners, [Some('2'), Some('1')]);
}

#[test]
fn a_file_takes_it_to_five_and_back_together_with_a_new_version() {
    let world = World::applied(&with_ssh(1));
    for (count, added, removed) in [(5, 4, 0), (3, 0, 2), (1, 0, 2)] {
        world.patch(json!({"masterProfile": {"count": count}, "orchestratorProfile": {"orchestratorVersion": NEW}}));
        let plan = world.apply();
        assert_eq!([&plan["machines"]["master"]["added"], &plan["machines"]["master"]["removed"]], [added, removed]);
        world.sandbox.assert_settled(NEW, &[("master", count), ("linuxset", 1)]);
        assert_reachable(&world, count);
    }
    world.patch(json!({"masterProfile": {"count": 2}}));
    world.refuses(&applying(), &["masterProfile.count"]);
}

#[test]
fn an_edited_count_waits_for_update() {
    let world = marked(1);
    world.edit("out/apimodel.json", |it| it["properties"]["masterProfile"]["count"] = json!(3));
    assert!(
        world.run(&format!("scale -c 1 {PATIENT}")).succeeds().stderr().contains("3 control plane nodes is not used")
    );
    world.run(&format!("repair {PATIENT}")).succeeds();
    assert_eq!(world.sandbox.names("master").len(), 1);
    assert!(world.run("status --json").json()["problems"][0]["remedy"].to_string().contains("armsmith update"));
    world.run(&format!("update {PATIENT}")).succeeds();
    assert_whole(&world, 3);
}

#[test]
fn whatever_follows_a_change_that_stopped_at_two_members_ends_well() {
    let (growing, shrinking) = (marked(1), marked(3));
    for (base, count, task) in [(&growing, 3, "armsmith-join"), (&shrinking, 1, "armsmith-leave")] {
        base.run("backup -o etcd.db").succeeds();
        base.kill_at(&to(count), json!({"method": "DELETE", "pathContains": task}));
        base.refuses(
            &format!("upgrade -k {NEW}"),
            &["a change to etcd's membership is unfinished", &format!("--control-planes {count}")],
        );
        let (wanted, earlier) = (count as usize, 4 - count as usize);
        for (line, size) in [
            (to(4 - count), earlier),
            (format!("update {PATIENT} --no-folder"), wanted),
            ("restore etcd.db".into(), earlier),
        ] {
            let world = base.fork();
            world.run(&format!("scale -c 1 {PATIENT}")).succeeds();
            world.run(&line).succeeds();
            world.start(&format!("update {PATIENT}")).wait().succeeds();
            assert_whole(&world, size);
        }
        let world = base.fork();
        world.sandbox.lose(1, &["disk"]);
        world.run(&format!("repair --recover-etcd {PATIENT}")).succeeds();
        world.run(&format!("update {PATIENT}")).succeeds();
        assert_whole(&world, 3);
    }
}

#[test]
fn no_member_comes_or_goes_while_another_is_down_or_quota_is_short() {
    let world = marked(3);
    world.sandbox.set(json!({"quota": {"cores": 10}}));
    world.refuses(&to(5), &["cores"]);
    world.sandbox.set(json!({"quota": {"cores": 100}}));
    world.sandbox.lose(0, &[]);
    for count in [1, 5] {
        world.refuses(&to(count), &["armsmith repair"]);
    }
    world.run(&format!("repair {PATIENT}")).succeeds();
    assert_whole(&world, 3);
}
