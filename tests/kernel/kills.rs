//! `kill -9` at random moments, and readers beside the writer.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use firstseen::{Durability, ErrorKind, Store};

use crate::workload::{self, BOTH_MODES};
use crate::writer::Writer;

fn kill_again_and_again(durability: Durability) {
    let kills = std::env::var("FIRSTSEEN_KILLS").map_or(16, |kills| kills.parse().unwrap());
    let (mut dir, mut random, mut rounds) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(9), 0);
    for kill in 0..kills {
        if kill % 20 == 0 {
            (dir, rounds) = (tempfile::tempdir().unwrap(), 0);
        }
        let mut writer = Writer::start(dir.path(), durability);
        // The others are killed while they create the store or recover it.
        if kill % 3 != 0 {
            writer.wait_for(rounds + random.u64(1..40));
        }
        sleep(Duration::from_micros(random.u64(..15_000)));
        let acknowledged = writer.kill().acknowledged.load(SeqCst).max(rounds);

        // Mostly the next writer is left to recover.
        match Store::builder().read_only(kill % 4 != 3).open(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound && acknowledged == 0 => continue,
            store => rounds = workload::check(&store.unwrap(), acknowledged),
        }
        let found = firstseen::verify(&dir).unwrap();
        assert!(found.is_sound(), "{found}");
    }
}

#[test]
fn nothing_acknowledged_is_lost_by_default() {
    kill_again_and_again(Durability::PowerLoss);
}

#[test]
fn nothing_acknowledged_is_lost_in_the_fast_mode() {
    kill_again_and_again(Durability::ProcessCrash);
}

#[test]
fn readers_verify_and_backup_work_beside_another_process() {
    for durability in BOTH_MODES {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = Writer::start(dir.path(), durability);
        let mut copies = Vec::new();
        for _ in 0..5 {
            writer.wait_for(writer.acknowledged() + 10);
            let (acknowledged, to) = (writer.acknowledged(), tempfile::tempdir().unwrap());
            let reader = Store::builder().read_only(true).open(&dir).unwrap();
            firstseen::backup(&dir, &to).unwrap();
            let found = firstseen::verify(&dir).unwrap();
            assert!(found.is_sound(), "{found}");
            copies.push((acknowledged, reader, to));
        }
        assert_eq!(Store::open(&dir).unwrap_err().kind(), ErrorKind::InUse);
        assert_eq!(firstseen::repair(&dir).unwrap_err().kind(), ErrorKind::InUse);
        writer.kill();

        // By now the writer has removed files that the readers use.
        for (acknowledged, reader, backup) in copies {
            workload::check(&reader, acknowledged);
            workload::check(&Store::open(&backup).unwrap(), acknowledged);
        }
    }
}
