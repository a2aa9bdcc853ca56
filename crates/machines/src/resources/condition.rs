//! Conditions, with OpenShift's severity.

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{is_default, stamp};

const MAX_MESSAGE_CHARS: usize = 1000;

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) status: String,
    #[serde(skip_serializing_if = "is_default")]
    severity: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reason: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) message: String,
    last_transition_time: String,
}

impl Condition {
    pub(crate) fn holds(kind: &str) -> Self {
        Self { kind: kind.into(), status: "True".into(), ..Self::default() }
    }

    /// False, as is normal for a while.
    pub(crate) fn awaits(kind: &str, reason: &str, message: &str) -> Self {
        Self { status: "False".into(), severity: "Info".into(), ..Self::holds(kind).because(reason, message) }
    }

    /// False, and somebody should look.
    pub(crate) fn fails(kind: &str, reason: &str, message: &str) -> Self {
        Self { severity: "Warning".into(), ..Self::awaits(kind, reason, message) }
    }

    /// True, and somebody should look.
    pub(crate) fn alarms(kind: &str, reason: &str, message: &str) -> Self {
        Self { status: "True".into(), ..Self::fails(kind, reason, message) }
    }

    pub(crate) fn unknown(kind: &str, reason: &str, message: &str) -> Self {
        Self { status: "Unknown".into(), ..Self::fails(kind, reason, message) }
    }

    pub(crate) fn because(self, reason: &str, message: &str) -> Self {
        Self { reason: reason.into(), message: message.chars().take(MAX_MESSAGE_CHARS).collect(), ..self }
    }

    pub(crate) fn since(&self) -> Option<Timestamp> {
        self.last_transition_time.parse().ok()
    }

    pub(crate) fn is_trouble(&self) -> bool {
        self.severity == "Warning"
    }
}

pub(crate) trait Conditions {
    /// Returns whether that is news. The time stays unless the status changes.
    fn set(&mut self, condition: Condition) -> bool;
    fn holds(&self, kind: &str) -> bool;
}

impl Conditions for Vec<Condition> {
    fn set(&mut self, mut condition: Condition) -> bool {
        condition.last_transition_time = stamp(Timestamp::now());
        let Some(known) = self.iter_mut().find(|known| known.kind == condition.kind) else {
            self.push(condition);
            return true;
        };
        if known.status == condition.status {
            condition.last_transition_time.clone_from(&known.last_transition_time);
        }
        std::mem::replace(known, condition) != *known
    }

    fn holds(&self, kind: &str) -> bool {
        self.iter().any(|condition| condition.kind == kind && condition.status == "True")
    }
}
