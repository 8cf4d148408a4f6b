//! The HTTP layer, as clients on loopback see it.

mod bodies;
mod failures;
mod keys;
mod races;
mod replay;
mod routing;
mod support;
mod work;
