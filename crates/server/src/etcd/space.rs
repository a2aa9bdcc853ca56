//! Gives etcd's free space back to the disk, and clears the alarm of a full one.
//!
//! A full etcd grants no lease, so nobody could be elected for this. The server of etcd's own leader does it.

use std::time::{Duration, Instant};

use coracle_etcd_api::etcdserverpb::kv_client::KvClient;
use coracle_etcd_api::etcdserverpb::maintenance_client::MaintenanceClient;
use coracle_etcd_api::etcdserverpb::{AlarmType, CompactionRequest, DefragmentRequest, StatusRequest};
use coracle_host::tasks::Trouble;

use super::members::{self, Member};
use super::plan::{self, Space};
use crate::datastore::{CHECK_TIME, Dialer, Etcd, Fault};

const INTERVAL: Duration = Duration::from_secs(5);
const DEFRAGMENT_TIME: Duration = Duration::from_secs(300);
/// An alarm that stands this long is cleared by another server, since the leader's may be dead. One that is back within it is real.
const ALARM_PATIENCE: Duration = Duration::from_secs(60);

struct Keeper {
    dialer: Dialer,
    own: Etcd,
    alarmed_since: Option<Instant>,
    last_cleared: Option<Instant>,
}

pub(super) async fn keep(dialer: Dialer, own: Etcd) {
    let mut keeper = Keeper { dialer, own, alarmed_since: None, last_cleared: None };
    let mut trouble = Trouble::new("free space in etcd");
    loop {
        // A member that cannot serve is the monitor's matter.
        if keeper.own.check().await.is_ok() {
            trouble.note(keeper.round().await);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Keeper {
    async fn round(&mut self) -> Result<(), Fault> {
        let status = self
            .own
            .call(CHECK_TIME, async |channel| MaintenanceClient::new(channel).status(StatusRequest {}).await)
            .await?;
        let header = status.header.unwrap_or_default();
        // The status has the alarms as text. Asking for them is a write to the raft log.
        let is_full = status.errors.iter().any(|error| error.contains("NOSPACE"));
        self.alarmed_since = is_full.then(|| self.alarmed_since.unwrap_or_else(Instant::now));
        if status.errors.iter().any(|error| error.contains("CORRUPT")) {
            return Err(Fault::new(
                "a member's data differs from the others', so etcd refuses writes. Remedy: find it with `etcdctl alarm \
                 list`, stop its server, move its server/db/etcd away, run `etcdctl alarm disarm`, and start it",
            ));
        }
        if status.leader != header.member_id && !self.stands_in(header.member_id).await? {
            return Ok(());
        }
        let members = self.measure().await?;
        if is_full {
            return self.clear_alarms(&members, status.leader, header.revision).await;
        }
        match plan::defragmentation(&members, status.leader) {
            Some(member) => self.defragment(member).await,
            None => Ok(()),
        }
    }

    /// The servers take turns by their members' IDs, so that two do not defragment at once.
    async fn stands_in(&self, own: u64) -> Result<bool, Fault> {
        let Some(since) = self.alarmed_since else { return Ok(false) };
        let ahead = members::list(&self.own).await?.into_iter().filter(|member| member.id < own);
        Ok(since.elapsed() >= ahead.fold(ALARM_PATIENCE, |patience, _| patience + ALARM_PATIENCE))
    }

    async fn measure(&self) -> Result<Vec<(Member, Option<Space>)>, Fault> {
        let measure_one = async |member: Member| {
            let status = members::status(&self.dialer, &member).await.ok().filter(|status| status.leader != 0);
            (member, status.map(|status| Space { file: status.db_size, in_use: status.db_size_in_use }))
        };
        Ok(futures::future::join_all(members::list(&self.own).await?.into_iter().map(measure_one)).await)
    }

    /// The alarm of a member that is away is cleared too. If it is still full when it returns, it raises another.
    async fn clear_alarms(
        &mut self,
        members: &[(Member, Option<Space>)],
        leader: u64,
        revision: i64,
    ) -> Result<(), Fault> {
        let can_free_more = plan::defragmentation(members, leader).is_some();
        if !can_free_more && self.last_cleared.is_some_and(|last| last.elapsed() < ALARM_PATIENCE) {
            return Err(Fault::new(
                "it is full again, and refuses writes. Remedy: delete objects, or give each server a larger \
                 --etcd-arg quota-backend-bytes",
            ));
        }
        tracing::warn!("etcd is full, so its history is dropped and its members are defragmented");
        let compaction = CompactionRequest { revision, physical: true };
        // This fails if the history is gone already. If it has failed otherwise, the alarm returns.
        let _ = self.own.call(DEFRAGMENT_TIME, async |channel| KvClient::new(channel).compact(compaction).await).await;
        for (member, _) in members.iter().filter(|(member, space)| space.is_some() && !member.is_learner) {
            self.defragment(member).await?;
        }
        self.own.disarm(|kind| kind == AlarmType::Nospace).await?;
        self.last_cleared = Some(Instant::now());
        tracing::info!("etcd's space alarm is cleared");
        Ok(())
    }

    async fn defragment(&self, member: &Member) -> Result<(), Fault> {
        let etcd = self.dialer.to([&member.client]);
        let outcome = etcd
            .call(DEFRAGMENT_TIME, async |channel| {
                MaintenanceClient::new(channel).defragment(DefragmentRequest {}).await
            })
            .await;
        outcome.map_err(|fault| Fault::new(format!("{member} cannot be defragmented: {fault}")))?;
        tracing::info!("defragmented the etcd member {member}");
        Ok(())
    }
}
