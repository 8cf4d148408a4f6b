//! Why a consumer stopped.

use std::error::Error;
use std::fmt;

use super::reason::Reason;

type Cause = Box<dyn Error + Send + Sync>;

/// Why a consumer stopped. Every message that it had not finished is still with the broker.
#[derive(Debug)]
#[non_exhaustive]
pub enum ConsumerError {
    /// The store failed.
    Store(crate::Error),
    /// The broker failed or refused a request, or the consumer could not be set up to work with it.
    Broker(BrokerError),
    /// A message can never be handled, and there is no dead-letter destination.
    NoDeadLetter(Reason),
}

impl fmt::Display for ConsumerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(error) => error.fmt(f),
            Self::Broker(error) => error.fmt(f),
            Self::NoDeadLetter(reason) => {
                write!(f, "a message needs a dead-letter destination, and none is set: {reason}")
            }
        }
    }
}

impl Error for ConsumerError {}

impl From<crate::Error> for ConsumerError {
    fn from(error: crate::Error) -> Self {
        Self::Store(error)
    }
}

impl From<BrokerError> for ConsumerError {
    fn from(error: BrokerError) -> Self {
        Self::Broker(error)
    }
}

/// A step of the work with a broker that failed. Its text gives the step and every cause.
pub struct BrokerError {
    action: String,
    cause: Cause,
    paused: bool,
}

impl BrokerError {
    /// An error that reads "cannot `action`: `cause`".
    pub fn new(action: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self { action: action.into(), cause: cause.into(), paused: false }
    }

    /// The error for a broker that takes no messages for now, but still delivers them.
    ///
    /// From [`Broker::publish`](super::Broker::publish) or [`Broker::dead_letter`](super::Broker::dead_letter)
    /// it does not end the run. The consumer goes on with its queue, and sends those messages later.
    pub fn paused(action: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self { paused: true, ..Self::new(action, cause) }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused
    }

    /// The client's own error, to downcast.
    pub fn client_error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }
}

impl fmt::Display for BrokerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("cannot {}", self.action);
        let first: &dyn Error = &*self.cause;
        for cause in std::iter::successors(Some(first), |&cause| cause.source()) {
            // Some clients quote their causes and others do not.
            let cause = cause.to_string();
            if !text.ends_with(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for BrokerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for BrokerError {}
