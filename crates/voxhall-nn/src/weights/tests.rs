use std::fs;

use super::*;
use crate::testing::write_random;

const FILE: &str = "model.safetensors";

fn manifest(layers: &[(&str, usize)]) -> Manifest {
    let mut manifest = Manifest::new(DType::BF16);
    layers.iter().for_each(|(name, outputs)| manifest.weight(name, &[*outputs, 8]));
    manifest
}

/// Writes tensors `a` and `b`, damages the file, and returns the error from reading it as `expected`.
fn error(expected: &[(&str, usize)], damage: impl FnOnce(&mut Vec<u8>)) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE);
    write_random(&manifest(&[("a", 4), ("b", 4)]), &path).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    damage(&mut bytes);
    fs::write(&path, bytes).unwrap();
    let checkpoint = Checkpoint::from_files(&[path], &manifest(expected));
    let read =
        checkpoint.and_then(|checkpoint| checkpoint.tensors.values().try_for_each(|x| x.read().map(drop)));
    let message = format!("{:#}", read.unwrap_err());
    assert!(message.contains(FILE), "{message}");
    message
}

#[test]
fn a_wrong_checkpoint_is_named_with_its_tensor() {
    assert!(error(&[("a", 4)], |_| ()).contains("b.weight is not part of this model"));
    assert!(error(&[("a", 4), ("b", 4), ("c", 4)], |_| ()).contains("c.weight is missing"));
    assert!(error(&[("a", 4), ("b", 5)], |_| ()).contains("b.weight has the shape [4, 8], not [5, 8]"));
}

#[test]
fn a_damaged_checkpoint_is_named_with_its_tensor() {
    let damaged = |damage: fn(&mut Vec<u8>)| error(&[("a", 4), ("b", 4)], damage);
    fn end(bytes: &mut [u8], len: usize) -> &mut [u8] {
        bytes.rchunks_mut(len).next().unwrap()
    }
    assert!(
        damaged(|bytes| bytes.truncate(bytes.len() - 1)).contains("before the end of the tensor b.weight")
    );
    assert!(damaged(|bytes| end(bytes, 2).fill(0xff)).contains("b.weight is damaged"));
    assert!(damaged(|bytes| bytes.truncate(20)).contains("cut short"));
    assert!(damaged(Vec::clear).contains("empty"));
    assert!(damaged(|bytes| bytes[8] = b'!').contains("header is damaged"));
    assert!(damaged(|bytes| *bytes = b"version https://git-lfs".into()).contains("git lfs pull"));
    assert!(damaged(|bytes| *bytes = b"<!DOCTYPE html>".into()).contains("not a safetensors file"));
}
