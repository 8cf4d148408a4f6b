//! A disk that cannot deliver a file.

use firstseen::{ErrorKind, Store};

use crate::mount::Mount;
use crate::workload;

#[test]
#[ignore = "needs root"]
fn maintenance_names_a_segment_that_cannot_be_read() {
    let (written, to) = (Mount::ext4(8 << 20), tempfile::tempdir().unwrap());
    workload::write_round(&Store::open(written.path("store")).unwrap(), 0).unwrap();
    // Nothing of a new mount is in the page cache.
    let mount = written.after_power_cut();
    let dir = mount.path("store");
    assert!(std::fs::read_dir(&dir).unwrap().all(|entry| entry.unwrap().metadata().is_ok()));
    mount.fail_from(b"FSEENSEG");

    for error in [firstseen::verify(&dir).err(), firstseen::repair(&dir).err(), firstseen::backup(&dir, &to).err()] {
        let error = error.unwrap();
        assert_eq!((error.kind(), error.path().unwrap().extension().unwrap()), (ErrorKind::Io, "segment".as_ref()));
    }
}
