//! What containerd is told when a mirror has nothing for it.

use http::{Response, StatusCode};
use hyper::ext::ReasonPhrase;
use reqwest::Body;

/// containerd goes on to the next mirror after any of these.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

impl Refusal {
    pub(super) fn not_found() -> Self {
        Self(StatusCode::NOT_FOUND, "Not Found".to_owned())
    }

    /// containerd repeats only the status line in its error, so the cause goes there, for `kubectl describe`.
    pub(super) fn into_response(self) -> Response<Body> {
        let cause: String = self.1.chars().filter(|c| c.is_ascii_graphic() || *c == ' ').take(300).collect();
        let mut response = Response::new(Body::default());
        *response.status_mut() = self.0;
        response.headers_mut().insert(http::header::CONNECTION, http::HeaderValue::from_static("close"));
        if let Ok(phrase) = ReasonPhrase::try_from(cause) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}
