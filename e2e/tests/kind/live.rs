//! ReadWrite Datasets on a cluster where nothing breaks.

use std::thread;

use larder_e2e::{CONTROL_PLANE, FIRST, Node, PodSpec, SECOND, Team, kubectl, python};
use serde_json::json;

/// `save PATH RANK ADDRESS`, or only `PATH` to load. Each rank has a tensor that the other lacks.
const CHECKPOINT: &str = r#"
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
part = lambda rank: torch.arange(3_000_000, dtype=torch.float32) + rank
if sys.argv[1] == "save":
    path, rank, address = sys.argv[2], int(sys.argv[3]), sys.argv[4]
    dist.init_process_group("gloo", f"tcp://{address}:29500", rank=rank, world_size=2)
    dcp.save({f"part{rank}": part(rank)}, checkpoint_id=path)
    dist.destroy_process_group()
else:
    state = {f"part{rank}": torch.zeros(3_000_000) for rank in range(2)}
    dcp.load(state, checkpoint_id=sys.argv[1])
    print([torch.equal(state[f"part{rank}"], part(rank)) for rank in range(2)])
"#;

#[test]
fn pods_of_any_user_on_any_node_share_a_folder() {
    let team = Team::new("share");
    let folder = team.folder("out", json!({}));
    let first = team.pod("first", PodSpec::claim("out").as_user(1000).gated());
    let inline = || PodSpec::inline(json!({"dataset": "out"}));
    let second = team.pod("second", inline().as_user(2000).on(SECOND));
    let mut read_only = inline().template();
    read_only["spec"]["volumes"][0]["csi"]["readOnly"] = json!(true);
    let reader = team.pod("reader", inline().with(read_only));

    let start = "umask 077; mkdir $0/run && echo one > $0/run/log && echo old > $0/old";
    first.sh(start).unwrap();
    let go_on = "echo two >> $0/run/log && mv $0/run/log $0/run/done && rm $0/old";
    second.sh(go_on).unwrap();
    assert_eq!(first.sh("cat $0/run/done").unwrap(), "one\ntwo\n");
    let refusal = reader.sh("touch $0/new").unwrap_err();
    assert!(refusal.contains("Read-only"), "{refusal}");
    let all = reader.hashes();
    assert_eq!(Vec::from_iter(all.keys()), ["run/done"]);
    team.bucket.await_folder("out", &all);

    let modes = &team.get("pvc", "out")["spec"]["accessModes"];
    assert_eq!(*modes, json!(["ReadWriteMany"]));
    for (change, words) in [
        (
            json!({"access": "ReadOnly", "write": null}),
            "cannot change",
        ),
        (json!({"source": {"region": "elsewhere"}}), "cannot change"),
        (json!({"include": ["a"]}), "narrow the url"),
        (json!({"refreshInterval": "1h"}), "no snapshots"),
        (json!({"write": {"nodeLostAfter": "29s"}}), "at least 30s"),
    ] {
        let refusal = folder.patch(change).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_checkpoint_of_two_ranks_loads_on_a_third_node_and_from_the_bucket() {
    let team = Team::new("ranks");
    let allow = "label --overwrite namespace";
    let level = "pod-security.kubernetes.io/enforce=privileged";
    kubectl(allow).arg(&team.namespace).arg(level).run();
    team.folder("out", json!({}));
    let pod = |node: Node| {
        let anywhere = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
        let spec = PodSpec::claim("out").on(node).with_torch().with(anywhere);
        team.pod(&node.name(), spec)
    };
    let (ranks, loader) = ([FIRST, SECOND].map(pod), pod(CONTROL_PLANE));
    let run = |arguments: String| {
        format!("GLOO_SOCKET_IFNAME=eth0 /python/bin/python -c '{CHECKPOINT}' {arguments}")
    };
    let address = ranks[0].sh("hostname -i").unwrap();
    let address = address.trim();
    thread::scope(|scope| {
        for (rank, pod) in ranks.iter().enumerate() {
            let save = run(format!("save $0/step-1 {rank} {address}"));
            scope.spawn(move || pod.sh(&save).unwrap());
        }
    });
    let loaded = loader.sh(&run("$0/step-1".into())).unwrap();
    assert_eq!(loaded, "[True, True]\n");

    team.bucket.await_folder("out", &loader.hashes());
    let copy = team.bucket.download("out/step-1");
    assert_eq!(python(CHECKPOINT, copy.path()), "[True, True]\n");
}
