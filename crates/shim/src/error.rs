//! Why a request fails. containerd goes by the code, and passes the words on to the pod's events.

use containerd_shim_protos::{protobuf, ttrpc};
use coracle_errors::Diagnosis;
use coracle_host::fs::FileError;

/// Why the shim cannot start, or cannot do what it is asked.
#[derive(Debug, thiserror::Error, Diagnosis)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{0} does not exist")]
    Unknown(String),
    #[error("process already finished")]
    Finished,
    #[error("{0} exists already")]
    Taken(String),
    #[error("{0}")]
    Untimely(&'static str),
    #[error("OCI runtime {verb} failed: {cause}")]
    Runtime { verb: &'static str, cause: String },
    #[error("only containerd runs this program")]
    Arguments,
    #[error(transparent)]
    Message(#[from] protobuf::Error),
    #[error(transparent)]
    Transport(#[from] ttrpc::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    File(#[from] FileError),
}

impl From<rustix::io::Errno> for Error {
    fn from(number: rustix::io::Errno) -> Self {
        Self::Io(number.into())
    }
}

impl From<Error> for ttrpc::Error {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Unknown(_) | Error::Finished => ttrpc::Code::NOT_FOUND,
            Error::Taken(_) => ttrpc::Code::ALREADY_EXISTS,
            Error::Untimely(_) => ttrpc::Code::FAILED_PRECONDITION,
            _ => ttrpc::Code::UNKNOWN,
        };
        Self::RpcStatus(ttrpc::get_status(code, coracle_errors::cause(&error)))
    }
}
