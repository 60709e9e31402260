//! The CustomVoice server's `zip` format: an MP3 file, and the times of its words.

use std::io::{Cursor, Write};

use axum::body::Bytes;
use serde_json::{Value, json};
use voxhall_engine::Word;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::blocking::blocking;
use crate::budget::{Budgets, Buffer};
use crate::error::{ApiError, Result, ensure};
use crate::speech::rounded;

const MAX_BYTES: usize = 32 << 20;

pub(crate) struct Archive {
    mp3: Buffer,
    pub words: Vec<Word>,
}

impl Archive {
    pub fn new(budgets: &Budgets) -> Self {
        Self { mp3: budgets.buffer(MAX_BYTES), words: Vec::new() }
    }

    pub fn add_audio(&mut self, bytes: &[u8]) -> Result<()> {
        let too_long = || format!("a zip holds up to {} MiB of audio", MAX_BYTES >> 20);
        ensure!(self.mp3.len() + bytes.len() <= MAX_BYTES, ApiError::invalid("input", too_long()));
        self.mp3.extend(bytes)
    }

    pub async fn finish(self) -> Result<Bytes> {
        blocking(move || self.write()).await?.map_err(ApiError::internal)
    }

    fn write(&self) -> zip::result::ZipResult<Bytes> {
        let item = |word: &Word| json!({"text": word.text, "start_time": rounded(word.time.start), "end_time": rounded(word.time.end)});
        let timer = json!([{"items": self.words.iter().map(item).collect::<Value>()}]).to_string();
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, bytes) in [("audio.mp3", self.mp3.as_ref()), ("timer.json", timer.as_bytes())] {
            let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
            archive.start_file(name, options.compression_level(Some(1)))?;
            archive.write_all(bytes)?;
        }
        Ok(archive.finish()?.into_inner().into())
    }
}
