//! Which of librdkafka's errors are worth waiting out.

use std::error::Error;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::adapters::BrokerError;

pub(crate) type Cause = Box<dyn Error + Send + Sync>;

pub(crate) const TIMED_OUT: KafkaError = KafkaError::Global(RDKafkaErrorCode::OperationTimedOut);

/// The error for a client that cannot be made. rdkafka's own has the value of a refused setting, which may be a secret.
pub(super) fn no_client(cause: KafkaError) -> BrokerError {
    let cause = match cause {
        KafkaError::ClientConfig(code, text, name, _) => KafkaError::ClientConfig(code, text, name, String::new()),
        other => other,
    };
    BrokerError::new("make a Kafka client", cause)
}

pub(crate) fn has_code(error: &BrokerError, wanted: RDKafkaErrorCode) -> bool {
    error.client_error().downcast_ref().and_then(code) == Some(wanted)
}

/// [`is_transient`], for the client's error inside a [`BrokerError`].
pub(crate) fn is_transient_failure(error: &BrokerError) -> bool {
    error.client_error().downcast_ref().is_some_and(is_transient)
}

/// Whether the cause is an outage, a rebalance or a newer owner, so that starting over can succeed.
pub(crate) fn is_transient(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    if matches!(error, KafkaError::Transaction(error) if error.is_retriable()) {
        return true;
    }
    matches!(
        code(error),
        Some(
            // The network or a broker is down.
            AllBrokersDown | BrokerNotAvailable | BrokerTransportFailure | DestroyBroker | NetworkException | Resolve
            | MessageTimedOut | OperationTimedOut | RequestTimedOut | TimedOutQueue
            | KafkaStorageError | NotEnoughReplicas | NotEnoughReplicasAfterAppend | ReplicaNotAvailable
            // A handshake failed. `Login` tells a refusal from a dropped connection, and ends the run for one.
            | Authentication | SSL
            // A leader, a coordinator or the controller is moving.
            | FencedLeaderEpoch | LeaderNotAvailable | NotLeaderForPartition | OffsetNotAvailable | UnknownLeaderEpoch
            | CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator | WaitingForCoordinator
            | ConcurrentTransactions | NotController
            // The group is changing.
            | FencedInstanceId | FencedMemberEpoch | IllegalGeneration | PollExceeded | RebalanceInProgress
            | StaleMemberEpoch | UnknownMemberId | UnstableOffsetCommit
            // The producer was fenced, or was idle until Kafka forgot it.
            | Fenced | InvalidProducerEpoch | InvalidTransactionalState | ProducerFenced
            | InvalidProducerIdMapping | UnknownProducerId
            // The reader's offset is gone. The next takeover finds out why.
            | AutoOffsetReset | LogTruncation
        )
    )
}

fn code(error: &KafkaError) -> Option<RDKafkaErrorCode> {
    match error {
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}
