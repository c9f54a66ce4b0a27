//! A pod that runs `larder-reader` on the Datasets of a [`Source`].

use std::time::Duration;

use serde_json::json;

use crate::command::{setting, text};
use crate::source::{Data, LARGE, SMALL};
use crate::{Node, Pod, PodSpec, Report, Team, eventually, require};

pub struct Reader<'a> {
    pub pod: Pod<'a>,
    pub node: Node,
    pub uid: String,
    address: String,
}

impl Team {
    /// Reads both Datasets, whole and through `subPath`. Large files are passed through.
    pub fn reader(&self, node: Node) -> Reader<'_> {
        self.reader_of(node, &[SMALL, LARGE])
    }

    /// Reads nothing that is passed through, so no fault of the disk may reach it.
    pub fn reader_of_small_files(&self, node: Node) -> Reader<'_> {
        self.reader_of(node, &[SMALL])
    }

    fn reader_of(&self, node: Node, datasets: &[Data]) -> Reader<'_> {
        let (mut volumes, mut mounts, mut args) = (vec![], vec![], vec![]);
        for data in datasets {
            let (name, files) = (data.name, data.files());
            volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
            mounts.push(json!({"name": name, "mountPath": format!("/{name}")}));
            let half = format!("/half-{name}");
            mounts.push(json!({"name": name, "mountPath": half, "subPath": "files/1"}));
            args.push(format!("/{name}/files={files}"));
            args.push(format!("{half}={}", files / 2));
        }
        let spec = PodSpec::claim(SMALL.name)
            .on(node)
            .with(json!({"spec": {"volumes": volumes}}))
            .with_container(json!({
                "image": format!("localhost/{}-reader:e2e", setting("LARDER_CLUSTER")),
                "command": ["larder-reader"],
                "args": args,
                "volumeMounts": mounts,
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }));
        let pod = self.pod(&format!("job-{:04x}", fastrand::u16(..)), spec);
        let running = self.get("pod", &pod.running().name);
        let reader = Reader {
            pod,
            node,
            uid: text(&running["metadata"]["uid"]),
            address: text(&running["status"]["podIP"]),
        };
        let first = eventually("the reader to start", || reader.ask());
        assert!(first.is_clean(), "{first:#?}");
        reader
    }
}

impl Reader<'_> {
    /// From its node, which works without the API server.
    fn ask(&self) -> Result<Report, String> {
        let script = format!("cat < /dev/tcp/{}/7000", self.address);
        serde_json::from_str(&self.node.attempt(&script)?).map_err(|error| error.to_string())
    }

    /// What has happened since the last report.
    #[track_caller]
    pub fn report(&self) -> Report {
        self.ask().expect("the reader has died")
    }

    /// As `report`, once each of its tasks has finished a step after this call.
    #[track_caller]
    pub fn progress(&self) -> Report {
        let mut all = self.report();
        all.advanced.clear();
        eventually("the reader to go on", || {
            all.add(&self.report());
            require(all.advanced.len() == all.tasks, format!("{all:?}"))
        });
        all
    }

    /// Asserts that it reads on and has seen no error. Returns its longest pause.
    #[track_caller]
    pub fn goes_on(&self) -> Duration {
        let report = self.progress();
        assert!(report.is_clean(), "{report:#?}");
        report.longest_pause
    }

    /// Its process on the node.
    pub fn pid(&self) -> u32 {
        let cgroup = self.uid.replace('-', ".");
        let script = format!(
            "for pid in $(pgrep -x larder-reader); do ! grep -qs {cgroup} /proc/$pid/cgroup || echo $pid; done"
        );
        self.node.sh(&script).trim().parse().unwrap()
    }
}
