//! The adapters against RabbitMQ, NATS, Pulsar and moto, which `.ci/brokers` starts.

mod alarm;
mod amqp;
mod contract;
mod crash;
mod harness;
mod nats;
mod proxy;
mod pulsar;
mod quorum;
#[expect(dead_code, reason = "the benchmark uses the rest")]
mod servers;
mod sqs;

/// Declares tests that need the servers.
macro_rules! with_servers {
    ($(async fn $name:ident() $body:block)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs the servers that .ci/brokers starts"]
        async fn $name() {
            let _shared = $crate::harness::SERVERS.read().await;
            let finished = tokio::time::timeout($crate::harness::PATIENCE, async $body);
            finished.await.expect("the test hangs")
        }
    )*};
}

/// Declares the tests that every adapter must pass.
macro_rules! contract_tests {
    ($server:ty, crash_messages: $count:expr) => {
        $crate::with_servers! {
            async fn every_effect_is_applied_once_across_kills() {
                $crate::crash::every_effect_is_applied_once::<$server>(module_path!(), $count).await
            }
            async fn each_message_meets_its_fate() {
                $crate::contract::each_message_meets_its_fate::<$server>().await
            }
            async fn an_unfinished_message_stays_with_the_broker() {
                $crate::contract::an_unfinished_message_stays_with_the_broker::<$server>().await
            }
            async fn a_group_keeps_its_order_while_it_waits_past_the_brokers_timeout() {
                $crate::contract::a_group_keeps_its_order_while_it_waits_past_the_brokers_timeout::<$server>().await
            }
            async fn any_outbox_payload_arrives_intact() {
                $crate::contract::any_outbox_payload_arrives_intact::<$server>().await
            }
            async fn record_keys_and_headers_arrive_intact() {
                $crate::contract::record_keys_and_headers_arrive_intact::<$server>().await
            }
            async fn a_missing_destination_is_an_error() {
                $crate::contract::a_missing_destination_is_an_error::<$server>().await
            }
        }
    };
}

pub(crate) use {contract_tests, with_servers};
