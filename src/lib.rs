//! Embedded, durable message deduplication.
