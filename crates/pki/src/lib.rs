//! Certificate authorities, and the table of certificates that they sign.
//!
//! Authorities and the service-account key ([`Keyring`]) are the cluster's identity, and change only in [stages](Stage).
//! Every other certificate is a row of one table ([`Leaf`]) and can be made again at any time.
//! Time is always passed in.

mod authority;
mod certificate;
mod keyring;
mod kubeconfig;
mod leaves;
mod request;
mod rotation;
mod survey;
mod table;
mod term;
pub mod tls;

use std::path::PathBuf;

pub use time::OffsetDateTime as Time;

pub use self::authority::{Authority, Ca, bundle_hash};
pub use self::certificate::{Defect, is_bundle, same_pem};
pub use self::keyring::{Files, Keyring, PUBLISHED_FILE, placed_files};
pub use self::kubeconfig::Kubeconfig;
pub use self::leaves::{LeafFiles, ensure_leaves};
pub use self::request::{RequestedKey, SigningRequest};
pub use self::rotation::{Stage, replace_expired};
pub use self::survey::{AUTHORITY_SERVICE, Finding, Health, survey};
pub use self::table::{Enrollment, Holder, Leaf, Names, Profile};
pub use self::term::Term;

/// Why certificates could not be read or made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file of the keyring cannot serve.
    #[error("{} {problem}. Remedy: {remedy}", path.display())]
    Unusable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: Defect,
        /// What the operator can do.
        remedy: &'static str,
    },
    /// The cryptographic library refused.
    #[error("cannot make a key or a certificate")]
    Issue(#[from] rcgen::Error),
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] coracle_host::fs::FileError),
}

/// Not the library's default, P-384: kube-apiserver checks a signature at each request, and that would double its work.
fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// `N` bytes from the system's secure generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("AWS-LC aborts rather than fail to give random bytes");
    bytes
}

/// So many random characters of an ASCII alphabet, all equally likely.
pub fn random_text(alphabet: &[u8], length: usize) -> String {
    // Bytes past the last whole round of the alphabet are dropped, or its first letters would be likelier.
    let end = 256 - 256 % alphabet.len();
    let numbers = std::iter::repeat_with(random_bytes::<32>).flatten().map(usize::from).filter(|number| *number < end);
    numbers.map(|number| char::from(alphabet[number % alphabet.len()])).take(length).collect()
}

/// [`random_bytes`] in hexadecimal.
pub fn random_hex<const N: usize>() -> String {
    hex::encode(random_bytes::<N>())
}

/// Compares secrets in a time that tells nothing of either, not even a length.
pub fn same_secret(left: &[u8], right: &[u8]) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(sha256_hex(left).as_bytes(), sha256_hex(right).as_bytes()).is_ok()
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}
