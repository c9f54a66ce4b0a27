//! Members in one process, with real disks, connections and a bucket.

mod formats;
mod losses;
mod writing;

use std::sync::Arc;
use std::time::Duration;

use larder_origin::{Credentials, SourceSpec, Writer};
use larder_peer::{Contact, Endpoint, Handler, Reply, Request, Trust};
use larder_testbed::s3::{Fault, Kind as RequestKind, S3Server};
use tempfile::TempDir;

use crate::*;

const DEADLINE: Duration = Duration::from_secs(30);

struct NoBlocks;

impl Handler for NoBlocks {
    async fn answer(&self, _: &Contact, _: Request, _: &mut Reply) -> std::io::Result<()> {
        Ok(())
    }
}

struct Node {
    folder: Folder,
    endpoint: Endpoint,
    disk: TempDir,
}

struct Rig {
    s3: S3Server,
    durability: Durability,
    nodes: Vec<Node>,
    roster: Roster,
}

impl Rig {
    /// The first node coordinates.
    async fn start(count: usize, durability: Durability) -> Self {
        let (s3, nodes, roster) = (S3Server::start("bucket"), Vec::new(), Roster::default());
        let mut rig = Self {
            s3,
            durability,
            nodes,
            roster,
        };
        for number in 0..count {
            let trust = Trust::from_secret(b"a secret that the nodes of this test share").unwrap();
            let (address, name) = ("127.0.0.1:0".parse().unwrap(), number.to_string());
            let endpoint = Endpoint::bind(address, &name, trust).await.unwrap();
            let serving = endpoint.clone();
            tokio::spawn(async move { serving.serve(Arc::new(NoBlocks)).await });
            let disk = TempDir::new().unwrap();
            let folder = rig.open(&disk, &endpoint).await;
            rig.nodes.push(Node {
                folder,
                endpoint,
                disk,
            });
            rig.admit(number);
        }
        rig.tell();
        rig
    }

    async fn open(&self, disk: &TempDir, endpoint: &Endpoint) -> Folder {
        let spec = SourceSpec {
            url: self.s3.url("").parse().unwrap(),
            endpoint: Some(self.s3.endpoint()),
            region: Some("us-east-1".into()),
            anonymous: false,
        };
        let keys =
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name.into(), "test".into()));
        let config = Config {
            dir: disk.path().join("folder"),
            topic: [7; 16],
            writer: Writer::connect(spec, Credentials::Keys(keys.into()))
                .await
                .unwrap(),
            endpoint: Some(endpoint.clone()),
            durability: self.durability,
            room: Room::new(disk.path()),
        };
        Folder::open(config).await.unwrap()
    }

    fn admit(&mut self, number: usize) {
        let node = &self.nodes[number];
        let (id, address) = (node.folder.status().member, Some(node.endpoint.address()));
        self.roster.members.push(Member {
            id,
            name: number.to_string(),
            address,
        });
    }

    fn tell(&mut self) {
        self.roster.revision += 1;
        self.roster.coordinator = self.roster.members[0].id;
        for member in &self.roster.members {
            self.nodes[member.name.parse::<usize>().unwrap()]
                .folder
                .set_roster(self.roster.clone());
        }
    }

    fn give_up(&mut self, number: usize) {
        let lost = self
            .roster
            .members
            .extract_if(.., |it| it.name == number.to_string());
        self.roster.lost.extend(lost.map(|member| member.id));
        self.roster.epoch += 1;
        self.tell();
    }

    async fn restart(&mut self, number: usize) {
        let node = &self.nodes[number];
        node.folder.stop().await;
        self.nodes[number].folder = self.open(&node.disk, &node.endpoint).await;
    }

    fn refuse_writes(&self) {
        let is_read = |kind| {
            matches!(
                kind,
                RequestKind::List | RequestKind::Get | RequestKind::Head
            )
        };
        self.s3
            .on_request(move |it| (!is_read(it.kind)).then_some(Fault::Status(403)));
    }

    async fn write(&self, number: usize, path: &str, bytes: &[u8]) {
        let folder = &self.nodes[number].folder;
        let (draft, _) = match folder.create(Token::random(), path, 0o644).await {
            Err(rustix::io::Errno::EXIST) => folder.edit(Token::random(), path, 0).await,
            made => made,
        }
        .unwrap();
        draft.write(0, bytes, false).await.unwrap();
        draft.commit().await.unwrap();
        draft.close(Ending::Closed).await.unwrap();
    }

    async fn read(&self, number: usize, path: &str) -> Vec<u8> {
        let folder = &self.nodes[number].folder;
        let reader = folder.reader(path, folder.stat(path).await.unwrap());
        reader.read(0..u64::MAX).await.unwrap().to_vec()
    }

    async fn flush(&self, number: usize) {
        let folder = &self.nodes[number].folder;
        until(async || folder.flush("", None).await.unwrap().1 == 0).await;
    }

    fn keys(&self) -> Vec<String> {
        let objects = self.s3.objects().into_iter();
        objects
            .map(|(key, _)| String::from_utf8(key).unwrap())
            .collect()
    }
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(DEADLINE, waiting).await.unwrap();
}

fn bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
