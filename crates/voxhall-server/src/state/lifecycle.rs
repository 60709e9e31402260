//! How a server stops without cutting anyone off.

use std::future::pending;

use crate::state::Server;

impl Server {
    /// Turns readiness off, so that a load balancer stops sending requests before they would be refused.
    pub fn leave(&self) {
        self.leaving.cancel();
    }

    /// Completes, with the reason, when a socket on which nothing else happens should be closed.
    pub(crate) async fn reason_to_close(&self, expects_more: bool, is_speaking: bool) -> &'static str {
        if is_speaking {
            return pending().await;
        }
        tokio::select! {
            () = self.closing.cancelled(), if !expects_more => "the server is stopping",
            () = tokio::time::sleep(self.options.idle_timeout()) => "the socket was idle",
        }
    }
}
