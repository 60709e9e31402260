//! TCP connections set up for streaming audio.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::extract::connect_info::{ConnectInfo, Connected};
use axum::http::{Extensions, Version};
use axum::serve::IncomingStream;
use futures_util::task::AtomicWaker;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, Sleep};

use crate::state::{ConnectionSlots, Server, Slot};

/// Left to itself the kernel buffers minutes of audio, and a reader who stopped would go unnoticed.
const SEND_BUFFER_BYTES: usize = 256 << 10;
/// Long, since a player that has buffered far ahead may rightly read nothing for minutes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
/// For a request's head, from its first byte. A head that trickles in cannot keep its connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Listener {
    pub socket: TcpListener,
    pub slots: ConnectionSlots,
    pub idle_timeout: Duration,
}

impl Listener {
    pub fn new(socket: TcpListener, server: &Server) -> Self {
        Self { socket, slots: server.connections.clone(), idle_timeout: server.options.idle_timeout() }
    }
}

/// Ends with a reset unless it is shut down in order. A reply over HTTP/1.0, which nginx proxies with by
/// default, has no other way to show that it was cut short.
pub(crate) struct Connection {
    stream: TcpStream,
    write_deadline: Option<Pin<Box<Sleep>>>,
    idle_timeout: Duration,
    /// Between requests: when to give up, and whether the next has begun.
    read_deadline: Option<(Pin<Box<Sleep>>, bool)>,
    state: ConnectionState,
    _slot: Slot,
}

/// While there is one, the connection is not idle.
pub(crate) struct Busy(ConnectionState);

/// What a reply knows of its connection.
#[derive(Clone, Default)]
pub(crate) struct ConnectionState(Arc<Signals>);

#[derive(Default)]
struct Signals {
    flushed: Notify,
    may_close_in_order: AtomicBool,
    busy: AtomicUsize,
    /// Whether it has been busy since it was last read from.
    was_busy: AtomicBool,
    reader: AtomicWaker,
}

impl ConnectionState {
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get::<ConnectInfo<Self>>().map(|info| info.0.clone()).unwrap_or_default()
    }

    pub fn busy(&self) -> Busy {
        self.0.busy.fetch_add(1, Ordering::SeqCst);
        Busy(self.clone())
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

impl Drop for Busy {
    fn drop(&mut self) {
        let Signals { busy, was_busy, reader, .. } = self.0.0.as_ref();
        was_busy.store(true, Ordering::SeqCst);
        busy.fetch_sub(1, Ordering::SeqCst);
        reader.wake();
    }
}

impl Connection {
    /// For a protocol that keeps its own time.
    pub fn busy(&self) -> Busy {
        self.state.busy()
    }

    fn has_waited_too_long(&mut self, has_read: bool, context: &mut Context) -> bool {
        let Signals { busy, was_busy, reader, .. } = self.state.0.as_ref();
        reader.register(context.waker());
        if busy.load(Ordering::SeqCst) > 0 || self.write_deadline.is_some() {
            self.read_deadline = None;
            return false;
        }
        if was_busy.swap(false, Ordering::SeqCst) {
            self.read_deadline = None;
        }
        let wait = || (Box::pin(tokio::time::sleep(self.idle_timeout)), false);
        let (deadline, has_begun) = self.read_deadline.get_or_insert_with(wait);
        if has_read && !std::mem::replace(has_begun, true) {
            deadline.as_mut().reset(Instant::now() + HEAD_TIMEOUT.min(self.idle_timeout));
        }
        deadline.as_mut().poll(context).is_ready()
    }
}

impl Connected<IncomingStream<'_, Listener>> for ConnectionState {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().state.clone()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.state.0.may_close_in_order.load(Ordering::Relaxed) {
            drop(SockRef::from(&self.stream).set_linger(None));
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let (stream, address) = axum::serve::Listener::accept(&mut self.socket).await;
        let slot = self.slots.take().await;
        // These fail only for a peer who has already gone.
        let socket = SockRef::from(&stream);
        // Nagle's algorithm would hold a small first chunk back for up to 40 ms.
        drop(socket.set_tcp_nodelay(true));
        drop(socket.set_send_buffer_size(SEND_BUFFER_BYTES));
        drop(socket.set_linger(Some(Duration::ZERO)));
        let connection = Connection {
            stream,
            write_deadline: None,
            idle_timeout: self.idle_timeout,
            read_deadline: None,
            state: ConnectionState::default(),
            _slot: slot,
        };
        (connection, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        // Reading nothing is how an end is told, and lets the connection close in order.
        if self.has_waited_too_long(read.is_ready(), context) && read.is_pending() {
            return Poll::Ready(Ok(()));
        }
        read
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
            if self.write_deadline.take().is_some() {
                self.state.0.reader.wake();
            }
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
        self.state.0.flushed.notify_waiters();
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        SockRef::from(&self.stream).set_linger(None)?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
