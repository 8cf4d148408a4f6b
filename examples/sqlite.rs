//! Balances in a SQL database.
//!
//! The database's commit and the store's are two commits, and a crash can fall between them. So the
//! key also goes into the business transaction, under a unique constraint, which has the last word.
//! The store keeps repeats, racing copies, reused keys and poison messages away from the database.
//!
//! ```text
//! cargo run --example sqlite
//! ```

use std::error::Error;

use firstseen::{Claim, Fingerprint, Key, Outcome, Store};
use rusqlite::{Connection, TransactionBehavior};

const SCHEMA: &str = "
    CREATE TABLE accounts (name TEXT PRIMARY KEY, cents INTEGER NOT NULL);
    CREATE TABLE transfers (key TEXT NOT NULL UNIQUE, result TEXT);
    INSERT INTO accounts VALUES ('alice', 1000), ('bob', 0);
";

/// Moves money from Alice to Bob unless that was done under this key, and returns the first result.
fn transfer(database: &mut Connection, key: Key, cents: i64) -> rusqlite::Result<String> {
    let (sql, key) = (database.transaction_with_behavior(TransactionBehavior::Immediate)?, key.to_string());
    if sql.execute("INSERT INTO transfers (key) VALUES (?1) ON CONFLICT (key) DO NOTHING", [&key])? == 0 {
        return sql.query_row("SELECT result FROM transfers WHERE key = ?1", [&key], |row| row.get(0));
    }
    sql.execute("UPDATE accounts SET cents = cents - ?1 WHERE name = 'alice'", [cents])?;
    sql.execute("UPDATE accounts SET cents = cents + ?1 WHERE name = 'bob'", [cents])?;
    let result = format!("alice has {} cents left", balance(&sql, "alice")?);
    sql.execute("UPDATE transfers SET result = ?2 WHERE key = ?1", [&key, &result])?;
    sql.commit()?;
    Ok(result)
}

fn deliver(store: &Store, database: &mut Connection, id: &str, cents: i64) -> firstseen::Result<Outcome> {
    let fingerprint = Fingerprint::of(cents.to_le_bytes());
    store.process(Key::new(id)?, Some(fingerprint), |work| Ok(transfer(database, work.key(), cents)?))
}

fn balance(database: &Connection, name: &str) -> rusqlite::Result<i64> {
    database.query_row("SELECT cents FROM accounts WHERE name = ?1", [name], |row| row.get(0))
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(dir.path().join("keys"))?;
    let database = &mut Connection::open(dir.path().join("bank.db"))?;
    database.execute_batch(SCHEMA)?;

    // The store answers a repeat and a reused key by itself.
    assert!(matches!(deliver(&store, database, "rent", 100)?, Outcome::Processed(_)));
    assert!(matches!(deliver(&store, database, "rent", 100)?, Outcome::Duplicate(_)));
    assert!(matches!(deliver(&store, database, "rent", 999)?, Outcome::Mismatch));

    // A dropped lease leaves what a crash leaves: here the database has committed and the store has not.
    let Claim::Acquired(lease) = store.claim(Key::new("lunch")?, None)? else { panic!("the key is new") };
    let first_result = transfer(database, lease.key(), 20)?;
    drop(lease);
    assert!(matches!(deliver(&store, database, "coffee", 3)?, Outcome::Processed(_)));

    // The handler runs again and meets the constraint, and the store learns the first result.
    let outcome = deliver(&store, database, "lunch", 20)?;
    assert!(matches!(outcome, Outcome::Processed(done) if done.result() == first_result.as_bytes()));

    let (alice, bob) = (balance(database, "alice")?, balance(database, "bob")?);
    println!("after six deliveries of three transfers, alice has {alice} cents and bob has {bob}");
    assert_eq!((alice, bob), (877, 123));
    Ok(())
}

#[test]
fn applies_each_transfer_once() -> Result<(), Box<dyn Error>> {
    main()
}
