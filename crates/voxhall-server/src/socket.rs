//! Runs a WebSocket for a dialect, which only translates messages.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::FromRequestParts;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::request::Parts;
use axum::response::Response;
use serde_json::Value;
use tracing::Instrument;

use crate::Server;
use crate::body::MAX_BYTES;
use crate::connection::{Busy, Line};
use crate::error::ApiError;
use crate::pieces::Piece;
use crate::session::Session;

/// How long a client gets to answer a close, so that what was sent before it is not lost to a reset.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// `None` for a plain request.
pub(crate) struct Upgrade(Option<WebSocketUpgrade>, Busy);

impl FromRequestParts<Server> for Upgrade {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Self, Infallible> {
        // A WebSocket has its own way to end, and a reset would discard audio that a slow reader has yet to get.
        let line = Line::of(&parts.extensions);
        line.close_in_order();
        Ok(Self(WebSocketUpgrade::from_request_parts(parts, server).await.ok(), line.busy()))
    }
}

pub(crate) struct Link {
    pub server: Server,
    pub session: Session,
    /// Set to close the socket once everything has been spoken.
    pub is_closing: bool,
    outbox: Vec<Message>,
}

pub(crate) trait Protocol: Default + Send + 'static {
    /// A message from the client, text or binary.
    fn receive(
        &mut self,
        message: Bytes,
        link: &mut Link,
    ) -> impl Future<Output = Result<(), ApiError>> + Send;

    /// What the session gives.
    fn relay(&mut self, piece: Result<Piece, ApiError>, link: &mut Link);

    /// Tells the client that their message was refused.
    fn refuse(&mut self, error: &ApiError, link: &mut Link);

    /// The last words before a close.
    fn finish(&mut self, _link: &mut Link) -> impl Future<Output = ()> + Send {
        async {}
    }
}

impl Link {
    pub fn send_json(&mut self, message: &Value) {
        self.outbox.push(Message::text(message.to_string()));
    }

    pub fn send_binary(&mut self, bytes: impl Into<Bytes>) {
        self.outbox.push(Message::binary(bytes));
    }

    async fn deliver(&mut self, socket: &mut WebSocket) -> Result<(), axum::Error> {
        for message in std::mem::take(&mut self.outbox) {
            socket.send(message).await?;
        }
        Ok(())
    }
}

pub(crate) fn accept<P: Protocol>(
    server: Server,
    Upgrade(upgrade, busy): Upgrade,
) -> Result<Response, ApiError> {
    let upgrade = upgrade.ok_or_else(|| ApiError::invalid("", "this route is a WebSocket"))?;
    server.engine()?;
    let held = (busy, server.take_socket()?);
    let link = Link { session: Session::new(server.clone()), server, is_closing: false, outbox: Vec::new() };
    // A client that is cut off while sending sees no error, so a message is read some way past the limit.
    let (upgrade, span) =
        (upgrade.max_message_size(2 * MAX_BYTES).max_frame_size(2 * MAX_BYTES), tracing::Span::current());
    // A failure to send means that the client has gone.
    Ok(upgrade
        .on_upgrade(|socket| async { drop((run(socket, P::default(), link).await, held)) }.instrument(span)))
}

async fn run(mut socket: WebSocket, mut protocol: impl Protocol, mut link: Link) -> Result<(), axum::Error> {
    let mut farewell = None;
    while farewell.is_none() && !(link.is_closing && link.session.is_idle()) {
        tokio::select! {
            reason = link.server.dismissal(false, link.session.is_speaking()) => farewell = Some(reason),
            message = socket.recv() => match message {
                None | Some(Ok(Message::Close(_))) => return socket.recv().await.transpose().map(drop),
                Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) if !link.is_closing => {
                    let outcome = match message.into_data() {
                        bytes if bytes.len() > MAX_BYTES => Err(unreadable()),
                        bytes => protocol.receive(bytes, &mut link).await,
                    };
                    outcome.unwrap_or_else(|error| protocol.refuse(&error, &mut link));
                }
                Some(Ok(_)) => {}
                Some(Err(_)) => {
                    link.session.cancel();
                    protocol.refuse(&unreadable(), &mut link);
                    break;
                }
            },
            piece = link.session.next() => protocol.relay(piece, &mut link),
        }
        link.deliver(&mut socket).await?;
    }
    link.session.cancel();
    // Its last words would tell a client that was sent away that all was said.
    if farewell.is_none() {
        protocol.finish(&mut link).await;
    }
    let code = if farewell.is_some() { close_code::AWAY } else { close_code::NORMAL };
    link.outbox.push(Message::Close(Some(CloseFrame { code, reason: farewell.unwrap_or_default().into() })));
    link.deliver(&mut socket).await?;
    drop(tokio::time::timeout(CLOSE_TIMEOUT, async { while let Some(Ok(_)) = socket.recv().await {} }).await);
    Ok(())
}

fn unreadable() -> ApiError {
    ApiError::invalid("", format!("the message is malformed, or larger than {} MiB", MAX_BYTES >> 20))
}
