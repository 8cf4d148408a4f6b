//! A broker in memory that records what it is told.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use firstseen::adapters::{Broker, BrokerError, Consumer, KeyFrom, Message, Reason, Room};
use firstseen::{OutboxMessage, Store};
use tempfile::TempDir;
use tokio::sync::Notify;

#[derive(Clone, Debug, Default)]
pub struct Letter {
    pub id: Option<&'static str>,
    pub headers: Vec<(&'static str, String)>,
    pub payload: String,
    pub group: Option<&'static str>,
    pub deliveries: u32,
}

pub fn letter(key: &str, payload: &str) -> Letter {
    Letter { headers: vec![("Idempotency-Key", key.into())], payload: payload.into(), ..Letter::default() }
}

impl Message for Letter {
    fn payload(&self) -> &[u8] {
        self.payload.as_bytes()
    }

    fn topic(&self) -> &str {
        "letters"
    }

    fn id(&self) -> Option<&[u8]> {
        self.id.map(str::as_bytes)
    }

    fn visit_headers<'a>(&'a self, visit: &mut dyn FnMut(&'a str, Cow<'a, [u8]>)) {
        self.headers.iter().for_each(|(name, value)| visit(name, value.as_bytes().into()));
    }
}

/// Messages are recorded by their payloads. A retry is delivered again at once.
#[derive(Default)]
pub struct Books {
    pub queue: VecDeque<Letter>,
    pub acknowledged: Vec<String>,
    pub retried: Vec<(String, Duration)>,
    pub dead: Vec<(String, Reason)>,
    pub published: Vec<OutboxMessage>,
    pub closed: bool,
    pub has_no_dead_letter_queue: bool,
    pub refuses_to_publish: bool,
    /// The method of `Broker` that never returns.
    pub hangs_in: Option<&'static str>,
}

#[derive(Clone)]
pub struct Memory {
    books: Arc<Mutex<Books>>,
    emptied: Arc<Notify>,
}

impl Memory {
    pub fn new(letters: impl IntoIterator<Item = Letter>) -> Self {
        let books = Books { queue: letters.into_iter().collect(), ..Books::default() };
        Self { books: Arc::new(Mutex::new(books)), emptied: Arc::default() }
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// Ready once the consumer has asked for more and there is none, or a request hangs.
    pub async fn drained(&self) {
        self.emptied.notified().await;
    }

    async fn hang_if_set(&self, method: &str) {
        if self.books().hangs_in == Some(method) {
            self.emptied.notify_one();
            std::future::pending::<()>().await;
        }
    }

    fn check_publishing(&self) -> Result<(), BrokerError> {
        if self.books().refuses_to_publish { Err(BrokerError::new("publish", "refused")) } else { Ok(()) }
    }
}

impl Broker for Memory {
    type Message = Letter;

    async fn receive(&mut self, mut room: Room) -> Result<Vec<Letter>, BrokerError> {
        tokio::task::yield_now().await;
        if self.books().queue.is_empty() {
            self.emptied.notify_one();
            std::future::pending::<()>().await;
        }
        let (mut books, mut letters) = (self.books(), Vec::new());
        while !room.is_used_up()
            && let Some(letter) = books.queue.pop_front()
        {
            room.take(letter.payload.len());
            letters.push(Letter { deliveries: letter.deliveries + 1, ..letter });
        }
        Ok(letters)
    }

    async fn acknowledge(&mut self, letters: Vec<Letter>) -> Result<(), BrokerError> {
        self.hang_if_set("acknowledge").await;
        self.books().acknowledged.extend(letters.into_iter().map(|letter| letter.payload));
        Ok(())
    }

    async fn retry(&mut self, letters: Vec<(Letter, Duration)>) -> Result<(), BrokerError> {
        self.hang_if_set("retry").await;
        let mut books = self.books();
        for (letter, delay) in letters {
            books.retried.push((letter.payload.clone(), delay));
            books.queue.push_back(letter);
        }
        Ok(())
    }

    async fn dead_letter(&mut self, letters: &[(Letter, Reason)]) -> Result<bool, BrokerError> {
        self.hang_if_set("dead_letter").await;
        if self.books().has_no_dead_letter_queue {
            return Ok(false);
        }
        self.check_publishing()?;
        self.books().dead.extend(letters.iter().map(|(letter, reason)| (letter.payload.clone(), reason.clone())));
        Ok(true)
    }

    async fn publish(&mut self, messages: &[OutboxMessage]) -> Result<(), BrokerError> {
        self.hang_if_set("publish").await;
        self.check_publishing()?;
        self.books().published.extend_from_slice(messages);
        Ok(())
    }

    async fn close(self) -> Result<(), BrokerError> {
        self.hang_if_set("close").await;
        self.books().closed = true;
        Ok(())
    }

    fn deliveries(letter: &Letter) -> u32 {
        letter.deliveries
    }

    fn group(letter: &Letter) -> Option<&str> {
        letter.group
    }

    fn ordering_key(letter: &Letter) -> Option<&[u8]> {
        letter.id.map(str::as_bytes)
    }
}

/// A new store, which poisons a key after three attempts, and a consumer on it.
pub fn setup() -> (TempDir, Store, Consumer) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::builder().max_attempts(3).open(&dir).unwrap();
    let consumer = Consumer::new(&store, KeyFrom::idempotency_header());
    (dir, store, consumer)
}
