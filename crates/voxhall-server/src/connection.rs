//! TCP connections set up for streaming audio.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::extract::connect_info::{ConnectInfo, Connected};
use axum::http::Version;
use axum::http::request::Parts;
use axum::serve::IncomingStream;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::Sleep;

/// Left to itself the kernel buffers minutes of audio, and a reader who stopped would go unnoticed.
const SEND_BUFFER_BYTES: usize = 256 << 10;
/// Long, since a player that has buffered far ahead may rightly read nothing for minutes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct Listener(pub TcpListener);

/// Ends with a reset unless it is shut down in order. A reply over HTTP/1.0, which nginx proxies with by
/// default, has no other way to show that it was cut short.
pub(crate) struct Connection {
    stream: TcpStream,
    write_deadline: Option<Pin<Box<Sleep>>>,
    line: Line,
}

/// What a reply knows of its connection.
#[derive(Clone, Default)]
pub(crate) struct Line(Arc<LineState>);

#[derive(Default)]
struct LineState {
    flushed: Notify,
    may_close_in_order: AtomicBool,
}

impl Line {
    pub fn of(request: &Parts) -> Self {
        request.extensions.get::<ConnectInfo<Self>>().map(|info| info.0.clone()).unwrap_or_default()
    }

    pub fn close_in_order(&self) {
        self.0.may_close_in_order.store(true, Ordering::Relaxed);
    }

    /// Call before a reply is cut short, so that the audio already written still arrives.
    pub async fn drain(&self, version: Version) {
        // The missing last chunk shows the fault, and a reset would discard what the kernel has yet to send.
        if version == Version::HTTP_11 {
            self.close_in_order();
        }
        self.0.flushed.notified().await;
    }
}

impl Connected<IncomingStream<'_, Listener>> for Line {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().line.clone()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.line.0.may_close_in_order.load(Ordering::Relaxed) {
            drop(SockRef::from(&self.stream).set_linger(None));
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let (stream, address) = axum::serve::Listener::accept(&mut self.0).await;
        // These fail only for a peer who has already gone.
        let socket = SockRef::from(&stream);
        // Nagle's algorithm would hold a small first chunk back for up to 40 ms.
        drop(socket.set_tcp_nodelay(true));
        drop(socket.set_send_buffer_size(SEND_BUFFER_BYTES));
        drop(socket.set_linger(Some(Duration::ZERO)));
        (Connection { stream, write_deadline: None, line: Line::default() }, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(context, parts) {
            self.write_deadline = None;
            return Poll::Ready(written);
        }
        let deadline = self.write_deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(WRITE_TIMEOUT)));
        ready!(deadline.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.line.0.flushed.notify_waiters();
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        SockRef::from(&self.stream).set_linger(None)?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
