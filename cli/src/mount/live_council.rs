//! Does the operator's part for `larder mount --read-write`. The node at the first `--peer`, or one that
//! lists none, coordinates and keeps the roster. The others report to it.
//!
//! A node listens before it claims the office, and asks every node that it knows of before it takes it.
//! So of two that can reach each other, at least one hears of the other and fails.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;
use larder_core::live::roster::{DEFAULT_LOST_AFTER, MIN_LOST_AFTER, Roster};
use larder_live::Folder;
use larder_peer::{Endpoint, Listening};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::{JoinHandle, block_in_place};
use tokio::time::{sleep, timeout};

use super::live_pending::Topic;
use super::live_register::{Register, Report};

/// Each message is this byte, and JSON.
const VERSION: u8 = 1;
const ASK_LIMIT: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(250);
const RIVAL_INTERVAL: Duration = Duration::from_secs(2);
const RULE: &str = "Give every node the same first --peer, and list it on that node too.";

pub fn lost_after(text: &str) -> Result<Duration, String> {
    match crate::flush::duration(text)? {
        time if time >= MIN_LOST_AFTER => Ok(time),
        _ => Err(format!(
            "a silent node may still be uploading for {MIN_LOST_AFTER:?}, so give at least that"
        )),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Stance {
    Undecided,
    Claims,
    Leads,
    /// Whom, once that node has answered as the coordinator.
    Follows(Option<String>),
}

/// A report comes with the address that it was sent to.
type Question = Option<(Report, SocketAddr)>;

#[derive(Serialize, Deserialize)]
struct Answer {
    name: String,
    stance: Stance,
    /// For a report, from the coordinator.
    roster: Option<Roster>,
}

struct Seat {
    folder: Folder,
    name: String,
    topic: Topic,
    endpoint: Option<Endpoint>,
    listed: Vec<String>,
    stance: Mutex<Stance>,
    register: Mutex<Register>,
    /// `Some` once the first `--peer` has been tried.
    outcome: watch::Sender<Option<Result<(), String>>>,
}

pub struct Council {
    seat: Arc<Seat>,
    task: JoinHandle<()>,
    _listening: Option<Listening>,
}

impl Drop for Council {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Council {
    pub fn start(
        folder: Folder,
        mut topic: Topic,
        name: String,
        peers: Option<(Endpoint, Vec<String>)>,
        lost_after: Option<Duration>,
    ) -> anyhow::Result<Self> {
        if peers.is_none() && folder.roster().is_some_and(|it| it.members.len() > 1) {
            bail!(
                "the last mount of this URL shared it with other nodes, and did not end cleanly. Give \
                 the --peer flags that it had. If those nodes are gone, give only --peer-listen and --peer-key."
            );
        }
        // Not the folder's own.
        topic[0] ^= 1;
        let (endpoint, listed) = peers.unzip();
        let seat = Arc::new(Seat {
            folder,
            name,
            topic,
            endpoint,
            listed: listed.unwrap_or_default(),
            stance: Mutex::new(Stance::Undecided),
            register: Register::new(lost_after.unwrap_or(DEFAULT_LOST_AFTER)).into(),
            outcome: watch::Sender::new(None),
        });
        let own = seat.clone();
        let answer = Arc::new(move |question: Bytes| {
            let seat = own.clone();
            async move { encode(&seat.answer(decode(&question).flatten())) }.boxed()
        });
        let listening = seat.endpoint.as_ref().map(|it| it.listen(topic, answer));
        let own = seat.clone();
        let task = tokio::spawn(async move {
            let why = own.run().await;
            *own.stance.lock() = Stance::Undecided;
            own.outcome.send_replace(Some(Err(why)));
        });
        Ok(Self {
            seat,
            task,
            _listening: listening,
        })
    }

    /// Waits for the peers that are up, and fails if they disagree on the coordinator.
    pub async fn first_round(&self) -> anyhow::Result<()> {
        let mut outcome = self.seat.outcome.subscribe();
        let outcome = outcome.wait_for(Option::is_some).await?.clone();
        outcome.unwrap_or(Ok(())).map_err(|why| anyhow!(why))
    }

    /// Waits until this node must not go on.
    pub async fn failed(&self) -> anyhow::Error {
        let mut outcome = self.seat.outcome.subscribe();
        let _ = outcome.wait_for(|it| matches!(it, Some(Err(_)))).await;
        let why = outcome.borrow().clone().and_then(Result::err);
        anyhow!(why.unwrap_or_default())
    }

    /// How many other members need this node.
    pub fn followers(&self) -> usize {
        let own = self.seat.report(None);
        let others = own.roster.members.iter().filter(|it| it.id != own.id);
        let leads = *self.seat.stance.lock() == Stance::Leads;
        others.filter(|_| leads).count()
    }

    /// Waits until the roster does not have this node.
    pub async fn dismissed(&self) {
        let is_listed = |own: Report| own.roster.member(own.id).is_some();
        while is_listed(self.seat.report(None)) {
            if *self.seat.stance.lock() == Stance::Leads {
                self.seat.advance(None);
            }
            sleep(INTERVAL / 25).await;
        }
    }
}

impl Seat {
    /// Returns why this node must not go on.
    async fn run(&self) -> String {
        if let Some(first) = self.listed.first()
            && let Err(why) = self.follow(first).await
        {
            return why;
        }
        *self.stance.lock() = Stance::Claims;
        if let Some(why) = self.rival(|_| true).await {
            return why;
        }
        *self.stance.lock() = Stance::Leads;
        self.advance(None);
        self.outcome.send_replace(Some(Ok(())));
        let keep_roster = async {
            loop {
                // Counted and not timed, so that a pause of this process loses nobody.
                sleep(INTERVAL).await;
                let roster = self.folder.roster().unwrap_or_default();
                self.register.lock().pass(INTERVAL, &roster);
                self.advance(None);
            }
        };
        let watch_rivals = async {
            loop {
                sleep(RIVAL_INTERVAL).await;
                // Two that took office while they could not reach each other. One that only claims it
                // fails by itself.
                if let Some(why) = self.rival(|stance| *stance != Stance::Claims).await {
                    return why;
                }
            }
        };
        tokio::select! {
            why = keep_roster => why,
            why = watch_rivals => why,
        }
    }

    /// Reports to `first`, and returns `Ok` if that is this node.
    async fn follow(&self, first: &str) -> Result<(), String> {
        let mut last_trouble = None;
        loop {
            let trouble = match self.ask(first, true).await {
                Ok(answer) if answer.name == self.name => return Ok(()),
                Ok(Answer {
                    stance: Stance::Follows(_),
                    ..
                }) => {
                    return Err(format!(
                        "the first --peer must be the coordinator, but {first} has another first --peer. {RULE}"
                    ));
                }
                Ok(Answer { name, roster, .. }) => {
                    *self.stance.lock() = Stance::Follows(roster.is_some().then_some(name));
                    roster.into_iter().for_each(|it| self.folder.set_roster(it));
                    None
                }
                Err(why) => {
                    // The coordinator may come back under another name, and must find no rival here.
                    if let Stance::Follows(leader) = &mut *self.stance.lock() {
                        *leader = None;
                    }
                    Some(why)
                }
            };
            if let Some(why) = trouble.as_ref().filter(|_| last_trouble.is_none()) {
                tracing::warn!(
                    "the folder's users wait for its coordinator, {first}: {why}. Run `larder mount \
                     --read-write` there, with the same URL, --endpoint and --peer-key."
                );
            }
            last_trouble = trouble;
            // With the roster of a mount that it coordinated, it would serve as a second coordinator.
            let Report { id, roster, .. } = self.report(None);
            if roster.coordinator != id {
                self.outcome.send_replace(Some(Ok(())));
            }
            sleep(INTERVAL).await;
        }
    }

    /// Asks the listed nodes and the members whether one of them has another coordinator.
    async fn rival(&self, counts: impl Fn(&Stance) -> bool) -> Option<String> {
        let members = self.folder.roster().unwrap_or_default().members;
        let members = members
            .iter()
            .filter_map(|it| Some(it.address?.to_string()));
        let addresses = Vec::from_iter(self.listed.iter().cloned().chain(members));
        let answers = join_all(addresses.iter().map(|it| self.ask(it, false))).await;
        answers.into_iter().zip(&addresses).find_map(|(answer, address)| {
            let Answer { name, stance, .. } = answer.ok()?;
            let leader = match &stance {
                Stance::Claims | Stance::Leads => &name,
                Stance::Follows(leader) => leader.as_ref()?,
                Stance::Undecided => return None,
            };
            (*leader != self.name && counts(&stance)).then(|| {
                format!("this node would coordinate the folder, but {address} has another coordinator. {RULE}")
            })
        })
    }

    async fn ask(&self, peer: &str, is_report: bool) -> Result<Answer, String> {
        let endpoint = self.endpoint.as_ref().ok_or("peers are turned off")?;
        let asking = async {
            let mut last = Err("its name has no address".to_owned());
            let addresses = tokio::net::lookup_host(peer).await;
            for to in addresses.map_err(|error| error.to_string())? {
                let report = || (self.report(own_address(endpoint, to)), to);
                let question: Question = is_report.then(report);
                last = match endpoint.exchange(to, self.topic, encode(&question)).await {
                    Ok(answer) => return Ok(decode(&answer).ok_or("it runs another release")?),
                    Err(error) => Err(error.to_string()),
                };
            }
            last
        };
        let answer = timeout(ASK_LIMIT, asking).await;
        answer.unwrap_or_else(|_| Err("it does not answer".into()))
    }

    fn answer(&self, question: Question) -> Answer {
        let stance = self.stance.lock().clone();
        let heard = question.filter(|_| stance == Stance::Leads);
        Answer {
            name: self.name.clone(),
            roster: heard.map(|heard| self.advance(Some(heard))),
            stance,
        }
    }

    fn report(&self, address: Option<SocketAddr>) -> Report {
        let (id, is_leaving) = self.folder.standing();
        Report {
            name: self.name.clone(),
            id,
            address,
            is_leaving,
            roster: self.folder.roster().unwrap_or_default(),
        }
    }

    fn advance(&self, heard: Question) -> Roster {
        block_in_place(|| {
            let mut register = self.register.lock();
            let mut own = self.report(None);
            let (heard, called_at) = heard.unzip();
            let bound = self.endpoint.as_ref().map(Endpoint::address);
            let known = own.roster.member(own.id).and_then(|it| it.address);
            // On every address, it goes by one that a member has reached. Loopback is the last choice.
            let reached = [known, called_at].into_iter().flatten();
            let reached = reached
                .filter(|it| Some(it.port()) == bound.map(|it| it.port()) || Some(*it) == called_at)
                .min_by_key(|it| it.ip().is_loopback());
            own.address = bound.filter(|it| !it.ip().is_unspecified()).or(reached);
            let Some(change) = register.advance(&own, heard.as_ref()) else {
                self.folder.set_roster(own.roster.clone());
                return own.roster;
            };
            for (member, _) in &change.losses {
                let place = member.address.map(|it| format!(" at {it}"));
                tracing::warn!(
                    "going on without what the node {}{} had not uploaded: it is silent, or has lost its cache folder",
                    member.name,
                    place.unwrap_or_default()
                );
            }
            self.folder.decree_roster(change.roster.clone());
            change.roster
        })
    }
}

/// Where `to` reaches this node. Connecting a UDP socket only asks for the route.
fn own_address(endpoint: &Endpoint, to: SocketAddr) -> Option<SocketAddr> {
    let bound = endpoint.address();
    if !bound.ip().is_unspecified() {
        return Some(bound);
    }
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(to).ok()?;
    Some((socket.local_addr().ok()?.ip(), bound.port()).into())
}

fn encode(message: &impl Serialize) -> Bytes {
    let json = serde_json::to_vec(message).unwrap_or_default();
    [&[VERSION][..], &json].concat().into()
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes.strip_prefix(&[VERSION])?).ok()
}
