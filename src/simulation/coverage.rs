//! Counts of what simulations have reached, so that a run that reaches nothing cannot pass.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reached {
    Step,
    /// An opening, checked against the model, that followed a crash or a failed call.
    Recovery,
    RecoveryAfterPowerCut,
    RecoveryAfterKill,
    RecoveryAfterFailedCall,
    RecoveryAfterFailedSync,
    RecoveryInProcessCrashMode,
    CleanReopen,
    ReadOnlyOpen,
    Seal,
    MergeOfOrdered,
    MergeOfScattered,
    MergeOfPersistent,
    /// A merge in a bucket that has one key in both layouts.
    MergeAcrossLayouts,
    ExpiredKey,
    ReusedLog,
    DroppedSpare,
    CutInRecovery,
    CutInClose,
    CutInSeal,
    CutInMerge,
    CutInExpiry,
    /// A crash while commits were in a log file that still held older ones.
    CutInReusedLog,
    JumpWhileOpen,
    SetbackWhileOpen,
    OpenedUnderSlowClock,
    /// An opening under a fast clock that left expired buckets on the disk.
    HiddenByFastClock,
    ChangedRetention,
    ExpiredAnswer,
    MismatchAnswer,
    PoisonedAnswer,
    LeaseInDoubt,
    LeaseLost,
    Conflict,
    CancelledInsert,
    /// An async insert's key went to another call before the insert returned.
    InsertLostItsNew,
    CancelledClaim,
    StagedCommit,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Coverage(pub BTreeMap<Reached, u64>);

impl Coverage {
    pub fn add(&mut self, reached: Reached, count: usize) {
        *self.0.entry(reached).or_default() += count as u64;
    }

    pub fn note(&mut self, reached: Reached, happened: bool) {
        self.add(reached, happened.into());
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(reached, count)| writeln!(f, "{count:>12} {reached:?}"))
    }
}
