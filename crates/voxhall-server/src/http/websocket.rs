//! Reads and writes WebSocket frames.
//!
//! tungstenite's own socket sizes its buffers from a frame's header and never shrinks them, so only its handshake
//! and its headers are used. A message is gathered here within the budget of memory.

use std::io::{self, Cursor};

use axum::body::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use hyper::body::Buf;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout_at};
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};
use tungstenite::protocol::frame::{Frame, FrameHeader};

use crate::budget::{Budgets, Buffer};
use crate::error::{ApiError, Result};
use crate::http::body::{MAX_BYTES, READ_TIMEOUT};

const MAX_CONTROL_BYTES: u64 = 125;
/// A client that is cut off while sending sees no error, so a message is skipped some way past the limit.
const MAX_SKIPPED_BYTES: u64 = 2 * MAX_BYTES as u64;

pub(crate) enum Incoming {
    /// Text or binary. One that is refused has been skipped, and the socket is still good.
    Message(Result<Bytes>),
    Ping(Bytes),
    Pong,
    Close,
}

/// A message of which more frames are due.
struct Partial {
    content: Result<Buffer>,
    length: u64,
    deadline: Instant,
}

struct Reader<R> {
    io: BufReader<R>,
    budgets: Budgets,
    partial: Option<Partial>,
}

/// It ends with the connection, or at a fault. Waiting for an item may be given up without losing it.
pub(crate) fn incoming(
    io: impl AsyncRead + Send + Unpin + 'static,
    budgets: Budgets,
) -> BoxStream<'static, Incoming> {
    let reader = Reader { io: BufReader::new(io), budgets, partial: None };
    stream::unfold(reader, |mut reader| async { Some((reader.next().await.ok()?, reader)) }).fuse().boxed()
}

pub(crate) fn unreadable() -> ApiError {
    let message = format!("the message is malformed, too slow, or larger than {} MiB", MAX_BYTES >> 20);
    ApiError::invalid("", message)
}

impl<R: AsyncRead + Unpin> Reader<R> {
    async fn next(&mut self) -> io::Result<Incoming> {
        loop {
            if self.partial.is_none() {
                self.io.fill_buf().await?;
            }
            let deadline =
                self.partial.as_ref().map_or(Instant::now() + READ_TIMEOUT, |partial| partial.deadline);
            if let Some(incoming) = timeout_at(deadline, self.frame(deadline)).await?? {
                return Ok(incoming);
            }
        }
    }

    async fn frame(&mut self, deadline: Instant) -> io::Result<Option<Incoming>> {
        let (header, length) = self.header().await?;
        let has_extension = header.rsv1 || header.rsv2 || header.rsv3;
        let mask = header.mask.filter(|_| !has_extension).ok_or(io::ErrorKind::InvalidData)?;
        let mut partial = match (header.opcode, self.partial.take()) {
            (OpCode::Control(control), partial) if header.is_final && length <= MAX_CONTROL_BYTES => {
                self.partial = partial;
                let mut payload = vec![0; length as usize];
                self.io.read_exact(&mut payload).await?;
                unmask(&mut payload, mask);
                return Ok(Some(match control {
                    Control::Ping => Incoming::Ping(payload.into()),
                    Control::Close => Incoming::Close,
                    _ => Incoming::Pong,
                }));
            }
            (OpCode::Data(Data::Continue), Some(partial)) => partial,
            (OpCode::Data(Data::Text | Data::Binary), None) => {
                let expected =
                    if header.is_final { length.min(MAX_BYTES as u64) as usize } else { MAX_BYTES };
                Partial { content: Ok(self.budgets.buffer(expected)), length: 0, deadline }
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        self.payload(&mut partial, length, mask).await?;
        if header.is_final {
            return Ok(Some(Incoming::Message(partial.content.map(Buffer::into_bytes))));
        }
        self.partial = Some(partial);
        Ok(None)
    }

    async fn header(&mut self) -> io::Result<(FrameHeader, u64)> {
        let mut bytes = Vec::new();
        loop {
            bytes.push(self.io.read_u8().await?);
            if let Some(header) = FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(io::Error::other)? {
                return Ok(header);
            }
        }
    }

    async fn payload(&mut self, partial: &mut Partial, length: u64, mask: [u8; 4]) -> io::Result<()> {
        partial.length = partial.length.saturating_add(length);
        if partial.length > MAX_SKIPPED_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        } else if partial.length > MAX_BYTES as u64 {
            partial.content = Err(unreadable());
        }
        let mut done = 0;
        while done < length as usize {
            let arrived = self.io.fill_buf().await?;
            let piece = &arrived[..arrived.len().min(length as usize - done)];
            let size = piece.len();
            if size == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if let Ok(buffer) = &mut partial.content {
                let start = buffer.len();
                match buffer.extend(piece) {
                    Ok(()) => {
                        unmask(&mut buffer.as_mut()[start..], std::array::from_fn(|at| mask[(done + at) % 4]))
                    }
                    Err(error) => partial.content = Err(error),
                }
            }
            self.io.consume(size);
            done += size;
        }
        Ok(())
    }
}

fn unmask(bytes: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, key)| *byte ^= key);
}

pub(crate) async fn write(frames: Vec<Frame>, io: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    for frame in frames {
        let mut header = Vec::new();
        frame.header().format(frame.payload().len() as u64, &mut header).map_err(io::Error::other)?;
        io.write_all_buf(&mut Buf::chain(&header[..], frame.into_payload())).await?;
        io.flush().await?;
    }
    Ok(())
}
