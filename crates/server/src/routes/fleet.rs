//! The routes of a fleet's manager.

use coracle_fleet::manager::PROXY_PREFIX;
use http::{Request, StatusCode};
use hyper::body::Incoming;

use super::{Refusal, Routes};
use crate::front_door::Visitor;
use crate::front_door::reply::{self, Reply};

impl Routes {
    /// They check their tokens themselves. Those are too long to guess, so no address is ever slowed down.
    pub(super) async fn serve_fleet(&self, visitor: Visitor, request: Request<Incoming>) -> Result<Reply, Refusal> {
        let off = "this server manages no fleet. Remedy: check the address, or start it with --enable fleet";
        let manager = self.fleet.as_ref().ok_or_else(|| Refusal(StatusCode::NOT_FOUND, off.into()))?;
        let outcome = if request.uri().path().starts_with(PROXY_PREFIX) {
            manager.proxy(request, visitor.dismissal).await.map(reply::relayed)
        } else {
            let is_from_server = visitor.caller.is_some_and(|caller| caller.is_admin());
            manager.serve(request, is_from_server, visitor.dismissal).await.map(reply::of)
        };
        outcome.map_err(|coracle_fleet::Refusal(code, message)| Refusal(code, message))
    }
}
