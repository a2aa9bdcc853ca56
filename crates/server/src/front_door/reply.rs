//! Responses that the front door gives.

use std::io;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;

use super::gather::Gathered;

/// The apiserver's response, or one of ours.
pub(crate) type Reply = Response<Either<Gathered<Incoming>, UnsyncBoxBody<Bytes, io::Error>>>;

pub(crate) fn text(body: impl Into<Bytes>) -> Reply {
    reply(StatusCode::OK, "text/plain", body.into())
}

pub(crate) fn json(value: &impl serde::Serialize) -> Reply {
    reply(StatusCode::OK, "application/json", serde_json::to_vec(value).unwrap_or_default().into())
}

/// A Kubernetes `Status`, which kubectl prints.
pub(crate) fn failure(code: StatusCode, message: &str) -> Reply {
    reply(code, "application/json", coracle_protocol::hop::failure(code, message).to_string().into())
}

pub(crate) fn relayed(response: Response<Incoming>) -> Reply {
    response.map(|body| Either::Left(body.into()))
}

pub(crate) fn of(response: Response<impl Into<Bytes>>) -> Reply {
    response.map(|body| Either::Right(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync()))
}

fn reply(code: StatusCode, content_type: &'static str, body: Bytes) -> Reply {
    let mut response = of(Response::new(body));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
