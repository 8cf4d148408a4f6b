use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, panic, thread};

use super::*;

const LONG: Duration = Duration::from_secs(600);

fn folder() -> (tempfile::TempDir, Folder) {
    let dir = tempfile::tempdir().unwrap();
    let folder = Folder::at(dir.path()).unwrap();
    (dir, folder)
}

/// Looks once, as a writer that echoes, and returns what it served.
fn look(folder: &Folder) -> Option<Vec<u8>> {
    let mut served = None;
    serve(folder, |request| served.insert(request.unwrap()).clone()).unwrap();
    served
}

#[test]
fn a_look_at_an_empty_mailbox_writes_nothing() {
    let (_dir, folder) = folder();
    assert_eq!(look(&folder), None);
    assert_eq!(folder.list().unwrap(), []);
}

#[test]
fn a_request_is_served_once() {
    let (_dir, folder) = folder();
    let _sender = post(&folder, b"a").unwrap().unwrap();
    assert_eq!([look(&folder), look(&folder)], [Some(b"a".to_vec()), None]);
}

#[test]
fn a_request_that_timed_out_or_whose_sender_died_is_never_served() {
    let (_dir, folder) = folder();
    assert_eq!(send(&folder, b"late", Duration::ZERO).unwrap(), None);
    assert_eq!(look(&folder), None);

    drop(post(&folder, b"orphan").unwrap().unwrap());
    assert_eq!(look(&folder), None);
    assert!(!folder.path(REQUEST).exists());
}

#[test]
fn a_writer_that_dies_after_taking_a_request_is_reported_and_no_old_answer_is_read() {
    let (_dir, folder) = folder();
    write(&folder, ANSWER, b"for someone else").unwrap();
    thread::scope(|scope| {
        let sender = scope.spawn(|| send(&folder, b"a", LONG));
        let die = || serve(&folder, |_| panic::resume_unwind(Box::new(())));
        while panic::catch_unwind(panic::AssertUnwindSafe(die)).is_ok() {}
        assert_eq!(sender.join().unwrap().unwrap_err().kind(), ErrorKind::Failed);
    });
    assert_eq!(look(&folder), None);
}

#[test]
fn a_damaged_request_reaches_the_writer_as_an_error() {
    let (_dir, folder) = folder();
    let _sender = post(&folder, b"abc").unwrap().unwrap();
    let bytes = fs::read(folder.path(REQUEST)).unwrap();
    fs::write(folder.path(REQUEST), &bytes[..bytes.len() - 1]).unwrap();
    let mut kind = None;
    let note_kind = |request: Result<_>| {
        kind = request.err().map(|error| error.kind());
        Vec::new()
    };
    serve(&folder, note_kind).unwrap();
    assert_eq!(kind, Some(ErrorKind::Damaged));
}

#[test]
fn among_racing_senders_exactly_the_answered_requests_were_served() {
    let ((_dir, folder), done) = (folder(), AtomicBool::new(false));
    let send_all = |sender: u8| {
        let timeout = |round: u8| [Duration::ZERO, SENDER_INTERVAL, LONG][usize::from(round % 3)];
        let answers = (0..15).filter_map(|round| {
            let answer = send(&folder, &[sender, round], timeout(round)).unwrap();
            answer.inspect(|answer| assert_eq!(*answer, [sender, round]))
        });
        answers.collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut served = Vec::new();
            while !done.load(Ordering::Relaxed) {
                served.extend(look(&folder));
                thread::yield_now();
            }
            served
        });
        let answered = [0, 1, 2].map(|sender| scope.spawn(move || send_all(sender))).map(|sender| sender.join());
        done.store(true, Ordering::Relaxed);
        let mut served = writer.join().unwrap();
        served.sort();
        assert!(served.len() >= 15);
        assert_eq!(answered.map(Result::unwrap).concat(), served);
    });
}
