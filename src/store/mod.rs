//! The public handle. Its methods only document and delegate: the work is done in [`crate::receiver`].

mod amend;
mod builder;
mod replica;
mod stats;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

pub use amend::amend;
pub use builder::{Builder, Durability, FOREVER};
pub use replica::Replica;
pub use stats::{BucketStats, Stats};

use crate::engine::{Wait, block_on};
use crate::error::{Error, Result};
use crate::key::Key;
use crate::receiver::{
    Batch, Claim, Failure, Fingerprint, KeyInfo, Outbox, Outcome, Receiver, Record, Request, Reservation, State,
    Unfinished, Verdict, Work, admin, claims,
};

/// A folder of remembered keys, open for use by any number of threads.
///
/// Clones share it. When the last one is dropped, and the last lease, batch and relay, its threads
/// are joined and the folder's lock is freed.
///
/// Any call that reads can fail with [`ErrorKind::Damaged`](crate::ErrorKind::Damaged). Any call that
/// writes can fail with [`ErrorKind::Io`](crate::ErrorKind::Io), and then may or may not have taken
/// effect; from then on writes fail with [`ErrorKind::Failed`](crate::ErrorKind::Failed) until the
/// store is reopened. On a read-only store they fail with [`ErrorKind::ReadOnly`](crate::ErrorKind::ReadOnly).
///
/// ```
/// use firstseen::{Key, Store, Verdict};
///
/// # let dir = tempfile::tempdir()?;
/// let store = Store::open(&dir)?;
/// let key = Key::new("order-42")?;
/// assert_eq!(store.insert(key)?, Verdict::New);
/// assert_eq!(store.insert(key)?, Verdict::Duplicate);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Receiver>);

impl Store {
    /// Opens the store in `dir` with the default options, and creates it if there is none.
    ///
    /// # Errors
    ///
    /// As for [`Builder::open`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(dir)
    }

    /// Options for opening a store.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Records the key if it is new, and says whether it was.
    ///
    /// A crash between this call and the work loses the message. If that matters, use
    /// [`Self::reserve_batch`] or [`Self::process`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OverBudget`](crate::ErrorKind::OverBudget) for a new key once the disk budget is
    /// used up.
    #[inline]
    pub fn insert(&self, key: Key) -> Result<Verdict> {
        self.0.dedup.insert(key)
    }

    /// [`Self::insert`] for each key in order, as one commit with one sync.
    ///
    /// ```
    /// # use firstseen::{Key, Store, Verdict::{Duplicate, New}};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let keys = [Key::new("a")?, Key::new("b")?, Key::new("a")?];
    /// assert_eq!(store.insert_batch(&keys)?, [New, New, Duplicate]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::insert`], and [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) past
    /// [`MAX_BATCH_KEYS`](crate::limits::MAX_BATCH_KEYS). Nothing is recorded then.
    pub fn insert_batch(&self, keys: &[Key]) -> Result<Vec<Verdict>> {
        block_on(self.0.dedup.insert_batch(keys, Wait::Block))
    }

    /// Judges the keys now, and records the new ones when the reservation is committed.
    ///
    /// A crash before the commit may repeat the batch, and never loses it.
    ///
    /// ```
    /// # use firstseen::{Key, Store, Verdict};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// # let write_to_sink = |_: &[Verdict]| ();
    /// let batch = store.reserve_batch(&[Key::new("a")?, Key::new("b")?])?;
    /// write_to_sink(batch.verdicts());
    /// batch.commit()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::insert_batch`].
    pub fn reserve_batch(&self, keys: &[Key]) -> Result<Reservation> {
        block_on(self.0.dedup.reserve_batch(keys, Wait::Block))
    }

    /// Whether the key has been inserted or completed: whether [`Self::insert`] would say `Duplicate`.
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// assert!(!store.contains(Key::new("order-42")?)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn contains(&self, key: Key) -> Result<bool> {
        Ok(self.peek(key)? == Verdict::Duplicate)
    }

    /// The verdict that [`Self::insert`] would give. It records and counts nothing, and works on a read-only store.
    ///
    /// ```
    /// # use firstseen::{Key, Store, Verdict};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let key = Key::new("order-42")?;
    /// assert_eq!(store.peek(key)?, Verdict::New);
    /// assert_eq!(store.insert(key)?, Verdict::New);
    /// assert_eq!(store.peek(key)?, Verdict::Duplicate);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn peek(&self, key: Key) -> Result<Verdict> {
        block_on(self.0.dedup.peek(key, Wait::Block))
    }

    /// Makes the next insert or claim of the key find it new, even if it has expired. A key that is not used
    /// again within the retention goes back to being `Expired`.
    ///
    /// ```
    /// # use firstseen::{Key, Store, Verdict};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let key = Key::new("order-42")?;
    /// assert_eq!(store.insert(key)?, Verdict::New);
    /// store.forget(key)?;
    /// assert_eq!(store.insert(key)?, Verdict::New);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InFlight`](crate::ErrorKind::InFlight) if it is leased or reserved.
    pub fn forget(&self, key: Key) -> Result<()> {
        block_on(admin::forget(&self.0.keys, key, Wait::Block))
    }

    /// Makes all earlier calls survive power loss. Only [`Durability::ProcessCrash`] needs it.
    pub fn sync(&self) -> Result<()> {
        self.0.engine.writer.sync()
    }

    /// [`Self::insert`], without blocking. Tasks share their syncs.
    ///
    /// It is safe to cancel: a key that no caller has been told is new is free again. So of the inserts that overlap
    /// on one key, the first to return is told `New`, which need not be the first to start. If a claim or a
    /// reservation takes the key before this returns, the verdict is `InFlight`.
    pub async fn insert_async(&self, key: Key) -> Result<Verdict> {
        self.0.dedup.insert_async(key).await
    }

    /// [`Self::insert_batch`], without blocking, and as safe to cancel as [`Self::insert_async`].
    pub async fn insert_batch_async(&self, keys: &[Key]) -> Result<Vec<Verdict>> {
        self.0.dedup.insert_batch(keys, Wait::Yield).await
    }

    /// [`Self::contains`], without blocking.
    pub async fn contains_async(&self, key: Key) -> Result<bool> {
        Ok(self.peek_async(key).await? == Verdict::Duplicate)
    }

    /// [`Self::peek`], without blocking.
    pub async fn peek_async(&self, key: Key) -> Result<Verdict> {
        self.0.dedup.peek(key, Wait::Yield).await
    }

    /// [`Self::forget`], without blocking. If it is cancelled, the key may or may not be forgotten.
    pub async fn forget_async(&self, key: Key) -> Result<()> {
        admin::forget(&self.0.keys, key, Wait::Yield).await
    }

    /// [`Self::reserve_batch`], without blocking.
    pub async fn reserve_batch_async(&self, keys: &[Key]) -> Result<Reservation> {
        self.0.dedup.reserve_batch(keys, Wait::Yield).await
    }

    /// Runs `handler` unless the message has been handled, and commits its result together with what
    /// it wrote. The outcome says whether to acknowledge, retry or dead-letter.
    ///
    /// If a value that the handler read changes before the commit, it runs again, in doubt and with that value
    /// locked. A panic counts an attempt and goes on unwinding. A result that is too large is left out, and the
    /// outcome has [`CompletionKind::NoResult`](crate::CompletionKind::NoResult).
    ///
    /// ```
    /// use firstseen::{Action, Fingerprint, Key, Outcome, Store};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let (key, fingerprint) = (Key::new("order-42")?, Some(Fingerprint::of(b"two coffees")));
    /// let first = store.process(key, fingerprint, |work| {
    ///     work.state().put("order/42", "paid")?;
    ///     work.send("receipts", "order 42 is paid")?;
    ///     Ok("thank you")
    /// })?;
    /// assert_eq!(first.action(), Action::Acknowledge);
    ///
    /// let repeat = store.process(key, fingerprint, |_| Ok("never runs"))?;
    /// assert!(matches!(repeat, Outcome::Duplicate(done) if done.result() == b"thank you"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::claim`]. Have the message delivered again. The handler's errors are outcomes.
    pub fn process<R: AsRef<[u8]>>(
        &self,
        key: Key,
        fingerprint: Option<Fingerprint>,
        handler: impl FnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        self.process_with((key, fingerprint).into(), handler)
    }

    /// [`Self::process`], for a request with a label or a time to wait.
    pub fn process_with<R: AsRef<[u8]>>(
        &self,
        request: Request,
        mut handler: impl FnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        block_on(claims::process(&self.0.claims, request, Wait::Block, async |work| handler(work)))
    }

    /// [`Self::process`] for a whole poll, in order, with two syncs in all. The handler is given each
    /// message's index. A message that is in doubt takes two syncs of its own.
    ///
    /// ```
    /// # use firstseen::{Action, Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let poll = [(Key::new("a")?, "first"), (Key::new("b")?, "second")];
    /// let outcomes = store.process_batch(poll.map(|(key, _)| key), |index, work| {
    ///     work.state().put("last", poll[index].1)?;
    ///     Ok("")
    /// })?;
    /// assert!(outcomes.iter().all(|outcome| outcome.action() == Action::Acknowledge));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::claim_batch`] and [`Batch::next_turn`]. A handler's failure is an outcome.
    pub fn process_batch<R: AsRef<[u8]>>(
        &self,
        requests: impl IntoIterator<Item: Into<Request>>,
        mut handler: impl FnMut(usize, &mut Work) -> Result<R, Failure>,
    ) -> Result<Vec<Outcome>> {
        block_on(claims::process_batch(&self.0.claims, collect(requests), Wait::Block, async |index, work| {
            handler(index, work)
        }))
    }

    /// Asks for the sole right to handle a message. The claim is durable before the lease is given.
    ///
    /// ```
    /// use firstseen::{Claim, Fingerprint, Key, Store};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// match store.claim(Key::new("order-42")?, Some(Fingerprint::of(b"two coffees")))? {
    ///     Claim::Acquired(lease) => lease.complete(b"thank you")?,
    ///     Claim::Completed(done) => println!("replay {:?}", done.result()),
    ///     Claim::InFlight => println!("retry later"),
    ///     Claim::Mismatch | Claim::Poisoned | Claim::Expired => println!("dead-letter"),
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OverBudget`](crate::ErrorKind::OverBudget) for a new key once the disk budget is
    /// used up, and [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) for a label that is too long.
    pub fn claim(&self, key: Key, fingerprint: Option<Fingerprint>) -> Result<Claim> {
        self.claim_with((key, fingerprint).into())
    }

    /// [`Self::claim`], for a request with a label or a time to wait.
    pub fn claim_with(&self, request: Request) -> Result<Claim> {
        block_on(claims::claim(&self.0.claims, request, Wait::Block))
    }

    /// Claims a whole poll with one sync. [`Self::process_batch`] is this loop:
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let mut batch = store.claim_batch([Key::new("a")?, Key::new("b")?])?;
    /// while let Some(turn) = batch.next_turn()? {
    ///     let result = format!("handled message {}", turn.index());
    ///     turn.complete(result);
    /// }
    /// assert_eq!(batch.finish()?.len(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::claim`], and [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) past
    /// [`MAX_BATCH_KEYS`](crate::limits::MAX_BATCH_KEYS). Nothing is claimed then.
    pub fn claim_batch(&self, requests: impl IntoIterator<Item: Into<Request>>) -> Result<Batch> {
        block_on(Batch::claim(&self.0.claims, collect(requests), Wait::Block))
    }

    /// Lets a poisoned or expired key be claimed again. A poisoned key gets its attempts back and keeps its doubt,
    /// and an expired one is in doubt. For any other key this returns false and changes nothing.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InFlight`](crate::ErrorKind::InFlight) if it is leased or reserved.
    pub fn retry(&self, key: Key) -> Result<bool> {
        admin::retry(&self.0.keys, key)
    }

    /// [`Self::process`], without blocking, on any async runtime. Cancelling it during the handler
    /// counts an attempt; before that it counts none, and after that the commit is whole or absent.
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # async fn charge(_: Key) -> std::io::Result<String> { Ok(String::new()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let outcome = store.process_async(Key::new("order-42")?, None, async |work| Ok(charge(work.key()).await?)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn process_async<R: AsRef<[u8]>>(
        &self,
        key: Key,
        fingerprint: Option<Fingerprint>,
        handler: impl AsyncFnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        self.process_with_async((key, fingerprint).into(), handler).await
    }

    /// [`Self::process_with`], without blocking.
    pub async fn process_with_async<R: AsRef<[u8]>>(
        &self,
        request: Request,
        handler: impl AsyncFnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        claims::process(&self.0.claims, request, Wait::Yield, handler).await
    }

    /// [`Self::process_batch`], without blocking.
    pub fn process_batch_async<R: AsRef<[u8]>>(
        &self,
        requests: impl IntoIterator<Item: Into<Request>>,
        handler: impl AsyncFnMut(usize, &mut Work) -> Result<R, Failure>,
    ) -> impl Future<Output = Result<Vec<Outcome>>> {
        claims::process_batch(&self.0.claims, collect(requests), Wait::Yield, handler)
    }

    /// Like [`Self::process_batch_async`], with up to `concurrency` handlers at once. They all run on the calling task.
    ///
    /// Each request comes with its group, such as an account. The messages of one group run one at a time, in order.
    /// If one fails, the later ones of its group are not handled, and their outcome is [`Outcome::InFlight`]. Where order
    /// does not matter, use the key as the group.
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # async fn charge(_: &str) -> std::io::Result<&'static str> { Ok("charged") }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let orders = [(Key::new("order-1")?, "alice"), (Key::new("order-2")?, "bob"), (Key::new("order-3")?, "alice")];
    /// let outcomes = store.process_concurrently(orders, 200, async |index, _| Ok(charge(orders[index].1).await?)).await?;
    /// # assert!(outcomes.iter().all(|outcome| outcome.completion().is_some()));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::process_batch`].
    #[cfg(feature = "consumer")]
    pub fn process_concurrently<R: AsRef<[u8]>>(
        &self,
        requests: impl IntoIterator<Item = (impl Into<Request>, impl std::hash::Hash)>,
        concurrency: usize,
        handler: impl AsyncFn(usize, &mut Work) -> Result<R, Failure>,
    ) -> impl Future<Output = Result<Vec<Outcome>>> {
        let requests = requests.into_iter().map(|(request, group)| (request.into(), group));
        claims::dispatch::process_concurrently(&self.0.claims, requests, concurrency, handler)
    }

    /// [`Self::claim`], without blocking. If it is cancelled, the claim is taken back.
    pub async fn claim_async(&self, key: Key, fingerprint: Option<Fingerprint>) -> Result<Claim> {
        self.claim_with_async((key, fingerprint).into()).await
    }

    /// [`Self::claim_with`], without blocking.
    pub async fn claim_with_async(&self, request: Request) -> Result<Claim> {
        claims::claim(&self.0.claims, request, Wait::Yield).await
    }

    /// [`Self::claim_batch`], without blocking. If it is cancelled, the claims are taken back.
    pub fn claim_batch_async(
        &self,
        requests: impl IntoIterator<Item: Into<Request>>,
    ) -> impl Future<Output = Result<Batch>> + Send {
        Batch::claim(&self.0.claims, collect(requests), Wait::Yield)
    }

    /// The named values that handlers keep in the store.
    pub fn state(&self) -> State {
        self.0.state.clone()
    }

    /// The messages that handlers have queued.
    pub fn outbox(&self) -> Outbox {
        self.0.outbox.clone()
    }

    /// The offset last committed for a source with [`Work::set_position`](crate::Work::set_position).
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let _ = store.process(Key::new("order-42")?, None, |work| {
    ///     work.set_position("orders/3", 1207)?;
    ///     Ok("")
    /// })?;
    /// assert_eq!(store.position("orders/3")?, Some(1207));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::StaleState`](crate::ErrorKind::StaleState) after a repair that lost state.
    pub fn position(&self, source: &str) -> Result<Option<u64>> {
        block_on(self.0.state.position(source, Wait::Block))
    }

    /// [`Self::position`], without blocking.
    pub async fn position_async(&self, source: &str) -> Result<Option<u64>> {
        self.0.state.position(source, Wait::Yield).await
    }

    /// Lets the state and the positions be read again after a [`repair`](crate::repair) that may have
    /// left old values in them. Values can be put right before this call, since writes go on working.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # drop(firstseen::Store::open(&dir)?);
    /// if firstseen::repair(&dir)?.state_is_stale {
    ///     firstseen::Store::open(&dir)?.accept_stale_state()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the store is read-only or cannot be written.
    pub fn accept_stale_state(&self) -> Result<()> {
        admin::accept_stale_state(&self.0.engine)
    }

    /// All that the store knows of a key.
    ///
    /// ```
    /// # use firstseen::{Key, Status, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let key = Key::new("order-42")?;
    /// let _ = store.insert(key)?;
    /// assert_eq!(store.inspect(key)?.status, Some(Status::Seen));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn inspect(&self, key: Key) -> Result<KeyInfo> {
        admin::inspect(&self.0.keys, key)
    }

    /// Every claim that has not been completed: in flight, failed, in doubt or poisoned. This reads
    /// the whole store.
    pub fn unfinished(&self) -> Result<Vec<(Key, Unfinished)>> {
        admin::unfinished(&self.0.engine)
    }

    /// The time of the newest UUIDv7 that has been dropped. Unknown ones up to it are `Expired`.
    pub fn horizon(&self) -> Option<SystemTime> {
        admin::horizon(&self.0.engine)
    }

    /// Passes everything in the store to `visit`, as it was at one moment.
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let (old_dir, new_dir) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let (old, new) = (Store::open(&old_dir)?, Store::open(&new_dir)?);
    /// let _ = old.insert(Key::new("order-42")?)?;
    /// let mut records = Vec::new();
    /// old.export(|record| Ok::<_, firstseen::Error>(records.push(record)))?;
    /// new.import(records)?;
    /// assert!(new.contains(Key::new("order-42")?)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `visit`, and [`ErrorKind::StaleState`](crate::ErrorKind::StaleState) after a repair
    /// that lost state.
    pub fn export<E: From<Error>>(&self, visit: impl FnMut(Record) -> Result<(), E>) -> Result<(), E> {
        admin::export(&self.0.engine, visit)
    }

    /// Writes the records over what the store has, in order.
    ///
    /// Keys that follow a [`Record::Recorded`] keep its times, so those that have outlived the retention
    /// are dropped. They are kept for longer if the store has newer keys or takes other calls meanwhile.
    /// The retention of any other key starts now. Pass all records in one call, since each call with old
    /// keys writes a segment.
    ///
    /// It is not one commit: after an error or a crash, run it again.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InFlight`](crate::ErrorKind::InFlight) for a key that is leased or reserved,
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) for an outbox message that would replace
    /// another, [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) for times in the wrong order,
    /// and [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) past one of the
    /// [`limits`](crate::limits).
    pub fn import(&self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        admin::import(&self.0.keys, &self.0.outbox, records.into_iter())
    }

    /// Closes the store as dropping the last handle does, and reports what a drop cannot.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let store = firstseen::Store::open(&dir)?;
    /// store.close()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InUse`](crate::ErrorKind::InUse) if a clone, lease, batch or relay still has the store. It has been synced, and
    ///   closes when the last of those is dropped.
    /// - The error that made the store fail, now or earlier. The folder is unlocked all the same, and the next
    ///   opening recovers from the log.
    pub fn close(self) -> Result<()> {
        let engine = self.0.engine.clone();
        drop(self);
        engine.close()
    }

    /// The store's folder.
    pub fn path(&self) -> &Path {
        self.0.engine.context.folder.root()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.path()).finish()
    }
}

fn collect(requests: impl IntoIterator<Item: Into<Request>>) -> Vec<Request> {
    requests.into_iter().map(Into::into).collect()
}
