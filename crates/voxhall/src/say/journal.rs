//! Keeps the finished work of a long recording, so that another run can take it up.
//!
//! The file is a series of records: the lengths of some JSON and of 16-bit samples, those two, and a digest of
//! it all. The first holds a [`Head`], and each of the rest an [`Entry`] of the volume being recorded. Whatever
//! follows the last sound record is dropped, so nothing needs to be synced.

use std::fs::{File, TryLockError};
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use voxhall_audio::{from_pcm, to_pcm};

const DIGEST_BYTES: usize = 32;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Head {
    /// Of all that the audio depends on.
    pub fingerprint: String,
    /// Those that are complete, and the text chunks and flaws in them.
    pub volumes: usize,
    pub text_chunks: usize,
    pub flaws: usize,
}

#[derive(Deserialize, Serialize)]
pub struct Entry {
    /// In characters of its part.
    pub end: usize,
    pub ends_part: bool,
    pub flaws: usize,
    /// Each one's text, span and time.
    pub words: Vec<(String, Range<usize>, Range<f64>)>,
}

pub struct Journal {
    file: File,
    path: PathBuf,
}

impl Journal {
    /// Only one process at a time can have it.
    pub fn open(path: PathBuf) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        // Some network file systems have no locks.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another voxhall is recording the same output; it holds {}", path.display());
        }
        Ok(Self { file, path })
    }

    /// The next record. After the last, the journal is ready to be added to.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<Option<(T, Vec<f32>)>> {
        let start = self.file.stream_position()?;
        let record = self.read_record(self.file.metadata()?.len().saturating_sub(start));
        if record.is_none() {
            self.file.seek(SeekFrom::Start(start))?;
            self.file.set_len(start)?;
        }
        Ok(record)
    }

    fn read_record<T: DeserializeOwned>(&mut self, left: u64) -> Option<(T, Vec<f32>)> {
        let mut record = vec![0; 8];
        self.file.read_exact(&mut record).ok()?;
        let [json, samples] = [0, 1].map(|at| u32::from_le_bytes(record.as_chunks().0[at]) as usize);
        let len = 8 + json + 2 * samples;
        record.resize(Some(len + DIGEST_BYTES).filter(|&whole| whole as u64 <= left)?, 0);
        self.file.read_exact(&mut record[8..]).ok()?;
        (Sha256::digest(&record[..len])[..] == record[len..]).then_some(())?;
        Some((serde_json::from_slice(&record[8..8 + json]).ok()?, from_pcm(&record[8 + json..len])))
    }

    /// Gives the samples as they will be read back, so that a run sounds the same whether it was resumed or not.
    pub fn add(&mut self, facts: &impl Serialize, samples: &[f32]) -> Result<Vec<f32>> {
        let json = serde_json::to_vec(facts)?;
        let mut record =
            [u32::try_from(json.len())?, u32::try_from(samples.len())?].map(u32::to_le_bytes).concat();
        record.extend(&json);
        record.extend(to_pcm(samples));
        let kept = from_pcm(&record[8 + json.len()..]);
        record.extend(Sha256::digest(&record));
        self.file.write_all(&record).with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(kept)
    }

    /// Forgets all the entries. They go first, so that they are never taken for the next volume's.
    pub fn restart(&mut self, head: &Head) -> Result<()> {
        self.file.rewind()?;
        self.read::<Head>()?;
        let old_head = self.file.stream_position()?;
        self.file.set_len(old_head)?;
        self.file.rewind()?;
        self.add(head, &[])?;
        let new_head = self.file.stream_position()?;
        Ok(self.file.set_len(new_head)?)
    }

    pub fn remove(self) -> Result<()> {
        std::fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_anywhere_costs_only_the_records_from_there_on() {
        let path = tempfile::tempdir().unwrap();
        let open = || Journal::open(path.path().join("a")).unwrap();
        let all =
            |journal: &mut Journal| std::iter::from_fn(|| journal.read::<u8>().unwrap()).collect::<Vec<_>>();
        let mut journal = open();
        let records = [1, 2, 3].map(|number| (number, journal.add(&number, &[0.1, -2.0]).unwrap()));
        assert!(Journal::open(path.path().join("a")).is_err());
        journal.file.unlock().unwrap();

        let whole = std::fs::read(&journal.path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 0x80;
            for bytes in [&whole[..at], &flipped] {
                std::fs::write(&journal.path, bytes).unwrap();
                journal.file.rewind().unwrap();
                assert_eq!(all(&mut journal), records[..at * 3 / whole.len()]);
                journal.add(&9, &[]).unwrap();
                journal.file.rewind().unwrap();
                assert_eq!(all(&mut journal).pop(), Some((9, Vec::new())));
            }
        }
    }
}
