//! The decoder believes the lengths in a file, so a damaged one could have it ask for all the memory there is.

use rten_onnx::protobuf::{ErrorKind, FieldTypes, ProtobufError, ReadValue};

/// Refuses a length that goes past the end.
pub(super) struct Bounded<R> {
    pub reader: R,
    pub end: u64,
}

impl<R: ReadValue> Bounded<R> {
    fn with_room(&mut self, len: usize) -> Result<&mut R, ProtobufError> {
        let has_room = len as u64 <= self.end.saturating_sub(self.reader.position());
        has_room.then_some(&mut self.reader).ok_or_else(|| ProtobufError::new(ErrorKind::Eof))
    }
}

impl<R: ReadValue> ReadValue for Bounded<R> {
    type Types = R::Types;

    fn read_i32(&mut self) -> Result<i32, ProtobufError> {
        self.reader.read_i32()
    }

    fn read_i64(&mut self) -> Result<i64, ProtobufError> {
        self.reader.read_i64()
    }

    fn read_varint(&mut self) -> Result<u64, ProtobufError> {
        self.reader.read_varint()
    }

    fn read_bytes(&mut self, len: usize) -> Result<<R::Types as FieldTypes>::Bytes, ProtobufError> {
        self.with_room(len)?.read_bytes(len)
    }

    fn read_string(&mut self, len: usize) -> Result<<R::Types as FieldTypes>::String, ProtobufError> {
        self.with_room(len)?.read_string(len)
    }

    fn skip(&mut self, len: usize) -> Result<(), ProtobufError> {
        self.with_room(len)?.skip(len)
    }

    fn position(&self) -> u64 {
        self.reader.position()
    }
}
