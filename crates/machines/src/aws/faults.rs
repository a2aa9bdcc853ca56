//! What EC2's error codes mean for us. The HTTP status says less: a quota and a wrong image are both 400.

use crate::provider::{Access, Fault};

const OF_CREDENTIALS: [&str; 11] = [
    "AuthFailure",
    "Blocked",
    "ExpiredToken",
    "IncompleteSignature",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "MissingAuthenticationToken",
    "PendingVerification",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnauthorizedOperation",
];
/// Parts of the codes for throttling, quotas and shortages.
const PASSING: [&str; 7] = [
    "Exceeded",
    "Insufficient",
    "Throttl",
    "UnfulfillableCapacity",
    "SpotMaxPriceTooLow",
    "IncorrectState",
    "IncorrectInstanceState",
];

pub(super) fn classify(access: &Access, action: &str, status: u16, code: &str, detail: &str) -> Fault {
    let message = format!("{action}: {code}: {detail:.400}");
    match code {
        "" => Fault::Uncertain(format!("{action}: the answer has the status {status}, and is not EC2's")),
        _ if OF_CREDENTIALS.contains(&code) || code.starts_with("AccessDenied") => {
            access.fault("CredentialsRefused", &format!("has credentials that EC2 refuses: {message}"))
        }
        _ if PASSING.iter().any(|part| code.contains(part)) => Fault::Passing(message),
        "IdempotentParameterMismatch" => Fault::Spent(message),
        _ if status >= 500 => Fault::Uncertain(message),
        _ => Fault::Terminal(message),
    }
}
