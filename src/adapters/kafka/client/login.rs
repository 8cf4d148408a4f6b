//! Logging in: OAuth tokens, and telling a refused login from a dropped connection.

use std::error::Error;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientConfig, ClientContext, Timestamp};

use super::deliveries::Deliveries;
use crate::adapters::BrokerError;

/// A new client has queued its request for a token already, so this limit is not reached.
const TOKEN_REQUEST_WAIT: Duration = Duration::from_secs(1);

const NO_TOKEN_SOURCE: &str =
    "OAUTHBEARER needs a token; set `KafkaConsumer::oauth_token` or `KafkaRelay::oauth_token`";

/// The user's token callback. Its argument is `sasl.oauthbearer.config`.
pub(crate) type TokenSource = dyn Fn(Option<&str>) -> Result<OAuthToken, Box<dyn Error>> + Send + Sync;

/// What all the clients of one run share.
pub(super) struct Login {
    tokens: Option<Arc<TokenSource>>,
    refusal: OnceLock<String>,
    last_error: Mutex<Option<String>>,
}

impl Login {
    pub fn new(config: &ClientConfig, tokens: Option<Arc<TokenSource>>) -> Self {
        let mechanism = config.get("sasl.mechanism").or(config.get("sasl.mechanisms"));
        let tokens = tokens.filter(|_| mechanism.is_some_and(|it| it.eq_ignore_ascii_case("OAUTHBEARER")));
        Self { tokens, refusal: OnceLock::new(), last_error: Mutex::default() }
    }

    pub fn tokens(&self) -> Option<&TokenSource> {
        self.tokens.as_deref()
    }

    pub fn check(&self) -> Result<(), BrokerError> {
        self.refusal.get().map_or(Ok(()), |cause| Err(BrokerError::new("log in to Kafka", &**cause)))
    }

    /// Why a connection last failed.
    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }
}

/// One client's callbacks: those for logging in, and those that `T` listens to.
pub(crate) struct Context<T> {
    pub listener: T,
    login: Arc<Login>,
    has_asked_for_token: AtomicBool,
    token_expiry_ms: AtomicI64,
    /// A client renews its token only when it is polled. If it was late, a broker may have refused the
    /// old token, which says nothing about the user's credentials.
    renewed_late: AtomicBool,
}

impl<T> Context<T> {
    pub(super) fn new(login: &Arc<Login>, listener: T) -> Self {
        let (has_asked_for_token, renewed_late) = Default::default();
        Self { listener, login: login.clone(), has_asked_for_token, token_expiry_ms: i64::MAX.into(), renewed_late }
    }

    pub fn uses_tokens(&self) -> bool {
        self.login.tokens.is_some()
    }

    /// Polls a new client until it has asked for its token. Its blocking calls would wait for one in vain.
    pub(super) fn await_token(&self, poll: impl Fn()) {
        let start = Instant::now();
        while self.uses_tokens() && !self.has_asked_for_token.load(Ordering::Relaxed) {
            poll();
            if start.elapsed() >= TOKEN_REQUEST_WAIT {
                break;
            }
        }
    }
}

impl<T: Send + Sync> ClientContext for Context<T> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.has_asked_for_token.store(true, Ordering::Relaxed);
        let Some(tokens) = self.login.tokens() else {
            self.login.refusal.get_or_init(|| NO_TOKEN_SOURCE.to_owned());
            return Err(NO_TOKEN_SOURCE.into());
        };
        let token = tokens(config)?;
        let old_expiry_ms = self.token_expiry_ms.swap(token.lifetime_ms, Ordering::Relaxed);
        self.renewed_late.fetch_or(Some(old_expiry_ms) <= Timestamp::now().to_millis(), Ordering::Relaxed);
        Ok(token)
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if is_refusal(code, reason) && !self.renewed_late.load(Ordering::Relaxed) {
            self.login.refusal.get_or_init(|| reason.to_owned());
        }
        // That one only counts the brokers, and would hide the cause.
        if code != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.login.last_error.lock() = Some(reason.to_owned());
        }
        // It writes to the `log` crate.
        rdkafka::client::DefaultClientContext.error(error, reason);
    }
}

impl ConsumerContext for Context<()> {}

impl ProducerContext for Context<Deliveries> {
    type DeliveryOpaque = usize;

    fn delivery(&self, report: &DeliveryResult<'_>, tag: usize) {
        self.listener.note_report(report, tag);
    }
}

/// librdkafka has one code for every failure during a SASL handshake, and one for TLS. Only its text
/// tells bad credentials from a connection that was cut.
fn is_refusal(code: Option<RDKafkaErrorCode>, reason: &str) -> bool {
    const NOT_REFUSALS: [&str; 6] = [
        // The client's own errors, such as a timeout, as opposed to a broker's.
        "Local: ",
        "Disconnected",
        "SSL transport error",
        "unexpected eof",
        // The token callback failed, and will be called again.
        "Failed to acquire",
        "no token available",
    ];
    matches!(code, Some(RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL))
        && !NOT_REFUSALS.iter().any(|words| reason.contains(words))
}
