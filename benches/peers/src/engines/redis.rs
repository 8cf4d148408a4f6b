//! Redis: `SET NX EX` against a private server on a Unix socket.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use firstseen::Durability;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, Connection, RedisResult};
use tokio::sync::OnceCell;

use super::peer::{self, Entry, Peer, STATE, TABLES};
use super::{Engine, Pending, Setup};
use crate::child::KillOnDrop;

const RETENTION_SECS: u64 = 7 * 86_400;
const START_TIMEOUT: Duration = Duration::from_secs(30);

struct Redis {
    client: Client,
    idle: Mutex<Vec<Connection>>,
    multiplexed: OnceCell<MultiplexedConnection>,
    _server: KillOnDrop,
}

pub fn open(dir: &Path, setup: &Setup) -> Result<Arc<dyn Engine>> {
    let is_durable = setup.durability == Durability::PowerLoss;
    let server = KillOnDrop::spawn(
        Command::new("redis-server")
            .current_dir(dir)
            .args(["--port", "0", "--unixsocket", "socket", "--unixsocketperm", "700"])
            .args(["--save", "", "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"])
            .args(["--appendfsync", if is_durable { "always" } else { "no" }])
            .stdout(Stdio::null()),
    )?;
    let client = Client::open(redis::ConnectionAddr::Unix(dir.join("socket")))?;
    let started = Instant::now();
    let ping = || redis::cmd("PING").exec(&mut client.get_connection()?);
    while ping().is_err() && started.elapsed() < START_TIMEOUT {
        std::thread::sleep(Duration::from_millis(5));
    }
    ping().context("redis-server does not answer")?;
    Ok(peer::engine(Redis { client, idle: Mutex::default(), multiplexed: OnceCell::new(), _server: server }))
}

fn set(key: &[u8], value: &[u8]) -> Cmd {
    // Redis shares one object among all values that are small integers.
    let value = if value.is_empty() { b"1" } else { value };
    let mut command = Cmd::with_capacity(7, key.len() + value.len() + 32);
    command.arg("SET").arg(key).arg(value).arg("EX").arg(RETENTION_SECS);
    command
}

impl Redis {
    /// Lends a connection that no other thread is using.
    fn call<T>(&self, call: impl FnOnce(&mut Connection) -> RedisResult<T>) -> Result<T> {
        let idle = self.idle.lock().pop();
        let mut connection = idle.map_or_else(|| self.client.get_connection(), Ok)?;
        let reply = call(&mut connection)?;
        self.idle.lock().push(connection);
        Ok(reply)
    }
}

impl Peer for Redis {
    fn put_absent(&self, entries: &[Entry]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut pipeline = redis::Pipeline::with_capacity(entries.len());
        // Outside MULTI, the server would sync after every read from the socket.
        pipeline.atomic();
        for (key, value) in entries {
            pipeline.add_command(set(key, value)).arg("NX").arg("GET");
        }
        self.call(|connection| pipeline.query(connection))
    }

    fn put_one_absent(&self, key: &[u8]) -> Result<bool> {
        self.call(|connection| set(key, &[]).arg("NX").query(connection))
    }

    fn put_one_absent_async(&self, key: &[u8]) -> Option<Pending<'_>> {
        let mut command = set(key, &[]);
        Some(Box::pin(async move {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None)
                .set_pipeline_buffer_size(1024);
            let connect = || self.client.get_multiplexed_async_connection_with_config(&config);
            let mut connection = self.multiplexed.get_or_try_init(connect).await?.clone();
            Ok(command.arg("NX").query_async(&mut connection).await?)
        }))
    }

    fn read_state(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.call(|connection| redis::cmd("HMGET").arg(TABLES[STATE]).arg(keys).query(connection))
    }

    fn write(&self, [seen, state, outbox]: [&[Entry]; 3]) -> Result<()> {
        let mut pipeline = redis::Pipeline::with_capacity(seen.len() + 2);
        pipeline.atomic();
        for (key, value) in seen {
            pipeline.add_command(set(key, value));
        }
        if !state.is_empty() {
            pipeline.cmd("HSET").arg(TABLES[STATE]).arg(state);
        }
        if !outbox.is_empty() {
            let messages: Vec<_> = outbox.iter().map(|entry| entry.1).collect();
            pipeline.cmd("RPUSH").arg("outbox").arg(messages);
        }
        self.call(|connection| pipeline.exec(connection))
    }

    fn settle(&self) -> Result<()> {
        // Redis 7.0 has no command that syncs its log, and log rewrites are off.
        Ok(())
    }
}
