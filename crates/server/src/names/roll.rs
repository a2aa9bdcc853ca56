//! Our copy of the names' records, by which certificates are honoured.

use coracle_pki::Enrollment;

use super::Record;
use crate::raw_keys::Mirror;

/// Whose certificates are honoured.
#[derive(Clone)]
pub(crate) struct Roll(pub(crate) Mirror<Record>);

impl Roll {
    /// A name without any record counts, since a datastore may be older than a node.
    pub(crate) fn honours(&self, enrollment: &Enrollment) -> bool {
        self.0
            .borrow()
            .get(&enrollment.node)
            .is_none_or(|record| record.value.enrollment.as_ref() == Some(&enrollment.id))
    }

    /// The agents whose certificates are honoured, each with whether it has a Node.
    pub(crate) fn agents(&self) -> Vec<(String, bool)> {
        let records = self.0.borrow();
        let agents = records.iter().filter(|(_, record)| record.value.is_an_agents());
        agents.map(|(name, record)| (name.clone(), record.value.registered)).collect()
    }

    /// The names whose passwords have no Secret yet, each with what has stood in the way.
    pub(crate) fn pending(&self) -> Vec<(String, Option<String>)> {
        let records = self.0.borrow();
        let obstacle = |record: &Record| Some(record.pending.as_ref()?.obstacle.clone());
        records.iter().filter_map(|(name, record)| Some((name.clone(), obstacle(&record.value)?))).collect()
    }

    /// Ends when the enrollment is no longer honoured, and so never if there is none.
    pub(crate) async fn struck(&self, enrollment: Option<&Enrollment>) {
        let mut changes = self.0.clone();
        while enrollment.is_none_or(|enrollment| self.honours(enrollment)) {
            if enrollment.is_none() || changes.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}
