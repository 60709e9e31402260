use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use super::*;

/// Downloads `a/b.bin` from a hub that gives these replies in turn. Returns the requests that it got too.
fn download_from(root: &std::path::Path, replies: &[&str]) -> (Result<PathBuf>, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client =
        Client::new(&format!("http://{}/", listener.local_addr().unwrap()), Some("key\n".to_owned()));
    let answer = |reply: &&str| {
        let (mut socket, _) = listener.accept().unwrap();
        let head = BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let request = head.collect::<Vec<_>>().join("\n");
        socket.write_all(format!("HTTP/1.1 {}", reply.replace('\n', "\r\n")).as_bytes()).unwrap();
        request
    };
    thread::scope(|scope| {
        let hub = scope.spawn(|| replies.iter().map(answer).collect());
        (download(&client, &Cache::new(root, "o/r"), "o/r", "a/b.bin"), hub.join().unwrap())
    })
}

const FACTS: &str = "302 Found\nlocation: http://storage.invalid/x\nx-repo-commit: c0\nx-linked-etag: \"ab\"\n\
                     x-linked-size: 6\netag: \"ff\"\ncontent-length: 0\n\n";

#[test]
fn a_broken_download_resumes_into_the_standard_layout() {
    let root = tempfile::tempdir().unwrap();
    let moved = "307 Moved\nlocation: /renamed\ncontent-length: 0\n\n";
    let replies = [moved, FACTS, "200 OK\ncontent-length: 6\n\nvox", "206 Partial\ncontent-length: 3\n\nhal"];
    let (path, requests) = download_from(root.path(), &replies);
    assert!(requests[1].starts_with("HEAD /renamed ") && requests[1].contains("Bearer key"));
    assert!(requests[3].contains("bytes=3-"));

    let repo = root.path().join("models--o--r");
    let read = |path: &str| std::fs::read_to_string(repo.join(path)).unwrap();
    assert_eq!(["snapshots/c0/a/b.bin", "blobs/ab", "refs/main"].map(read), ["voxhal", "voxhal", "c0"]);
    std::fs::write(repo.join("refs/main"), "c1").unwrap();
    assert_eq!(Cache::new(root.path(), "o/r").find("a/b.bin"), Some(path.unwrap()));
}

#[test]
fn a_bad_answer_is_explained_and_leaves_nothing_to_be_found() {
    let root = tempfile::tempdir().unwrap();
    for (replies, cause) in [
        (&["404 Not Found\ncontent-length: 0\n\n"][..], "no such file"),
        (&[&FACTS.replace("c0", "../c0")], "names no commit"),
        (&[FACTS, "200 OK\ncontent-length: 2\n\nvo"], "2 bytes instead of 6"),
        (
            &[&FACTS.replace("\"ab", &format!("\"{:064}", 0)), "200 OK\ncontent-length: 6\n\nvoxhal"],
            "damaged",
        ),
    ] {
        let error = download_from(root.path(), replies).0.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(Cache::new(root.path(), "o/r").find("a/b.bin"), None);
    }
}
